"""Tables, paragraphs and CSV, safe for text that tenants wrote."""

import csv
import json
import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

import prettytable

from vnuioa_agent.model.errors import one_line

WIDTH = 80


def table(header: Sequence[str], rows: Iterable[Sequence[object]], wrap: int = 40) -> str:
    """Lay out rows. None shows as a dash, and no cell can carry a terminal's control codes."""
    result = prettytable.PrettyTable(list(header), align="l", max_width=wrap)
    for row in rows:
        result.add_row([_cell(value) for value in row])
    return result.get_string()


def paragraph(text: str, label: str = "", indent: int = 0) -> str:
    """Wrap text to the terminal, after a label in a margin of its own."""
    margin = label.ljust(indent)
    return textwrap.fill(
        one_line(text, len(text)),
        min(columns(), 100) - 1,
        initial_indent=margin,
        subsequent_indent=" " * len(margin),
        break_on_hyphens=False,
    )


def columns() -> int:
    """Return the terminal's width, or the usual one if that is less or unknown."""
    return max(WIDTH, shutil.get_terminal_size().columns)


def write_csv(rows: Sequence[Mapping[str, Any]], stream: TextIO) -> None:
    """Write rows so that a spreadsheet takes no tenant's text for a formula."""

    def cell(value: object) -> object:
        if isinstance(value, str):
            text = one_line(value)
            return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
        return json.dumps(value) if isinstance(value, list | dict) else value

    keys = list(dict.fromkeys(key for row in rows for key in row))
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(
        [keys, *([cell(row.get(key)) for key in keys] for row in rows)] if rows else []
    )


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.2f}" if isinstance(value, float) else one_line(value)
