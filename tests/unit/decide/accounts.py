"""Accounts for tests of the deciding step, which needs no host: only snapshots and records."""

import dataclasses

from vnuioa_agent.decide.account import Account
from vnuioa_agent.decide.options import Options
from vnuioa_agent.decide.tracker import Reading, Tracker
from vnuioa_agent.model.record import Record
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.policies import POLICIES

NOW = 1_000_000.0
OPTIONS = Options(
    settings=Settings(payback_s=600),
    policy=POLICIES["affinity"],
    interval_s=10,
    samples=3,
    cooldown_s=300,
    copy_mib_per_s=256,
    calls_per_s=200,
    rollback_window_s=120,
    harmful_wait=0.05,
    starved_wait=0.1,
    demand_per_vcpu=0.25,
)


def record(name="guest", **fields):
    return Record(name, name, **fields)


def tracker(*snapshots, options=OPTIONS, bursts=None):
    """Return a tracker whose samples end now. A single snapshot has lasted for three samples."""
    snapshots = snapshots * 3 if len(snapshots) == 1 else snapshots
    seen = Tracker(Reading(NOW - 10 * len(snapshots), snapshots[0]))
    for snapshot in snapshots:
        seen = seen.add(Reading(seen.latest.time + 10, snapshot), options, bursts or {})
    return seen


def account(
    *snapshots,
    records=(),
    now=NOW,
    promised_mib=None,
    running=None,
    repaid_at=None,
    bursts=None,
    **options,
):
    by_uuid = {each.uuid: each for each in records}
    chosen = dataclasses.replace(OPTIONS, **options)
    seen = tracker(*snapshots, options=chosen, bursts=bursts)
    return Account(seen, by_uuid, chosen, now, promised_mib, running, repaid_at)
