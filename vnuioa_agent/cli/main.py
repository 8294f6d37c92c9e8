"""`vnuioa`, the command line."""

import importlib.metadata
import io
import logging
import sys
from collections.abc import Sequence

from cliff import app, commandmanager

from vnuioa_agent import VERSION


class _Commands(commandmanager.CommandManager):
    def load_commands(self, namespace: str) -> None:
        """Import none of them yet: together they take longer to import than `status` may take."""
        for entry in importlib.metadata.entry_points(group=namespace):
            self.commands[entry.name.replace("_", " ")] = entry


class Vnuioa(app.App):
    """The commands come from the `vnuioa.cli` entry points."""

    def __init__(self) -> None:
        super().__init__(
            description="NUMA and I/O locality for OpenStack Nova guests.",
            version=VERSION,
            command_manager=_Commands("vnuioa.cli"),
            deferred_help=True,
        )

    def configure_logging(self) -> None:
        """Keep libraries quiet unless -v or --debug is given."""
        super().configure_logging()
        if self.options.verbose_level <= self.DEFAULT_VERBOSE_LEVEL and not self.options.debug:
            logging.getLogger().setLevel(logging.WARNING)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. With none, print the help rather than start a shell."""
    # A tenant may give its guest a name that the terminal's encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return Vnuioa().run(list(sys.argv[1:] if argv is None else argv) or ["--help"])
