"""`vnuioa pause`, `resume` and `release`. They need root, but neither the daemon nor libvirtd."""

import abc
import argparse
import contextlib
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from vnuioa_agent.clock import Clock
from vnuioa_agent.cmd.base import DocumentCommand
from vnuioa_agent.cmd.machine import add_config_argument
from vnuioa_agent.conf import load
from vnuioa_agent.conf.nova import NovaFiles
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.pages import Libnuma
from vnuioa_agent.host.process import GONE
from vnuioa_agent.host.protected import Protected
from vnuioa_agent.host.scope import Selection
from vnuioa_agent.model.errors import BadInput, Error, one_line
from vnuioa_agent.privsep.guests import GuestControl, NotAGuest
from vnuioa_agent.state.switches import RELEASE_LASTS_S, Switches

LOG = logging.getLogger(__name__)


class _WayOut(DocumentCommand):
    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        return add_config_argument(super().get_parser(prog_name))

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Find the host, and act on it."""
        conf = load.agent_conf(args.config_file)
        root = Path(conf.hardware.root)
        machine = Machine(
            root, reader=Protected(root, NovaFiles(root, conf.nova.config_files).read)
        )
        try:
            return self.act(args, machine, Switches(machine.state_directory, Clock()))
        except PermissionError as error:
            raise Error(f"{error}; run this as root") from None

    @abc.abstractmethod
    def act(
        self, args: argparse.Namespace, machine: Machine, switches: Switches
    ) -> Mapping[str, Any]:
        """Do the command's work."""


class Pause(_WayOut):
    """Stop placing and moving guests on this host until 'vnuioa resume', across restarts too."""

    def act(
        self, args: argparse.Namespace, machine: Machine, switches: Switches
    ) -> Mapping[str, Any]:
        """Set the switch."""
        switches.pause()
        return {"paused": True}

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Say what a pause means."""
        yield "Paused. Confined guests stay where they are, unless they are starved."


class Resume(_WayOut):
    """End a pause, and let the agent move released guests again."""

    def act(
        self, args: argparse.Namespace, machine: Machine, switches: Switches
    ) -> Mapping[str, Any]:
        """Clear the switches."""
        switches.resume()
        return {"paused": False}

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Say what follows."""
        yield "Resumed. An agent in enforce mode may move guests again."


class Release(_WayOut):
    """Give guests back the CPUs that Nova gave them. This works with the agent stopped or dead."""

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        parser = super().get_parser(prog_name)
        which = parser.add_mutually_exclusive_group(required=True)
        which.add_argument(
            "instance", nargs="?", metavar="INSTANCE", help="a guest's UUID or its domain's name"
        )
        which.add_argument("--all", action="store_true", help="every guest of Nova's on this host")
        return parser

    def act(
        self, args: argparse.Namespace, machine: Machine, switches: Switches
    ) -> Mapping[str, Any]:
        """Release each guest. One that fails does not stop the others."""
        control = GuestControl(machine.root, machine.protected, Libnuma)
        wanted = Selection.of([args.instance or ""], (), ())
        guests, failures, unheld = [], [], None
        for name in machine.protected.running_names():
            try:
                domain = machine.protected.domain(name)
                if not domain.managed_by_nova or not (args.all or domain in wanted):
                    continue
                # First, so that a running agent does not confine it again straight away.
                try:
                    switches.keep_out(domain.uuid)
                except OSError as error:
                    unheld = error
                guest = {"uuid": domain.uuid, "name": name, "was_confined": False}
                guests.append(guest)
                with contextlib.suppress(NotAGuest):
                    guest["was_confined"] = control.release(name)
            except GONE:
                continue
            except PermissionError:
                raise
            except (Error, OSError) as error:
                failures.append(f"{name} ({error})")
        if failures:
            raise Error(f"could not release {', '.join(failures)}")
        if not guests and not args.all:
            raise BadInput(
                f"no running guest of Nova's has the UUID or domain name {args.instance}"
            )
        if unheld:
            LOG.warning("A running agent may confine these guests again: %s", one_line(unheld))
        return {"instances": guests}

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Name the guests that were confined."""
        released = [guest for guest in document["instances"] if guest["was_confined"]]
        lines = (f"Released {one_line(guest['name'])} ({guest['uuid']})" for guest in released)
        yield "\n".join(lines) or "Nothing was confined."
        if document["instances"]:
            yield (
                f"The agent will confine {'it' if len(document['instances']) == 1 else 'them'} no "
                f"sooner than in {RELEASE_LASTS_S // 60} minutes, or after 'vnuioa resume'."
            )
