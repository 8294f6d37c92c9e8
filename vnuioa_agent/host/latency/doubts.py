"""Reasons not to believe a matrix that the probe measured."""

from collections.abc import Iterator

from vnuioa_agent.model.topology import Latency

# Less is a load from a cache, and more is slower than any memory that a guest would run from.
_LEAST_NS, _MOST_NS = 20, 2000
# How far apart two figures may be that the hardware makes alike.
_MAX_ALIKE_RATIO = 1.5
# How far apart two measurements of one pair of nodes may be.
_MAX_REPEAT_RATIO = 1.1


def implausible(latency: Latency) -> str | None:
    """Return why no hardware would give this matrix, if none would."""
    return next(_impossibilities(latency), None)


def noisy(first: Latency, second: Latency) -> str | None:
    """Return where two passes over the same nodes disagree, if they do."""
    for i, row in first.items():
        for j, ns in row.items():
            if _ratio(ns, again := second[i][j]) > _MAX_REPEAT_RATIO:
                return f"node {i} to node {j} took {ns:g} ns, and then {again:g} ns"
    return None


def _impossibilities(latency: Latency) -> Iterator[str]:
    pairs = {(i, j): ns for i, row in latency.items() for j, ns in row.items()}
    for (i, j), ns in pairs.items():
        if not _LEAST_NS <= ns <= _MOST_NS:
            yield f"node {i} to node {j} took {ns:g} ns, as no memory does"
    local = {i: ns for (i, j), ns in pairs.items() if i == j}
    for (i, j), ns in pairs.items():
        if i != j and ns <= local.get(i, 0):
            yield f"node {i} to node {j} took {ns:g} ns, no slower than its own {local[i]:g} ns"
        if _ratio(ns, back := pairs.get((j, i), ns)) > _MAX_ALIKE_RATIO:
            yield f"node {i} to node {j} took {ns:g} ns, but the way back {back:g} ns"
    if local and _ratio(*local.values()) > _MAX_ALIKE_RATIO:
        least, most = min(local.values()), max(local.values())
        yield f"the nodes' own memory took from {least:g} to {most:g} ns"


def _ratio(*figures: float) -> float:
    return max(figures) / min(figures)
