"""Answering a command in its own process, with no agent."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from oslo_config import cfg

from vnuioa_agent.api import display
from vnuioa_agent.api.methods import Api
from vnuioa_agent.api.view import View
from vnuioa_agent.clock import Clock
from vnuioa_agent.conf import load
from vnuioa_agent.conf.deciding import decide_options
from vnuioa_agent.conf.machine import allow_many_open_files, build_machine
from vnuioa_agent.conf.nova import NovaFiles
from vnuioa_agent.decide.step import decide_once
from vnuioa_agent.host.hypervisor import Libvirt
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.pages import Libnuma
from vnuioa_agent.host.protected import Protected
from vnuioa_agent.model.errors import BadInput, NotFound, Unavailable
from vnuioa_agent.privsep.guests import GuestControl
from vnuioa_agent.privsep.interrupts import InterruptControl
from vnuioa_agent.sampler.host import Sample, Sampler
from vnuioa_agent.state.lock import lock_host, lock_path
from vnuioa_agent.state.switches import Switches

_SAMPLE_S = 2


@contextlib.contextmanager
def needing_libvirt(conf: cfg.ConfigOpts) -> Iterator[Libvirt]:
    """Yield a connection. If libvirt does not answer, say what to do."""
    try:
        yield Libvirt(conf.libvirt.connection_uri)
    except Unavailable as error:
        raise Unavailable(
            f"{error}; start libvirtd or virtqemud, or run this on a compute host"
        ) from None


def short_sample(conf: cfg.ConfigOpts, seconds: float) -> Sample:
    """Measure the host. This writes nothing."""
    allow_many_open_files()
    with needing_libvirt(conf) as libvirt:
        domains, sampler = libvirt.domains(), Sampler(build_machine(conf), Clock())
        sampler.sample(domains, libvirt.counters())
        time.sleep(seconds)
        return sampler.sample(domains, libvirt.counters())


def require_compute_host(machine: Machine) -> None:
    """Raise NotFound where a stop would reach nothing, lest the cloud be taken for stopped."""
    traces = machine.journal_file, lock_path(machine.root)
    if not (any(map(Path.exists, traces)) or machine.protected.running_names()):
        raise NotFound(
            "this machine has no agent and no guest; give --host or --all-hosts to reach others"
        )


def orphans_api(files: Sequence[str] | None) -> Api:
    """Return an API for a host with no agent, or raise an Error if one runs.

    A mistake in the configuration may be why the agent cannot start, so the defaults then hold.
    """
    try:
        conf = load.agent_conf(files)
    except BadInput:
        conf = load.agent_conf([])
    api = direct_api(conf)
    if api.machine.journal_file.exists():
        lock_host(api.machine.root)
    return api


def direct_api(conf: cfg.ConfigOpts) -> Api:
    """Return an API that measures for itself. Its ways out work with a mistake in nova.conf."""

    def view() -> View:
        sample, options = short_sample(conf, _SAMPLE_S), decide_options(conf)
        decided = decide_once(sample.snapshot, options)
        decided = dataclasses.replace(
            decided, held=dict.fromkeys(sample.domains, "no agent is running")
        )
        return View(
            conf.host,
            sample,
            decided.planned_from.measured,
            display.measured_plan(decided),
            options.settings,
            time.time(),
            host_pause=pause.as_json() if (pause := switches.pause_in_force()) else None,
            planned={d.instance.uuid: d.instance for d in decided.plan.decisions},
            overloaded=frozenset(decided.before.overloaded),
            guests=display.guest_states(decided, {}, {}),
            nodes=display.node_states(decided, {}),
        )

    root = Path(conf.hardware.root)
    machine = Machine(root, reader=Protected(root, NovaFiles(root, conf.nova.config_files).read))
    control = GuestControl(root, machine.protected, Libnuma)
    switches = Switches(machine.state_directory, Clock())
    return Api(machine, control, switches, view, InterruptControl(root, machine.protected))
