"""Amounts on each node."""

from vnuioa_agent.model.affinity import ByNode, shares


def at_most(amounts: ByNode, total: float) -> dict[int, float]:
    """Scale amounts down to a total, leaving out the nodes that then have none."""
    total = min(total, sum(amounts.values()))
    return {n: share * total for n, share in sorted(shares(amounts).items()) if total}
