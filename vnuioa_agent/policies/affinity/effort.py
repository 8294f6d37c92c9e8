"""How hard to search. Bounds are counts of work, never times, so a host always gets one plan."""

import dataclasses

from vnuioa_agent.model.settings import Settings
from vnuioa_agent.policies.affinity import rules


@dataclasses.dataclass(frozen=True)
class Effort:
    """Bounds on each stage. Stopping at one still leaves a plan that keeps the rules."""

    # In options looked at: all of the bidding, the bidding since it last found better, the chains.
    bidding: int
    patience: int
    chains: int
    # Passes over the guests in bidding, which is what bounds it on a host with a handful.
    sweeps: int = 400
    # Searches made again, with more nodes closed, if a guest went to one that ends overloaded.
    retries: int = 3
    # Times that the plan's own result is planned.
    replans: int = 0


# Few guests are hard to pack, as each takes much of a node. Many fill the nodes like sand.
_FEW, _MANY = 100, 1000
_FOR_FEW = Effort(bidding=200_000, patience=100_000, chains=50_000, replans=7)
_FOR_MANY = Effort(bidding=60_000, patience=8_000, chains=12_000, replans=3)
_FOR_MORE = Effort(bidding=60_000, patience=8_000, chains=12_000, retries=0)
# The agent plans again and again, within its share of a core.
_LIVE = Effort(bidding=40_000, patience=3_000, chains=3_000, sweeps=100)


def effort_for(guests: int, settings: Settings) -> Effort:
    """Return the bounds for a host with so many guests."""
    if guests > _MANY:
        return _FOR_MORE
    if rules.is_live(settings):
        return _LIVE
    return _FOR_FEW if guests <= _FEW else _FOR_MANY
