"""What the commands share: tables for people, one document for programs, one-line errors."""

import abc
import argparse
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import prettytable
from cliff import show

from vnuioa_agent.model.errors import Error, one_line


class DocumentCommand(show.ShowOne):
    """A command whose result is one JSON document, which `render` lays out for people."""

    @abc.abstractmethod
    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Do the command's work."""

    @abc.abstractmethod
    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Yield the tables and paragraphs that show the document, whose keys are now all text."""

    def exit_status(self, document: Mapping[str, Any]) -> int:
        """Return the exit status that goes with a document."""
        return 0

    def run(self, parsed_args: argparse.Namespace) -> int:
        """Print the document, and return its exit status."""
        super().run(parsed_args)
        return self.exit_status(self._document)

    def get_parser(self, prog_name: str) -> Any:
        """Return a parser that tells of a wrong argument in one line, without the usage."""

        def refuse(message: str) -> NoReturn:
            print(f"{prog_name}: {one_line(message)}", file=sys.stderr)
            raise SystemExit(2)

        parser: Any = super().get_parser(prog_name)
        parser.error = refuse
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Sequence[str], Iterable[Any]]:
        """Return the document's keys and values, as cliff's formatters want them."""
        try:
            self._document = document = json.loads(json.dumps(self.document(parsed_args)))
        except (Error, OSError) as error:
            raise Error(f"vnuioa {self.cmd_name}: {one_line(error)}") from error
        return list(document), list(document.values())

    def produce_output(
        self, parsed_args: argparse.Namespace, column_names: Sequence[str], data: Any
    ) -> int:
        """Print our own tables in place of cliff's, which would put each object in one cell."""
        if parsed_args.formatter != "table" or parsed_args.columns:
            return super().produce_output(parsed_args, column_names, data)
        blocks = self.render(dict(zip(column_names, data, strict=True)))
        print("\n\n".join(blocks), file=self.app.stdout)
        return 0


def table(header: Sequence[str], rows: Iterable[Sequence[object]], wrap: int = 40) -> str:
    """Lay out rows. None shows as a dash, and no cell can carry a terminal's control codes."""
    result = prettytable.PrettyTable(list(header), align="l", max_width=wrap)
    for row in rows:
        result.add_row([_cell(value) for value in row])
    return result.get_string()


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.2f}" if isinstance(value, float) else one_line(value)
