"""Running a survey's cases in rounds, until their figures are stable."""

import dataclasses
import random
import time
from collections.abc import Callable, Sequence

from vnuioa_agent.model.errors import Error, one_line
from vnuioa_agent.survey.results import Results, is_figure, number_text
from vnuioa_agent.survey.verdict import mean_and_error

# A case is stable once each place's mean has a standard error under this share of it.
STABLE_WITHIN = 0.015


class Unsupported(Error):
    """One case cannot run here, though others may."""


@dataclasses.dataclass(frozen=True)
class Experiment:
    """`measure` takes a case and a place. `seconds` is about how long that takes."""

    cases: Sequence[str]
    places: Sequence[str]
    measure: Callable[[str, str], float]
    seconds: float


def run(
    experiment: Experiment,
    results: Results,
    rounds: tuple[int, int],
    on_figure: Callable[[str], None],
) -> None:
    """Fill in the results, with each round's places in a new order. Tell of each figure."""
    cases, places, (least, most) = list(experiment.cases), experiment.places, rounds
    began, taken = time.monotonic(), 0
    for number in range(1, most + 1):
        for index, case in enumerate(cases):
            for left, place in enumerate(random.sample(places, len(places)), -len(places) + 1):
                try:
                    figure = experiment.measure(case, place)
                except Unsupported as error:
                    results.skipped[case] = one_line(error)
                    on_figure(f"{case}: skipped, as {error}")
                    break
                if not is_figure(figure):
                    raise Error(f"{case}, {place} gave {figure:g}, and must give more than 0")
                results.figures.setdefault(case, {}).setdefault(place, []).append(figure)
                taken += 1
                to_come = len(places) * (
                    max(0, least - number) * len(cases) + len(cases) - index - 1
                )
                left_s = (to_come - left) * (time.monotonic() - began) / taken
                on_figure(
                    f"round {number}, {case}, {place}: {number_text(figure)} {results.unit}; "
                    f"at least {duration(left_s)} left"
                )
        cases = [case for case in cases if case not in results.skipped]
        if number >= least:
            cases = [case for case in cases if not is_stable(results, case)]
    results.finished = True


def is_stable(results: Results, case: str) -> bool:
    """Return whether more rounds would hardly change a case's means."""
    series = results.figures[case].values()
    means = map(mean_and_error, series)
    return min(map(len, series)) > 1 and all(error <= STABLE_WITHIN * mean for mean, error in means)


def duration(seconds: float) -> str:
    """Return a rough time."""
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
