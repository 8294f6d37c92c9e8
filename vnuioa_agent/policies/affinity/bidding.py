"""The wide search: let guests overdraw resources for a fine, and raise the fines until none does.

A rising fine drives out first the guests that lose least by leaving, and they may crowd another
node in turn. So swaps, chains and one large guest in place of several small ones all come about
without being looked for. Each time that everything fits, the fines are cut, and it starts again.
"""

from vnuioa_agent.policies.affinity.board import NOISE, Board, Option

# Fines are in worth for each CPU overdrawn, so at 1 no gain in score can pay one.
FIRST_FINE = 0.03
MAX_FINE = 1e6
# The factors by which fines rise and are cut. They are taken in turn, and the counts share no
# divisor, so that the search does not go round in a circle.
RISES = (1.6, 1.25, 2.0, 1.4, 1.15)
CUTS = (0.3, 0.6, 0.1, 0.45, 0.02, 0.7, 0.2)
# Fines that have risen for this many sweeps on end are cut too.
MAX_SWEEPS_OVERDRAWN = 40


def bid(board: Board, max_work: int, max_sweeps: int) -> bool:
    """Leave the board in the best state found that overdraws nothing, and return whether any was.

    If none was, the board is as it began.
    """
    best: list[Option] = list(board.taken)
    most = None if board.overdrawn() else board.worth()
    ideal = sum(menu[0].worth for menu in board.menus)
    fines = [FIRST_FINE * scale for scale in board.cpus_per_unit]
    order = list(range(len(board.menus)))
    end, cuts, last_cut = board.work + max_work, 0, 0

    for sweep in range(max_sweeps):
        if board.work > end or (most is not None and most >= ideal - NOISE):
            break
        _sweep(board, order, fines)
        overdrawn = board.overdrawn()
        for resource in overdrawn:
            highest = MAX_FINE * board.cpus_per_unit[resource]
            rise = RISES[(cuts + resource * bool(cuts)) % len(RISES)]
            fines[resource] = min(fines[resource] * rise, highest)
        if not overdrawn and (most is None or board.worth() > most + NOISE):
            best, most = list(board.taken), board.worth()
        if not overdrawn or sweep - last_cut >= MAX_SWEEPS_OVERDRAWN:
            cuts, last_cut = cuts + 1, sweep
            fines = [
                max(min(fine, scale) * CUTS[(cuts + resource) % len(CUTS)], 0.01 * scale)
                for resource, (fine, scale) in enumerate(
                    zip(fines, board.cpus_per_unit, strict=True)
                )
            ]
            order = order[1::2] + order[-1 - (len(order) + 1) % 2 :: -2]
    board.restore(best)
    return most is not None


def _sweep(board: Board, order: list[int], fines: list[float]) -> None:
    for guest in order:
        option = board.best_option(guest, fines)
        if option is not board.taken[guest]:
            board.take(guest, option)
