"""Second-by-second demand that has a trace's five-minute means.

Half of a guest's use is steady, and half comes in bursts up to the trace's peak. Every minute, 10%
to 40% of the guests burst together.
"""

import math
import random
from collections.abc import Iterable, Iterator

from benchmarks.replayer.trace import STEP_S, Usage

# Peak over mean within a step is log-normal, with the median (1.9) and the 95th percentile (5.5)
# of Microsoft's AzurePublicDataset V1 (Cortez et al., SOSP 2017, CC BY 4.0).
_MEDIAN_PEAK = 1.9
_PEAK_SPREAD = math.log(5.5 / _MEDIAN_PEAK) / 1.645
# The share of its mean that a guest uses between bursts.
_STEADY = 0.5
# Each divides a step.
_PERIODS_S = (20, 30, 60, 100, 300)


def demands(
    steps: Iterable[Usage], vcpus: int, on_the_minute: bool, draw: random.Random
) -> Iterator[float]:
    """Yield the CPUs that a guest wants in each second. It bursts once in each of its periods.

    A guest that bursts on the minute takes all its vCPUs, unless the trace gives its peak.
    """
    period_s = 60 if on_the_minute else draw.choice(_PERIODS_S)
    for usage in steps:
        mean, peak = min(usage.cpus, vcpus), usage.peak_cpus
        if math.isnan(peak):
            ratio = _MEDIAN_PEAK * draw.lognormvariate(0, _PEAK_SPREAD)
            peak = vcpus if on_the_minute else mean * ratio
        low = _STEADY * mean
        height = min(vcpus, max(mean, peak)) - low
        burst_s = period_s * (mean - low) / height if height else 0
        for _ in range(STEP_S // period_s):
            start = 0 if on_the_minute else draw.randrange(period_s)
            for second in range(period_s):
                yield low + height * min(1, max(0, burst_s - (second - start) % period_s))
