"""One search of a board: relieve the overloaded nodes, and then find the most worth."""

import dataclasses
import operator
from collections.abc import Collection, Mapping

from vnuioa_agent.model.affinity import ByNode
from vnuioa_agent.model.room import EPSILON
from vnuioa_agent.policies.affinity import bidding, chains
from vnuioa_agent.policies.affinity.board import Board, fits
from vnuioa_agent.policies.affinity.menus import Menus


@dataclasses.dataclass(frozen=True)
class Effort:
    """Bounds on each stage, in options looked at. Stopping at one still leaves a valid plan.

    Moving guests for each other must add `least_gain` to the mean score of those that may move.
    """

    bidding: int
    sweeps: int
    chains: int
    least_gain: float


LASTING = Effort(bidding=80_000, sweeps=300, chains=40_000, least_gain=0.0003)
# The agent plans again and again within its CPU budget, and charges for each move instead.
LIVE = Effort(bidding=10_000, sweeps=100, chains=5_000, least_gain=0.0)

# A difference in worth below this only breaks a tie.
TIE = 1e-4


def search(menus: Menus, closed: Collection[int], effort: Effort) -> Board:
    """Return a board in the best state that the effort finds, with no move to a `closed` node."""
    board = menus.board(closed, parting=())
    excess = {n: -board.spare[menus.cpus_of[n]] for n in menus.overloaded}
    for node in excess:
        board.spare[menus.cpus_of[node]] = 0.0
    excess = _relieve(board, menus.cpus_of, excess, effort)
    if excess:
        # Rule 4: only now may a guest be parted from its memory, and only if that relieves more.
        whole, board.menus = board.menus, menus.board(closed, parting=excess).menus
        if board.menus != whole:
            _relieve(board, menus.cpus_of, excess, effort)
        if not any(option.parted for option in board.taken):
            board.menus = whole
    chains.fill(board)
    plain, plain_worth = list(board.taken), board.worth()

    bidding.bid(board, effort.bidding, effort.sweeps)
    chains.fill(board)
    chains.improve(board, effort.chains)
    chains.fill(board)
    unchanged = all(now is stay for now, stay in zip(plain, board.stays, strict=True))
    if unchanged and board.worth() - plain_worth < effort.least_gain * menus.demand:
        board.restore(plain)
    _spread(board)
    return board


def _relieve(
    board: Board, cpus_of: Mapping[int, int], excess: ByNode, effort: Effort
) -> dict[int, float]:
    """Rule 1: lower the limit of each overloaded node by its excess CPUs, as far as moves allow.

    Return the excess that is left.
    """
    left = {
        n: cpus - chains.relieve(board, cpus_of[n], cpus, effort.chains // len(excess))
        for n, cpus in excess.items()
    }
    for node, cpus in left.items():
        if cpus > EPSILON:
            board.spare[cpus_of[node]] -= cpus
            if bidding.bid(board, effort.bidding // len(excess), effort.sweeps):
                left[node] = 0.0
            else:
                board.spare[cpus_of[node]] += cpus
    return {n: cpus for n, cpus in left.items() if cpus > EPSILON}


def _spread(board: Board) -> None:
    """Send each guest that moves anyway where it scores best, and between equals to most room."""
    for guest, menu in enumerate(board.menus):
        now = board.taken[guest]
        if not now.cpu_nodes:
            continue
        spare = board.spare_without(guest)
        ranked = [
            ((round(o.gain, 9), round(o.worth, 12), round(spare[o.uses[0][0]], 6)), o)
            for o in menu
            if o.cpu_nodes and o.gain > now.gain - EPSILON and o.worth > now.worth - TIE
            if fits(o.uses, spare)
        ]
        board.take(guest, max(ranked, key=operator.itemgetter(0), default=(0, now))[1])
