"""Policies: pure functions from a snapshot, recent history and settings to a plan."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from vnuioa_agent.model.plan import History, Plan
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Snapshot
from vnuioa_agent.policies import affinity, paper

Policy: TypeAlias = Callable[[Snapshot, History, Settings], Plan]

POLICIES: Mapping[str, Policy] = {"affinity": affinity.plan, "paper": paper.plan}
