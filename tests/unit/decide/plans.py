"""Plans written by hand, so that a test of what follows a plan does not depend on the search."""

import dataclasses

from tests.hosts import host
from vnuioa_agent.decide.draft import decision_for
from vnuioa_agent.model.plan import Plan, project

# A remote node is half as close, which keeps the scores round.
HALF_AS_CLOSE = [[10, 20], [20, 10]]


def two_nodes(*guests, **fields):
    return host(*guests, latency=HALF_AS_CLOSE, **fields)


def move(known, name="guest", to=(0,), memory=None, gain=0.5, **fields):
    """Return a move that is said to gain so much score. Memory follows, unless told otherwise."""
    memory = to if memory is None else memory
    decision = decision_for(known, known.instances[name], "the plan says so", to, memory)
    before = dataclasses.replace(decision.before, score=decision.outcome.locality.score - gain)
    return dataclasses.replace(decision, before=before, **fields)


def stay(known, name="guest"):
    decision = decision_for(known, known.instances[name], "well placed")
    weight = known.options.settings.nic_weight(decision.io_intensive)
    return dataclasses.replace(decision, outcome=project(known.sampled, decision.instance, weight))


def plan(*decisions, trade_limit=None):
    return Plan(decisions, {}, trade_limit)
