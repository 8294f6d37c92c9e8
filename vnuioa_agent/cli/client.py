"""Commands that ask a host: its agent, its files, or another host's agent over the bus.

What a running agent does not need is imported only where it is used, so that it answers quickly.
"""

import argparse
import contextlib
import logging
import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from vnuioa_agent.api import unix_socket
from vnuioa_agent.cli.base import DocumentCommand, seconds
from vnuioa_agent.model.errors import BadInput, Error, Silent


class ClientCommand(DocumentCommand):
    """`needs_no_agent` says that root does the work itself, and so never waits for a sick agent."""

    needs_no_agent = False

    def get_parser(self, prog_name: str) -> Any:
        """Add the arguments that say whom to ask."""
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--config-file",
            action="append",
            metavar="FILE",
            help="the agent's configuration or, for another host, any file with transport_url "
            "(default: /etc/vnuioa/vnuioa.conf, if it exists)",
        )
        self.whom = parser.add_mutually_exclusive_group()
        self.whom.add_argument("--host", help="ask this host's agent, over the message bus")
        add_timeout(parser)
        return parser

    def ask(self, args: argparse.Namespace, method: str, **arguments: object) -> Any:
        """Return the document of one of the API's methods."""
        if args.host is not None:
            return _ask_host(args, method, arguments)
        by = caller()
        asks_agent = not (self.needs_no_agent and os.geteuid() == 0)
        # The agent's group may not read its configuration, which holds passwords.
        if asks_agent and not args.config_file:
            with contextlib.suppress(unix_socket.NoAgent):
                return unix_socket.ask(unix_socket.socket_path(Path("/")), method, arguments, by)

        from vnuioa_agent.conf import load

        conf = load.agent_conf(args.config_file)
        if asks_agent:
            with contextlib.suppress(unix_socket.NoAgent):
                return unix_socket.ask(
                    unix_socket.socket_path(Path(conf.hardware.root)), method, arguments, by
                )

        from vnuioa_agent.cli.standalone import direct_api, require_compute_host

        try:
            api = direct_api(conf)
            if method in ("pause", "release") or (method == "resume" and not api.switches.paused()):
                require_compute_host(api.machine)
            return unix_socket.invoke(api, method, arguments, by)
        except PermissionError as error:
            raise Error(f"{error}; with no agent running, run this as root") from None


def caller() -> str:
    """Return who runs this command, and where, so that a pause has an owner."""
    user = os.environ.get("SUDO_USER") or os.environ.get("LOGNAME") or f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"


def add_timeout(parser: argparse.ArgumentParser, default_s: float = 10) -> None:
    """Add the argument that `over_the_bus` reads."""
    parser.add_argument(
        "--timeout",
        type=seconds(0.1, 3600),
        default=default_s,
        metavar="SECONDS",
        help="how long a host may take to answer over the bus (default: %(default)s)",
    )


def add_bus_arguments(parser: Any) -> Any:
    """Add the arguments of a command that finds many hosts in placement, and asks them all."""
    parser.add_argument(
        "--hosts",
        nargs="+",
        action=_HostNames,
        metavar="HOST",
        help="the hosts, with spaces or commas between (default: all that report to placement)",
    )
    parser.add_argument(
        "--config-file",
        action="append",
        metavar="FILE",
        help="a file with transport_url, such as nova.conf (default: /etc/vnuioa/vnuioa.conf)",
    )
    parser.add_argument(
        "--os-cloud", metavar="NAME", help="a cloud in clouds.yaml whose placement lists hosts"
    )
    add_timeout(parser, default_s=20)
    return parser


class _HostNames(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        namespace.hosts = sorted(set(" ".join(values).replace(",", " ").split()))


def over_the_bus(
    args: argparse.Namespace, hosts: Sequence[str], method: str, arguments: Mapping[str, object]
) -> dict[str, Any]:
    """Return each host's document, or else an Error."""
    with on_the_bus(args) as transport:
        from vnuioa_agent.api import rpc

        return rpc.call(transport, hosts, method, arguments, args.timeout, context={"by": caller()})


@contextlib.contextmanager
def on_the_bus(args: argparse.Namespace) -> Iterator[Any]:
    """Yield the transport that the configuration names. Import oslo.messaging only within this."""
    from vnuioa_agent.conf import bus, load

    conf = load.agent_conf(args.config_file)
    for name in ("oslo.messaging", "oslo_messaging"):
        logging.getLogger(name).setLevel(logging.ERROR)  # Their warnings are for a service.
    with bus.importing_oslo_messaging():
        if (transport := bus.rpc_transport(conf)) is None:
            raise BadInput(
                "another host is reached over the message bus; "
                "give --config-file a file that sets transport_url, such as nova.conf"
            )
        yield transport


def _ask_host(args: argparse.Namespace, method: str, arguments: Mapping[str, object]) -> Any:
    # To oslo.messaging, no server means any server.
    if not (host := args.host.strip()):
        raise BadInput("--host is empty")
    answer = over_the_bus(args, [host], method, arguments)[host]
    if isinstance(answer, Silent):
        hint = "check its name with 'vnuioa fleet', and that its agent runs and has transport_url"
        raise Error(f"{host}: {answer}; {hint}")
    if isinstance(answer, Error):
        raise Error(f"{host}: {answer}")
    return answer
