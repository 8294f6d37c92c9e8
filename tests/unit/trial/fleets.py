"""Trials with known effects on a simulated fleet."""

import functools
import random

from vnuioa_agent.trial import analysis, design, figures
from vnuioa_demo import trial_fleet
from vnuioa_demo.trial_fleet import DAY_S, DAYS

BASELINE_S, END_S = 3 * DAY_S, DAYS * DAY_S


def calm_workload(draw):
    """Return a guest that is steady enough for a comparison of a few dozen hosts."""
    cpus, drift = min(8, 0.2 * draw.lognormvariate(0, 1.3)), draw.gauss(0, 0.03) / trial_fleet.STEPS
    steps = [
        trial_fleet.Step(1, cpus, 20_000 * cpus * draw.lognormvariate(n * drift, 0.3))
        for n in range(trial_fleet.STEPS)
    ]
    return trial_fleet.Workload(draw.random() < 0.3, steps)


@functools.cache
def fleet(hosts, workload=calm_workload):
    return trial_fleet.Fleet(hosts, workload, random.Random(hosts))


def switchback(effect, hosts=4, workload=calm_workload):
    """Return a trial, and its hosts' answers."""
    parts = trial_fleet.switchback_of(fleet(hosts, workload).hosts, random.Random(1))
    return next(iter(parts.values())).trial, fleet(hosts, workload).answers(parts, effect)


def comparison(effect):
    """Return a trial, and its hosts' answers."""
    before = {host: fleet(40).period(host, 0, BASELINE_S) for host in fleet(40).hosts}
    parts = trial_fleet.comparison_of(design.draw_arms(before, random.Random(1)), BASELINE_S)
    return next(iter(parts.values())).trial, fleet(40).answers(parts, effect)


def figures_in(trial, answers):
    if trial.schedule:
        return figures.of_switchback(answers)
    return figures.between_hosts(figures.periods_in(answers), trial.arms, answers)


def report(trial, answers, now=END_S):
    return analysis.analyse(trial, figures_in(trial, answers), now)
