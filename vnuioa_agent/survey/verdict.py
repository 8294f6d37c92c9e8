"""Whether the places that a survey tried differ, or only seem to."""

import dataclasses
import math
import random
import statistics
from collections.abc import Iterator, Sequence

from vnuioa_agent.survey.results import Results

SIGNIFICANCE = 0.01
# A difference that is real but smaller than this is not worth a move.
WORTHWHILE = 0.02
_SHUFFLES = 2000


@dataclasses.dataclass(frozen=True)
class Verdict:
    """`difference` is how much better the best place is than the worst, over all cases."""

    outcome: str
    text: str
    best: str | None = None
    worst: str | None = None
    difference: float | None = None
    p_value: float | None = None


def judge(results: Results) -> Verdict:
    """Shuffle the places within each round. If they are all alike, that changes nothing.

    This assumes no distribution, and a drift over time falls on every place of a round alike.
    """
    places = list(dict.fromkeys(p for by_place in results.figures.values() for p in by_place))
    if len(places) == 1:
        return Verdict("one_place", "There is one NUMA node, so locality cannot matter here.")
    rounds = list(_rounds(results, places))
    if not rounds or (len(rounds) - 1) * math.lgamma(len(places) + 1) <= -math.log(SIGNIFICANCE):
        return Verdict("too_few", "There are too few rounds to tell a difference from noise.")
    totals = [math.fsum(column) for column in zip(*rounds, strict=True)]
    seen, draw, as_large = _spread(rounds), random.Random(0), 0
    for _ in range(_SHUFFLES):
        as_large += _spread([draw.sample(each, len(each)) for each in rounds]) >= seen - 1e-12
    p_value = (as_large + 1) / (_SHUFFLES + 1)
    best, worst = places[totals.index(max(totals))], places[totals.index(min(totals))]
    difference = math.exp((max(totals) - min(totals)) / len(rounds)) - 1
    chance = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
    found = f"{best} is {difference:.1%} better than {worst} ({chance})"
    if p_value > SIGNIFICANCE:
        outcome, text = "noise", f"No significant difference: {found}, which may be noise."
    elif difference < WORTHWHILE:
        outcome, text = "negligible", f"Locality hardly matters here: {found}."
    else:
        outcome, text = "matters", f"Locality matters here: {found}."
        if results.near and results.near != best:
            text += f" The best place is not {results.near}, so look for another cause too."
    return Verdict(outcome, text, best, worst, round(difference, 4), round(p_value, 4))


def _rounds(results: Results, places: Sequence[str]) -> Iterator[list[float]]:
    """Yield each whole round, as the logarithms of its figures less their mean."""
    sign = 1 if results.higher_is_better else -1
    for by_place in results.figures.values():
        for figures in zip(*(by_place.get(place, ()) for place in places), strict=False):
            logs = [sign * math.log(figure) for figure in figures]
            mean = statistics.fmean(logs)
            yield [log - mean for log in logs]


def _spread(rounds: Sequence[Sequence[float]]) -> float:
    return sum(sum(column) ** 2 for column in zip(*rounds, strict=True))


def mean_and_error(figures: Sequence[float]) -> tuple[float, float]:
    """Return the mean, and its standard error."""
    error = statistics.stdev(figures) / math.sqrt(len(figures)) if len(figures) > 1 else 0
    return statistics.fmean(figures), error
