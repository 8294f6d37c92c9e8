"""The close search: give one guest a better option, and move others until everything fits again."""

from vnuioa_agent.model.room import EPSILON
from vnuioa_agent.policies.affinity.board import NOISE, Board, Option, fine, fits, use_of

# How many ways to go on are tried at each step of a chain. Short chains are cheap, and go first.
SHAPES = ((1, 1), (3, 2, 1, 1, 1, 1))
# Each pass over the guests leaves room for the next, but seldom for more than two.
MAX_FILLS = 10
# For choosing the next step: what a CPU that is still overdrawn is expected to cost.
EXPECTED_COST = 0.5
# What a CPU taken off an overloaded node is worth. No guest loses this much score by leaving.
RELIEF_WORTH = 4.0


def fill(board: Board) -> None:
    """Give guests the better options that there is room for, until there are none."""
    for _ in range(MAX_FILLS):
        before = list(board.taken)
        for guest in _by_hope(board):
            spare = board.spare_without(guest)
            if option := next((o for o in _better(board, guest) if fits(o.uses, spare)), None):
                board.take(guest, option)
        if board.taken == before:
            return


def improve(board: Board, max_work: int) -> None:
    """Make the chains of moves that add worth, until none is found or the work is spent."""
    end = board.work + max_work
    for shape in SHAPES:
        again = True
        while again:
            again = False
            for guest in _by_hope(board):
                for option in _better(board, guest):
                    if board.work > end:
                        return
                    if _Chain(board, shape).start(guest, option):
                        again = True
                        break


def relieve(board: Board, resource: int, excess: float, max_work: int) -> float:
    """Lower a resource's limit by up to `excess`, moving guests to suit. Return how far it fell."""
    # An earlier chain may have left room here.
    unused = min(board.spare[resource], excess)
    board.spare[resource] -= unused
    end, left = board.work + max_work, excess - unused
    for shape in ((), *SHAPES):
        again = True
        while again and left > EPSILON:
            again = False
            for shed, guest, option in _exits(board, resource, left):
                if left <= EPSILON or (shape and board.work > end):
                    break
                if use_of(board.taken[guest], resource) - use_of(option, resource) < shed:
                    continue
                # A swap may take back half of the room that this guest leaves.
                wanted = min(shed / 2, left)
                board.spare[resource] -= wanted
                if _Chain(board, shape).start(guest, option, RELIEF_WORTH * shed / 2):
                    extra = min(board.spare[resource], left - wanted)
                    board.spare[resource] -= extra
                    left -= wanted + extra
                    again = bool(shape)
                else:
                    board.spare[resource] += wanted
    return excess - left


def _exits(board: Board, resource: int, excess: float) -> list[tuple[float, int, Option]]:
    """Return the ways to use less of a resource, those that cost least for what they shed first."""
    exits = []
    for guest in sorted(board.users[resource]):
        now = board.taken[guest]
        used = use_of(now, resource)
        board.work += len(board.menus[guest])
        for option in board.menus[guest]:
            if (shed := used - use_of(option, resource)) > EPSILON:
                cost = (now.worth - option.worth) / min(shed, excess)
                exits.append((cost, (shed, guest, option)))
    return [way for _, way in sorted(exits, key=lambda pair: pair[0])]


def _better(board: Board, guest: int) -> list[Option]:
    least = board.taken[guest].worth + NOISE
    better = [option for option in board.menus[guest] if option.worth > least]
    board.work += len(better)
    return better


def _by_hope(board: Board) -> list[int]:
    """Return the guests that could do better, those with the most to add first."""
    hopes = [menu[0].worth - now.worth for menu, now in zip(board.menus, board.taken, strict=True)]
    return sorted((g for g, hope in enumerate(hopes) if hope > NOISE), key=lambda g: -hopes[g])


class _Chain:
    """A depth-first search in which each move is off a resource that the earlier ones overdrew."""

    def __init__(self, board: Board, shape: tuple[int, ...]) -> None:
        self._board, self._shape = board, shape
        self._moved: list[int] = []

    def start(self, guest: int, option: Option, credit: float = 0.0) -> bool:
        """Make a move and those that it needs, if with `credit` they add worth. Else do nothing."""
        board = self._board
        before = board.taken[guest]
        credit += option.worth - before.worth
        if credit <= NOISE:
            return False
        board.take(guest, option)
        self._moved.append(guest)
        overdrawn = board.overdrawn()
        if not overdrawn or any(
            self.start(*step, credit) for step in self._next(overdrawn, credit)
        ):
            return True
        self._moved.pop()
        board.take(guest, before)
        return False

    def _next(self, overdrawn: list[int], credit: float) -> list[tuple[int, Option]]:
        """Return the most promising moves off the resource that is overdrawn most."""
        board, depth = self._board, len(self._moved)
        if depth > len(self._shape):
            return []
        resource = min(overdrawn, key=lambda r: board.spare[r] * board.cpus_per_unit[r])
        fines = [EXPECTED_COST * scale for scale in board.cpus_per_unit]
        steps = []
        for guest in sorted(board.users[resource].difference(self._moved)):
            now, spare = board.taken[guest], board.spare_without(guest)
            used, least = use_of(now, resource), now.worth - credit + NOISE
            best, most = None, -float("inf")
            for option in board.menus[guest]:
                if option.worth <= least or option.worth <= most:
                    break
                board.work += 1
                net = option.worth - fine(option.uses, spare, fines)
                if net > most and use_of(option, resource) < used - EPSILON:
                    best, most = option, net
            if best:
                steps.append((most - now.worth + fine(now.uses, spare, fines), guest, best))
        steps.sort(key=lambda step: -step[0])
        return [(guest, option) for _, guest, option in steps[: self._shape[depth - 1]]]
