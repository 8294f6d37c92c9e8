"""One search of a board: relieve the overloaded nodes, and then find the most worth."""

import operator
from collections.abc import Collection, Mapping, Set

from vnuioa_agent.model.affinity import ByNode
from vnuioa_agent.model.room import EPSILON
from vnuioa_agent.policies.affinity import bidding, chains
from vnuioa_agent.policies.affinity.board import Board, Option, fits
from vnuioa_agent.policies.affinity.effort import Effort
from vnuioa_agent.policies.affinity.menus import Menus

# A difference in worth below this only breaks a tie.
TIE = 1e-4
# Where no guest can gain by moving alone, moving several must add this much to their mean score.
# Below it, each search of a settled host would find some new crumb.
LEAST_HOST_GAIN = 0.0003
MAX_NODES_BID_FOR = 4


def search(menus: Menus, closed: Collection[int], effort: Effort) -> Board:
    """Return a board in the best state that the effort finds, with no move to a `closed` node."""
    board = _relieved(menus, closed, effort)
    chains.fill(board)
    plain, plain_worth = list(board.taken), board.worth()

    bidding.bid(board, effort)
    chains.fill(board)
    chains.improve(board, effort.chains)
    chains.fill(board)
    calm = not any(option.cpu_nodes for option in plain)
    if calm and board.worth() - plain_worth < LEAST_HOST_GAIN * menus.demand:
        board.restore(plain)
    _spread(board)
    return board


def _relieved(menus: Menus, closed: Collection[int], effort: Effort) -> Board:
    """Rule 1: return a board with each overloaded node as near its limit as moves can bring it.

    What is left over becomes part of the node's limit, so that nothing on the board is overdrawn.
    """
    board = menus.board(closed, parting=())
    excess = {n: -board.spare[menus.cpus_of[n]] for n in menus.overloaded}
    for node in excess:
        board.spare[menus.cpus_of[node]] = 0.0
    excess = _lower_limits(board, menus.cpus_of, excess, effort)
    if excess:
        # Rule 4: only now may a guest be parted from its memory, and only if that relieves more.
        whole, board.menus = board.menus, menus.board(closed, parting=excess).menus
        if board.menus != whole:
            _lower_limits(board, menus.cpus_of, excess, effort)
        if not any(option.parted for option in board.taken):
            board.menus = whole
    return board


def _lower_limits(
    board: Board, cpus_of: Mapping[int, int], excess: ByNode, effort: Effort
) -> dict[int, float]:
    """Lower each node's limit by its excess CPUs, or by less. Return the excess that is left."""
    left = {
        n: cpus - chains.relieve(board, cpus_of[n], cpus, effort.chains // len(excess))
        for n, cpus in excess.items()
    }
    left = {n: cpus for n, cpus in left.items() if cpus > EPSILON}
    # Where chains fall short, ask for the rest at once, and see if bidding finds any way to fit.
    for node in sorted(left, key=left.__getitem__)[:MAX_NODES_BID_FOR]:
        board.spare[cpus_of[node]] -= left[node]
        hopeful = _could_fit(board, {cpus_of[node]}) and _could_fit(board, set(cpus_of.values()))
        if hopeful and bidding.bid(board, effort):
            del left[node]
        else:
            board.spare[cpus_of[node]] += left[node]
    return left


def _could_fit(board: Board, resources: Set[int]) -> bool:
    """Return whether resources would fit in sum if each user took as little of them as it can."""

    def use(option: Option) -> float:
        return sum(amount for resource, amount in option.uses if resource in resources)

    users = sorted(set[int]().union(*(board.users[resource] for resource in resources)))
    freed = sum(use(board.taken[guest]) - min(map(use, board.menus[guest])) for guest in users)
    return sum(board.spare[resource] for resource in resources) + freed >= -EPSILON * len(resources)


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
