"""The base of every command: one document, shown as tables or JSON, and one-line errors."""

import abc
import argparse
import json
import shlex
import sys
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

from cliff import show
from cliff.formatters import shell

from vnuioa_agent.cli.output.tables import WIDTH, write_csv
from vnuioa_agent.model.errors import Error, one_line

_N = TypeVar("_N", int, float)


class _QuotingShellFormatter(shell.ShellFormatter):
    """cliff's own uses double quotes, within which a shell would run a guest's name."""

    def emit_one(
        self, column_names: Sequence[str], data: Any, stdout: Any, parsed_args: argparse.Namespace
    ) -> None:
        """Print an assignment for each field."""
        for name, value in zip(column_names, data, strict=True):
            if not parsed_args.variables or name in parsed_args.variables:
                print(f"{parsed_args.prefix}{name}={shlex.quote(str(value))}", file=stdout)


class DocumentCommand(show.ShowOne):
    """A command whose result is one JSON document, which `render` lays out for people.

    With `rows` it also takes `-f csv`, and prints the list that the document has under that key.
    """

    examples: Sequence[str] = ()
    rows: str | None = None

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
        if parsed_args.formatter == "csv":
            self.take_action(parsed_args)
            write_csv(self._document[self.rows], self.app.stdout)
        else:
            super().run(parsed_args)
        return self.exit_status(self._document)

    def get_epilog(self) -> str:
        """Return the examples. cliff's own epilog would first search every installed package."""
        return "\n  ".join(["examples:", *self.examples])

    def get_parser(self, prog_name: str) -> Any:
        """Return a parser that tells of a wrong argument in one line, without the usage."""

        def refuse(message: str) -> NoReturn:
            print(f"{prog_name}: {one_line(message)}", file=sys.stderr)
            raise SystemExit(2)

        parser: Any = super().get_parser(prog_name)
        parser.error = refuse
        parser.description = textwrap.fill(parser.description, WIDTH - 1)
        parser.formatter_class = argparse.RawDescriptionHelpFormatter
        if self.rows:
            parser._option_string_actions["-f"].choices.insert(0, "csv")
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
        if parsed_args.formatter == "shell":
            self.formatter = _QuotingShellFormatter()
        elif parsed_args.formatter == "value":
            data = [one_line(v, len(v)) if isinstance(v, str) else v for v in data]
        if parsed_args.formatter != "table" or parsed_args.columns:
            return super().produce_output(parsed_args, column_names, data)
        blocks = self.render(dict(zip(column_names, data, strict=True)))
        print("\n\n".join(blocks), file=self.app.stdout)
        return 0


def seconds(low: float, high: float) -> Callable[[str], float]:
    """Return an argument type for a duration."""
    return _within(float, "duration", low, high, " seconds")


def whole(low: int, high: int) -> Callable[[str], int]:
    """Return an argument type for a count."""
    return _within(int, "number", low, high)


def number(low: float, high: float) -> Callable[[str], float]:
    """Return an argument type for any other amount."""
    return _within(float, "number", low, high)


def _within(
    convert: Callable[[str], _N], name: str, low: float, high: float, unit: str = ""
) -> Callable[[str], _N]:
    def checked(text: str) -> _N:
        if not low <= convert(text) <= high:
            raise argparse.ArgumentTypeError(f"must be from {low:.10g} to {high:.10g}{unit}")
        return convert(text)

    checked.__name__ = name  # argparse shows it for text that is no number.
    return checked
