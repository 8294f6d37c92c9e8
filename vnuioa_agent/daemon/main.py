"""`vnuioa-agent`, the daemon."""

import contextlib
import dataclasses
import functools
import logging
import os
import signal
import sys
from collections.abc import Callable

from oslo_config import cfg
from oslo_log import log

from vnuioa_agent import VERSION
from vnuioa_agent.api import unix_socket
from vnuioa_agent.api.methods import Api
from vnuioa_agent.cli.standalone import direct_api, orphans_api
from vnuioa_agent.clock import Clock
from vnuioa_agent.conf import load
from vnuioa_agent.conf.bus import importing_oslo_messaging
from vnuioa_agent.conf.machine import allow_many_open_files, build_machine
from vnuioa_agent.conf.reload import Files, daemon_conf
from vnuioa_agent.daemon.threads import EndedThreads
from vnuioa_agent.host.hypervisor import Libvirt
from vnuioa_agent.host.pages import Libnuma
from vnuioa_agent.model.errors import Error, one_line
from vnuioa_agent.privsep.guests import GuestControl
from vnuioa_agent.privsep.interrupts import InterruptControl
from vnuioa_agent.privsep.libvirt_relay import LOCAL_QEMU, LibvirtRelay
from vnuioa_agent.state.lock import lock_host

LOG = logging.getLogger(__name__)

# These would repeat at every cycle what we tell once ourselves.
_QUIET_LIBRARIES = [
    "keystoneauth=ERROR",
    "oslo.service=ERROR",
    "oslo_privsep=WARNING",
    "oslo_service=ERROR",
    "stevedore=CRITICAL",
]


def main() -> int:
    """Run until told to stop."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Until there is something to reload.
    conf, threads = daemon_conf(), EndedThreads()
    threads.watch()
    log.set_defaults(default_log_levels=log.get_default_log_levels() + _QUIET_LIBRARIES)
    rescuer: Callable[[], Api] = functools.partial(_orphans_api, conf)
    try:
        from vnuioa_agent.privsep import drop, helper  # A plain install lacks their library.

        load.parse(conf, sys.argv[1:], project="vnuioa", version=VERSION)
        log.setup(conf, "vnuioa")
        allow_many_open_files()
        machine = build_machine(conf)
        lock_host(machine.root)
        mover = functools.cache(Libnuma)
        if conf.mode == "enforce":
            mover()
        control = GuestControl(machine.root, machine.protected, mover)
        interrupts = InterruptControl(machine.root, machine.protected)
        files, is_root = Files(conf, sys.argv[1:]), os.geteuid() == 0
        uri, relay = conf.libvirt.connection_uri, None
        if is_root:
            if uri == LOCAL_QEMU:
                relay = LibvirtRelay(machine.root)
                uri, relay_in_helper = relay.uri, helper.serve(relay)
            machine = dataclasses.replace(machine, reader=helper.serve(machine.protected))
            control, files = helper.serve(control), helper.serve(files)
            interrupts = helper.serve(interrupts)
            helper.start()
            if relay:
                relay_in_helper.start()
        rescuer = lambda: dataclasses.replace(  # noqa: E731
            direct_api(conf), machine=machine, control=control, interrupts=interrupts
        )
        socket = unix_socket.Server(unix_socket.socket_path(machine.root))
        if is_root:
            paths = unix_socket.socket_path(machine.root), *([relay.path] if relay else [])
            drop.become(conf.user, machine.state_directory, *paths)

        # Only now, so that the helper holds neither these libraries nor their memory.
        with importing_oslo_messaging():
            from vnuioa_agent.daemon import servers
            from vnuioa_agent.daemon.service import Daemon
            from vnuioa_agent.daemon.wiring import build_agent
            from vnuioa_agent.trial.follower import TrialFollower
        clock = Clock()
        follower = TrialFollower(conf, machine, clock)
        follower.follow()
        libvirt = Libvirt(uri)
        agent = build_agent(conf, machine, libvirt, control, clock, interrupts, files.mistakes())
        servers.follow_trial(conf, agent, machine, follower)
        servers.answer_operators(
            conf, agent, machine, control, socket, threads, follower.trials, files
        )
    except ModuleNotFoundError as error:
        print(f"vnuioa-agent: {error}; install vnuioa with its 'agent' extra", file=sys.stderr)
        return 1
    except (Error, OSError, log.LogConfigError) as error:
        print(f"vnuioa-agent: {one_line(error)}", file=sys.stderr)
        with contextlib.suppress(Error, OSError):  # No agent would let a starved guest out.
            rescuer().release_orphans()
        return 1

    mode = "enforce" if agent.controller.gate.enforce else "observe"
    LOG.info("vnuioa-agent %s is starting in %s mode, with policy %s", VERSION, mode, conf.policy)
    Daemon(
        agent,
        helper.died,
        reload=lambda: servers.reload(conf, agent, machine, files, follower),
        between_cycles=lambda: servers.follow_trial(conf, agent, machine, follower),
    ).run()
    if helper.died():
        LOG.error("The privileged helper has ended, so the agent must be started again")
        return 1
    status = 1 if threads.causes else 0
    logging.disable()  # A task that is still under way would complain of the helper's end.
    helper.stop()
    return status


def _orphans_api(conf: cfg.ConfigOpts) -> Api:
    """Until the helper has been started, this process has root's rights itself."""
    try:
        files = conf.config_file
    except cfg.Error:
        files = []
    return orphans_api(files)
