"""The idle-latency matrix in the output of Intel's Memory Latency Checker."""

import itertools
import re
from pathlib import Path

import charset_normalizer

from vnuioa_agent.model.errors import BadInput, one_line
from vnuioa_agent.model.topology import Latency

MAX_BYTES = 1 << 20

_HEADER = re.compile(r"(?:numa node|socket)((?: [0-9]{1,5})+)", re.IGNORECASE)
_ROW = re.compile(r"[0-9]{1,5}( .*)?")
_NANOSECONDS = re.compile(r"[0-9]{1,4}(\.[0-9]+)?")


def read_latency(path: Path) -> Latency:
    """Return nanoseconds from each row's node to each column's, or raise BadInput."""
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise BadInput(f"larger than the limit of {MAX_BYTES >> 20} MiB")
    return parse_latency(str(charset_normalizer.from_bytes(data).best()))


def parse_latency(text: str) -> Latency:
    """Find the matrix in text, which may hold a shell prompt and MLC's other tables too."""
    lines = ((number, " ".join(line.split())) for number, line in enumerate(text.splitlines(), 1))
    lines = (line for line in lines if line[1])
    # The bandwidth table has the same shape, so only the title above a table tells what it holds.
    title = ""
    for _, line in lines:
        if line.lower().startswith("measuring"):
            title = line.lower()
        elif (header := _HEADER.fullmatch(line)) and (not title or "idle latenc" in title):
            break
    else:
        raise BadInput("no table of idle latencies; save the output of 'mlc --latency_matrix'")

    columns = [int(column) for column in header[1].split()]
    latency: dict[int, dict[int, float]] = {}
    for number, line in itertools.takewhile(lambda line: _ROW.fullmatch(line[1]), lines):
        node, *cells = line.split()
        if len(cells) != len(columns):
            raise BadInput(f"line {number} has {len(cells)} latencies for {len(columns)} nodes")
        if int(node) in latency:
            raise BadInput(f"line {number} repeats node {node}")
        latency[int(node)] = {
            column: _nanoseconds(cell, number)
            for column, cell in zip(columns, cells, strict=True)
            if cell != "-"  # MLC's mark for a node with no memory.
        }
    if not any(latency.values()):
        raise BadInput("its table of idle latencies has no rows")
    return latency


def _nanoseconds(cell: str, line: int) -> float:
    if not _NANOSECONDS.fullmatch(cell) or not float(cell):
        raise BadInput(f"line {line}: {one_line(cell, 20)!r} is not a latency in ns, such as 87.6")
    return float(cell)
