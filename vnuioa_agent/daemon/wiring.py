"""An agent built from options, for the daemon and for the demo."""

import functools
import importlib.metadata
import logging
from collections.abc import Mapping
from pathlib import Path

import oslo_messaging
import oslo_messaging.opts
from oslo_config import cfg

from vnuioa_agent.clock import Clock
from vnuioa_agent.conf import bus
from vnuioa_agent.conf.deciding import decide_options
from vnuioa_agent.conf.machine import scope_of
from vnuioa_agent.conf.mistakes import find_mistakes, guest_list_slip
from vnuioa_agent.conf.placement import agents_placement
from vnuioa_agent.daemon.agent import Agent
from vnuioa_agent.daemon.prober import Prober
from vnuioa_agent.daemon.recorder import Recorder
from vnuioa_agent.enforce.controller import Controller
from vnuioa_agent.enforce.gate import Gate
from vnuioa_agent.enforce.host_state import HostState
from vnuioa_agent.enforce.interrupts import Steerer
from vnuioa_agent.enforce.leases import Leases
from vnuioa_agent.host.cgroup import has_cpuset_controller
from vnuioa_agent.host.hypervisor import Hypervisor
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.numad import Numad
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.model.report import Scoring
from vnuioa_agent.privsep.guests import GuestControl
from vnuioa_agent.privsep.interrupts import InterruptControl
from vnuioa_agent.reporting.identity import find_compute_uuid
from vnuioa_agent.reporting.notifications import Notifications
from vnuioa_agent.reporting.reporter import Reporter
from vnuioa_agent.sampler.host import Sampler
from vnuioa_agent.state.journal import Journal
from vnuioa_agent.state.switches import Switches

LOG = logging.getLogger(__name__)


def build_agent(
    conf: cfg.ConfigOpts,
    machine: Machine,
    hypervisor: Hypervisor,
    control: GuestControl,
    clock: Clock,
    interrupts: InterruptControl | None = None,
    mistakes: Mapping[str, bool] | None = None,
) -> Agent:
    """Wire up an agent, or raise an Error for options that cannot work. It connects to nothing.

    A caller that can no longer read the configuration files gives the `mistakes` in them.
    """
    topology = machine.topology()
    options = decide_options(conf)
    reporter = _reporter(conf, machine, clock)
    notifications = _notifications(conf)

    mistakes = find_mistakes(conf) if mistakes is None else mistakes
    problems = list(mistakes)
    problems += [
        f"{name} in [hardware] nics is not a physical NIC; this host has {', '.join(topology.nics)}"
        for name in machine.guest_nics
        if name not in topology.nics
    ]
    if reporter is None:
        problems.append("[placement] has no auth_type, so the scheduler gets no report")
    enforce, obstacle = _may_enforce(conf, machine)
    problems += filter(None, [obstacle])
    journal = Journal(machine.journal_file, clock)
    host, switches = HostState(journal, options), Switches(machine.state_directory, clock)
    gate = Gate(enforce, switches, Numad(machine.root).running, host, clock)
    gate.doubt = guest_list_slip(mistakes)
    controller = Controller(
        host, Leases(control, journal, host, clock), gate, machine, hypervisor, clock
    )
    controller.release_on_stop = conf.moves.release_on_stop
    controller.listeners.append(notifications.moved)
    for problem in problems:
        LOG.warning("%s", problem)
    interrupts = interrupts or InterruptControl(machine.root, machine.protected)
    timeline = machine.timeline_file
    return Agent(
        hypervisor=hypervisor,
        sampler=Sampler(machine, clock),
        # Under another root the probe would measure some other host than the one described.
        prober=Prober(machine, clock) if machine.use_probe and machine.root == Path("/") else None,
        machine=machine,
        scoring=Scoring.of(options.settings),
        reporter=reporter,
        notifications=notifications,
        controller=controller,
        clock=clock,
        interval_s=conf.sample_interval,
        locality_interval_s=conf.reporting.locality_interval,
        recorder=Recorder(timeline, conf.timeline.max_size) if conf.timeline.max_size else None,
        steerer=Steerer(host, gate, machine, clock, interrupts, conf.interrupts.steer),
    )


def retune_agent(agent: Agent, conf: cfg.ConfigOpts, machine: Machine) -> None:
    """Give an agent the mutable options anew, between two cycles."""
    enforce, obstacle = _may_enforce(conf, machine)
    if obstacle:
        LOG.warning("%s", obstacle)
    controller, options = agent.controller, decide_options(conf)
    controller.host.options, agent.scoring = options, Scoring.of(options.settings)
    controller.release_on_stop = conf.moves.release_on_stop
    controller.gate.switch(enforce)
    vars(machine.scope).update(vars(scope_of(conf)))
    agent.locality_interval_s = conf.reporting.locality_interval
    if agent.steerer:
        agent.steerer.enabled = conf.interrupts.steer
    agent.replan()


def _may_enforce(conf: cfg.ConfigOpts, machine: Machine) -> tuple[bool, str | None]:
    if not machine.topology().nodes_trustworthy:
        return False, "the firmware's nodes overlap, so nothing is moved or reported"
    if conf.mode == "enforce" and not has_cpuset_controller(machine.root):
        return False, "only observing: enforcing needs cgroup v2 with the cpuset controller"
    return conf.mode == "enforce", None


def _reporter(conf: cfg.ConfigOpts, machine: Machine, clock: Clock) -> Reporter | None:
    if (placement := agents_placement(conf)) is None:
        return None
    find = functools.partial(
        find_compute_uuid, conf.nova.compute_uuid, machine.protected.nova, conf.host, placement
    )
    return Reporter(placement.write, find, clock, conf.reporting.heartbeat)


def _notifications(conf: cfg.ConfigOpts) -> Notifications:
    group = "oslo_messaging_notifications"
    conf.register_opts(dict(oslo_messaging.opts.list_opts())[group], group)
    known = importlib.metadata.entry_points(group="oslo.messaging.notify.drivers").names
    for driver in set(conf[group].driver) - known:
        raise BadInput(f"[{group}] driver is {driver!r}, not one of {', '.join(sorted(known))}")
    # With no driver that uses the bus, loading its client would only cost memory and warnings.
    needs_bus = not set(conf[group].driver) <= {"log", "noop", "test"}
    url = None if needs_bus else "fake:"
    transport = bus.transport(oslo_messaging.get_notification_transport, conf, url)
    notifier = oslo_messaging.Notifier(transport, publisher_id=f"vnuioa-agent:{conf.host}")
    return Notifications(notifier, conf.host, needs_bus)
