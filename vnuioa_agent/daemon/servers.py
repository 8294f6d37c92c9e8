"""The daemon's servers, on its socket, the bus and HTTP, and the reload of its options."""

import dataclasses
import logging
import types
from collections.abc import Callable
from typing import Any

from oslo_config import cfg

from vnuioa_agent.api import rpc, unix_socket
from vnuioa_agent.api.by_hand import ByHand
from vnuioa_agent.api.methods import Api
from vnuioa_agent.api.view import View
from vnuioa_agent.conf import bus
from vnuioa_agent.conf.placement import agents_placement
from vnuioa_agent.conf.reload import Change, Files
from vnuioa_agent.daemon.agent import Agent
from vnuioa_agent.daemon.threads import EndedThreads
from vnuioa_agent.daemon.wiring import retune_agent
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.model.errors import Error, one_line
from vnuioa_agent.outage import Outage
from vnuioa_agent.privsep.guests import GuestControl
from vnuioa_agent.rebalance.offer import OfferApi
from vnuioa_agent.reporting.identity import find_compute_uuid
from vnuioa_agent.trial.api import TrialApi
from vnuioa_agent.trial.follower import TrialFollower
from vnuioa_agent.trial.membership import Trials

LOG = logging.getLogger(__name__)


def answer_operators(
    conf: cfg.ConfigOpts,
    agent: Agent,
    machine: Machine,
    control: GuestControl,
    socket: unix_socket.Server,
    threads: EndedThreads,
    trials: Trials,
    files: Files,
) -> None:
    """Start answering on the socket and, as the options say, on the bus and over HTTP."""
    listening: Outage | None = None

    def view() -> View:
        causes = {"rpc": listening.cause} if listening and listening.ongoing else {}
        if threads.causes:
            causes["thread"] = "; ".join(f"{name}: {why}" for name, why in threads.causes.items())
        seen = agent.view()
        return dataclasses.replace(seen, failing=(*seen.failing, *causes), causes=causes)

    interrupts = agent.steerer.control if agent.steerer else None
    api = Api(
        machine, control, agent.controller.gate.switches, view, interrupts, ByHand(agent.controller)
    )
    socket.answer_with(api)

    def doctor() -> dict[str, Any]:
        from vnuioa_agent.daemon.doctor import diagnose  # Only now, for the memory that it takes.

        return diagnose(conf, api, files.mistakes())

    if conf.rpc.enabled and (transport := bus.rpc_transport(conf)):
        listening = rpc.serve(
            transport,
            (api, OfferApi(api), TrialApi(api, trials), types.SimpleNamespace(doctor=doctor)),
            _names(conf, machine),
            agent.notifications.bus,
        )
    if conf.metrics.enabled:
        _serve_metrics(conf, agent, api)


def reload(
    conf: cfg.ConfigOpts,
    agent: Agent,
    machine: Machine,
    files: Files,
    follower: TrialFollower,
) -> None:
    """Take up the changes to the configuration. After a mistake in it, take up none."""
    gate = agent.controller.gate
    try:
        try:
            changes = files.changes()
        finally:
            gate.doubt = files.doubt()
        for mistake in files.mistakes():
            LOG.warning("%s", mistake)
        with follower.own_options():
            for change in changes:
                _take(conf, change)
        retune_agent(agent, conf, machine)
    except (Error, OSError) as error:
        problem = one_line(error)
    else:
        if not changes:
            LOG.info("Reloaded the configuration, in which nothing has changed")
        return
    LOG.error("Keeping the options in force, as the reload failed: %s", problem)


def follow_trial(
    conf: cfg.ConfigOpts, agent: Agent, machine: Machine, follower: TrialFollower
) -> None:
    """Give the agent the options of a trial or period that has begun, or else its own again."""
    if follower.follow():
        try:
            retune_agent(agent, conf, machine)
        except (Error, OSError) as error:
            LOG.error("Stopping, as the options could not be changed: %s", one_line(error))
            agent.clock.stopping.set()
        agent.controller.gate.update()
    agent.trial_turn, agent.scoring = follower.turn, follower.own_scoring()
    agent.keep_figures = follower.trials.keep_figures
    agent.controller.keep_within(follower.period)


def _take(conf: cfg.ConfigOpts, change: Change) -> None:
    if change.mutable:
        conf.set_override(change.name, change.value, change.group)
        LOG.info("Reloaded %s = %s", change, change.value)
    else:
        LOG.warning("%s has changed, which needs a restart", change)
    if change.name == "debug":
        logging.getLogger().setLevel(logging.DEBUG if change.value else logging.INFO)


def _names(conf: cfg.ConfigOpts, machine: Machine) -> list[Callable[[], str]]:
    """`fleet` and `--all-hosts` know a host by its name in placement, which may be longer."""
    if (placement := agents_placement(conf)) is None:
        return [lambda: conf.host]

    def in_placement() -> str:
        uuid = find_compute_uuid(
            conf.nova.compute_uuid, machine.protected.nova, conf.host, placement
        )
        return str(placement.request("GET", f"/resource_providers/{uuid}")["name"])

    return [lambda: conf.host, in_placement]


def _serve_metrics(conf: cfg.ConfigOpts, agent: Agent, api: Api) -> None:
    from vnuioa_agent.reporting.metrics import Metrics  # Only now, for the memory that it takes.

    metrics = Metrics(api.status)
    agent.controller.listeners.append(metrics.moved)
    address, port = conf.metrics.bind_host, conf.metrics.bind_port
    try:
        metrics.serve(address, port)
    except OSError as error:
        # The guests need their agent more than Prometheus does.
        LOG.error("Serving no metrics, as [metrics] names %s port %d: %s", address, port, error)
