"""The real agent, set up for a simulated host."""

import getpass
import logging
import math
from collections.abc import Callable, Mapping

from vnuioa_agent.conf import load
from vnuioa_agent.conf.machine import build_machine
from vnuioa_agent.daemon.agent import Agent
from vnuioa_agent.daemon.wiring import build_agent
from vnuioa_agent.model.move import MoveResult
from vnuioa_agent.privsep.guests import GuestControl
from vnuioa_demo.host import SimulatedHost

LOG = logging.getLogger(__name__)

_ROUNDING_S = 1e-6


def configuration(host: SimulatedHost, mode: str, placement_url: str | None) -> str:
    """Return vnuioa.conf for a simulated host."""
    sections: dict[str, Mapping[str, object]] = {
        "DEFAULT": {"mode": mode, "host": host.name, "user": getpass.getuser()},
        "hardware": {"root": host.tree.root},
    }
    if placement_url:
        sections["placement"] = placement_options(placement_url)
    return "".join(
        f"[{name}]\n" + "".join(f"{key} = {value}\n" for key, value in options.items())
        for name, options in sections.items()
    )


def placement_options(url: str) -> dict[str, str]:
    """Return the `[placement]` options for a placement that runs without Keystone."""
    return {"auth_type": "admin_token", "token": "admin", "endpoint": url}


def start_agent(
    host: SimulatedHost,
    mode: str,
    placement_url: str | None = None,
    more_conf: str = "",
    on_result: Callable[[MoveResult], None] | None = None,
) -> Agent:
    """Build an agent from a configuration file, as the daemon does, and take its first reading."""
    path = "etc/vnuioa/vnuioa.conf"
    host.tree.write(path, configuration(host, mode, placement_url) + more_conf)
    host.clock.stopping.clear()
    conf = load.agent_conf([str(host.tree.root / path)])
    machine = build_machine(conf)
    control = GuestControl(machine.root, machine.protected, lambda: host)
    agent = build_agent(conf, machine, host, control, host.clock)
    if on_result:
        agent.controller.listeners.append(on_result)
    agent.cycle()
    return agent


def advance(host: SimulatedHost, agent: Agent, seconds: float) -> None:
    """Let whole seconds pass, with all that the daemon would do in them.

    The daemon's tasks take turns here, where it would run each on a thread of its own.
    """
    clock, (cycle, *others) = host.clock, agent.tasks()
    for _ in range(math.ceil(seconds)):
        second_ends = clock.now() + 1
        for task in (task for task in others if task.fills_its_interval):
            task.run()
        cycle_is_due = second_ends >= agent.cycled_at + cycle.interval_s - _ROUNDING_S
        host.run(max(0, second_ends - clock.now()), sampled=cycle_is_due)
        for task in others:
            if not task.fills_its_interval:
                task.run()
        if cycle_is_due:
            try:
                cycle.run()
            except Exception:  # The daemon too logs it and goes on.
                LOG.exception("The cycle raised")
