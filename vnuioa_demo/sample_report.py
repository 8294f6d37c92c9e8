"""The page that `vnuioa trial report` would write for a simulated fleet."""

import dataclasses
import random
import time
from pathlib import Path

from vnuioa_agent.trial import analysis, design
from vnuioa_agent.trial.fleet_trial import TREATMENT
from vnuioa_agent.trial.page import render_page
from vnuioa_demo import trial_fleet

_HOSTS, _EFFECT = 60, -0.05
_NOTICE = (
    f"SIMULATED. The fleet is invented, and a change of {_EFFECT:+.0%} was planted in it, at no "
    "cost. Only the analysis is real. This says nothing about what vNUIOA gains."
)


def write_sample_report(path: Path) -> None:
    """Run the real analysis on generated sums, and write its page."""
    draw, now = random.Random(0), time.time()
    fleet = trial_fleet.Fleet(_HOSTS, trial_fleet.generated_workload, draw)
    before = fleet.periods(0, trial_fleet.BASELINE_DAYS)
    arms = design.draw_arms(before, draw)
    plain, changed = (
        fleet.periods(trial_fleet.BASELINE_DAYS, trial_fleet.DAYS, e) for e in (0, _EFFECT)
    )
    hosts = {h: (before[h], (changed if arm == TREATMENT else plain)[h]) for h, arm in arms.items()}
    for host in (host for host in arms if arms[host] == TREATMENT):
        hosts[host] = (
            before[host],
            dataclasses.replace(changed[host], enforcing_ms=changed[host].ms),
        )
    trial = trial_fleet.trial_of(arms, start=now - trial_fleet.TRIAL_DAYS * trial_fleet.DAY_S - 1)
    page = render_page(analysis.analyse(trial, hosts, now, fleet.names), _NOTICE)
    path.write_text(page, encoding="utf-8")
