"""The treatment's effect, by one regression for both designs.

Guests on a host affect each other, so the unit is a host's pair of periods. Each unit's mean change
is regressed on its dose, with standard errors (HC3) that hold whatever the units' variances are.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy
import numpy.typing
from scipy import stats
from statsmodels.regression.linear_model import WLS

from vnuioa_agent.trial.figures import Figures
from vnuioa_agent.trial.fleet_trial import LEAST_UNITS
from vnuioa_agent.trial.outcomes import CHANGE, LEVEL, Outcome

_Array: TypeAlias = numpy.typing.NDArray[numpy.float64]

# A guest's own work can change far more than any treatment changes it. So, beyond the effect, a
# change counts as at most a doubling or a halving, and in a switchback as at most its usual one.
_LARGEST_CHANGE = math.log(2)
# Guests gain unequally, so none is taken to be steadier than this.
_LEAST_NOISE = 0.1
# With fewer hosts, their earlier level costs more precision than it gives.
_HOSTS_FOR_LEVEL = 20
# Guests on a host are alike, so however many there are, they are worth at most this many.
_MOST_WORTH = 10
# An estimate stands once its last step was this share of the narrowest limit.
_SMALL_STEP, _MOST_PASSES = 1 / 7, 10


class Estimate(NamedTuple):
    """The treatment's effect, on the scale of the changes."""

    effect: float
    standard_error: float
    degrees_of_freedom: float

    def interval(self, confidence: float) -> tuple[float, float]:
        """Return the two-sided interval."""
        half = self.quantile((1 + confidence) / 2) * self.standard_error
        return self.effect - half, self.effect + half

    def quantile(self, share: float) -> float:
        """Return a quantile of Student's distribution."""
        return float(stats.t.ppf(share, self.degrees_of_freedom))


class Sample(NamedTuple):
    """One outcome's changes. Only `change` and `dose` depend on the coins.

    `unit`, `change`, `limit` and `share`, which is of its unit's weight, are for each guest in each
    unit. The others are for each of the `units`, which are a host and a pair.
    """

    unit: numpy.typing.NDArray[numpy.intp]
    change: _Array
    limit: _Array
    share: _Array
    units: list[tuple[str, int]]
    dose: _Array
    weight: _Array
    level: _Array | None
    guests: int

    def means(self, values: _Array) -> _Array:
        """Return each unit's mean of its guests' values."""
        return numpy.bincount(self.unit, self.share * values, len(self.dose)).astype(float)

    def unit_changes(self, effect: float) -> _Array:
        """Return each unit's change, with each guest's held to its limit around an effect."""
        rest = self.change - effect * self.dose[self.unit]
        return self.means(rest.clip(-self.limit, self.limit)) + effect * self.dose


def sample_of(figures: Figures, outcome: Outcome, io_only: bool, part: str = CHANGE) -> Sample:
    """Weigh the guests that have an outcome.

    Between hosts, a guest's weight is the square root of its earlier CPU use, so that a few large
    ones count for more but do not decide alone. In a switchback, steadier guests count for more.
    """
    columns = {f"{outcome.name} {name}": name for name in (LEVEL, CHANGE, part)}
    table = figures.changes.rename(columns=columns).dropna(subset=list(columns.values()))
    table = table[table["io"]] if io_only else table
    weight = table["present"].to_numpy()
    limit = numpy.full(len(table), _LARGEST_CHANGE if outcome.relative else math.inf)
    if not figures.switchback:
        weight = weight * table["cpus"].to_numpy() ** 0.5
    elif outcome.relative:
        # The mean of a pair has both arms, so its steps show the noise and nothing of the coins.
        guests = [table["host"], table["uuid"]]
        steps = (table[LEVEL] + table[CHANGE] / 2).groupby(guests, observed=True).diff().abs()
        noise = steps.groupby(guests, observed=True).transform("median").fillna(_LARGEST_CHANGE)
        limit = numpy.hypot(noise.to_numpy(), _LEAST_NOISE)
        weight = weight / limit
    by_unit = table.groupby(["host", "pair"], observed=True)
    unit, first = by_unit.ngroup().to_numpy(numpy.intp), by_unit["dose"].first()
    total = numpy.bincount(unit, weight)
    share = weight / total[unit]
    worth = 1 / numpy.bincount(unit, share**2)
    return Sample(
        unit=unit,
        change=table[part].to_numpy(),
        limit=limit,
        share=share,
        units=[(host, int(pair)) for host, pair in first.index],
        dose=first.to_numpy(),
        weight=(total if figures.switchback else worth) / (1 + worth / _MOST_WORTH),
        level=None
        if figures.switchback
        else numpy.bincount(unit, share * table[LEVEL]).astype(float),
        guests=table["uuid"].nunique(),
    )


def estimate(sample: Sample) -> Estimate | None:
    """Return Huber's estimate, or None if either dose has too few units.

    The limit on one guest's change must not cut a large effect short. So the effect that has been
    found is taken off, and what is left is estimated again.
    """
    if min(treated := int((sample.dose > 0).sum()), len(sample.dose) - treated) < LEAST_UNITS:
        return None
    columns = [sample.dose, numpy.ones(len(sample.dose))]
    level = sample.level
    if level is not None and len(level) >= _HOSTS_FOR_LEVEL and len(set(level.round(6))) > 2:
        columns.append(level)
    found = 0.0
    for _ in range(_MOST_PASSES):
        # A guest at its limit cannot show the effect, which would shrink the estimate.
        free = abs(sample.change - found * sample.dose[sample.unit]) < sample.limit
        within = float(numpy.average(sample.means(free.astype(float)), weights=sample.weight))
        rest = sample.unit_changes(found) - found * sample.dose
        fit = WLS(rest, numpy.column_stack(columns), sample.weight).fit(cov_type="HC3")
        step = float(fit.params[0]) / max(within, 1 / 2)
        found += step
        if within and abs(step) < _SMALL_STEP * sample.limit.min():
            return Estimate(found, float(fit.bse[0]) / within, float(fit.df_resid))
    return None
