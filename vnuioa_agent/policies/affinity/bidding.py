"""The wide search: let guests overdraw resources for a fine, and raise the fines until none does.

A rising fine drives out first the guests that lose least by leaving, and they may crowd another
node in turn. So swaps, chains and one large guest in place of several small ones all come about
without being looked for. Each time that everything fits, the fines are cut, and it starts again.
"""

import math
import operator

from vnuioa_agent.policies.affinity.board import NOISE, Board
from vnuioa_agent.policies.affinity.effort import Effort

# Fines are in worth for each CPU overdrawn, so at 1 no gain in score can pay one.
FIRST_FINE, MIN_FINE, MAX_FINE = 0.03, 0.01, 1e6
# The factors by which fines rise and are cut. They are taken in turn, and their counts share no
# divisor, so that the search does not go round in a circle.
RISES = (1.6, 1.25, 2.0, 1.4, 1.15)
CUTS = (0.3, 0.6, 0.1, 0.45, 0.02, 0.7, 0.2)
# After this many sweeps with something overdrawn the guests are jammed, and the fines are cut too.
MAX_SWEEPS_OVERDRAWN = 40


def bid(board: Board, effort: Effort) -> bool:
    """Leave the board in the best state found that overdraws nothing, and return whether any was.

    If none was, the board is as it began.
    """
    best, most = list(board.taken), -math.inf if board.overdrawn() else board.worth()
    ideal = sum(menu[0].worth for menu in board.menus)
    auction, end, improved_at = _Auction(board), board.work + effort.bidding, board.work
    for _ in range(effort.sweeps):
        if board.work > end or most >= ideal - NOISE:
            break
        if not auction.sweep():
            continue
        if board.worth() > most + NOISE:
            best, most, improved_at = list(board.taken), board.worth(), board.work
        elif board.work > improved_at + effort.patience:
            break
    board.restore(best)
    return most > -math.inf


class _Auction:
    """The fine on each resource, and the order in which guests choose."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._fines = [FIRST_FINE] * len(board.spare)
        self._order = list(range(len(board.menus)))
        self._cuts = self._sweeps_overdrawn = 0

    def sweep(self) -> bool:
        """Let each guest choose anew, and adjust the fines. Return whether everything fits."""
        board = self._board
        per_unit = list(map(operator.mul, self._fines, board.cpus_per_unit))
        for guest in self._order:
            option = board.best_option(guest, per_unit)
            if option is not board.taken[guest]:
                board.take(guest, option)

        overdrawn = board.overdrawn()
        for resource in overdrawn:
            # The first time, all rise alike, so that guests leave in the order of what they lose.
            rise = RISES[(self._cuts + resource) % len(RISES) if self._cuts else 0]
            self._fines[resource] = min(self._fines[resource] * rise, MAX_FINE)
        self._sweeps_overdrawn += 1
        if not overdrawn or self._sweeps_overdrawn >= MAX_SWEEPS_OVERDRAWN:
            self._start_again()
        return not overdrawn

    def _start_again(self) -> None:
        self._cuts, self._sweeps_overdrawn = self._cuts + 1, 0
        self._fines = [
            max(min(fine, 1.0) * CUTS[(self._cuts + resource) % len(CUTS)], MIN_FINE)
            for resource, fine in enumerate(self._fines)
        ]
        # A riffle shuffle, so that other guests get to choose first.
        self._order = self._order[1::2] + self._order[::2][::-1]
