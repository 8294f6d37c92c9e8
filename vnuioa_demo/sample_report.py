"""The page that `vnuioa trial report` would write for a simulated fleet."""

import random
import time
from pathlib import Path

from vnuioa_agent.trial import analysis, figures
from vnuioa_agent.trial.page import render_page
from vnuioa_demo import trial_fleet

_HOSTS, _EFFECT = 20, -0.05
_NOTICE = (
    f"SIMULATED. The fleet is invented, and is as noisy as real traces. A change of {_EFFECT:+.0%} "
    "was planted in it, at no cost. Only the analysis is real. This says nothing about what vNUIOA "
    "gains."
)


def write_sample_report(path: Path) -> None:
    """Run the real analysis on generated sums, and write its page."""
    draw, now = random.Random(0), time.time()
    fleet = trial_fleet.Fleet(_HOSTS, trial_fleet.generated_workload, draw)
    parts = trial_fleet.switchback_of(fleet.hosts, draw)
    found = figures.of_switchback(fleet.answers(parts, _EFFECT))
    trial = trial_fleet.ending_at(next(iter(parts.values())).trial, now // 3600 * 3600)
    path.write_text(render_page(analysis.analyse(trial, found, now), _NOTICE), encoding="utf-8")
