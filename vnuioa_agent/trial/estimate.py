"""The difference between the arms, with hosts as the units, since guests on one affect each other.

It is a weighted regression of each host's change on its arm and its earlier level, with standard
errors (HC3) that hold whatever the hosts' variances are.
"""

import importlib.util
from collections.abc import Mapping
from typing import NamedTuple

from vnuioa_agent.model.errors import Error
from vnuioa_agent.trial.fleet_trial import TREATMENT
from vnuioa_agent.trial.outcomes import HostChange

LEAST_HOSTS_IN_AN_ARM = 3
# With fewer hosts, their earlier level costs more precision than it gives.
_HOSTS_FOR_LEVEL = 20
# Guests on a host are alike, so however many there are, they are worth at most this many.
_MOST_WORTH = 10


class Estimate(NamedTuple):
    """The treatment's effect, on the scale of the hosts' changes."""

    effect: float
    standard_error: float
    degrees_of_freedom: float

    def interval(self, confidence: float) -> tuple[float, float]:
        """Return the two-sided interval."""
        half = self.quantile((1 + confidence) / 2) * self.standard_error
        return self.effect - half, self.effect + half

    def quantile(self, share: float) -> float:
        """Return a quantile of Student's distribution."""
        from scipy import stats

        return float(stats.t.ppf(share, self.degrees_of_freedom))


def need_statistics() -> None:
    """Raise an Error now, rather than after every host has been asked."""
    if not importlib.util.find_spec("statsmodels"):
        raise Error("this needs statsmodels; install vnuioa with its 'trial' extra")


def estimate(changes: Mapping[str, HostChange], arms: Mapping[str, str]) -> Estimate | None:
    """Return None if either arm has too few hosts."""
    from statsmodels.regression.linear_model import WLS

    hosts = list(changes.values())
    treated = [float(arms[host] == TREATMENT) for host in changes]
    if min(sum(treated), len(hosts) - sum(treated)) < LEAST_HOSTS_IN_AN_ARM:
        return None
    weights = [1 / (1 / host.effective_guests + 1 / _MOST_WORTH) for host in hosts]
    # A guest at the limit of its change cannot show the effect, which would shrink the estimate.
    within = sum(w * h.within_limits for w, h in zip(weights, hosts, strict=True)) / sum(weights)
    if not within:
        return None
    with_level = (
        len(hosts) >= _HOSTS_FOR_LEVEL and len({round(host.level, 6) for host in hosts}) > 2
    )
    columns = [[arm, 1, *[h.level] * with_level] for arm, h in zip(treated, hosts, strict=True)]
    fit = WLS([host.change for host in hosts], columns, weights).fit(cov_type="HC3")
    return Estimate(float(fit.params[0]) / within, float(fit.bse[0]) / within, float(fit.df_resid))
