"""The changes that one deciding step has made so far."""

import dataclasses
from collections.abc import Mapping

from vnuioa_agent.decide.account import Account
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.plan import Action, Decision, project
from vnuioa_agent.model.record import Record
from vnuioa_agent.model.snapshot import Instance, Kind

_FIXED = {
    Kind.NOVA_NUMA: "Nova pinned it",
    Kind.PASSTHROUGH: "its memory cannot move while it runs",
    Kind.FOREIGN: "it is not Nova's, or it is opted out",
}


@dataclasses.dataclass(frozen=True)
class Change:
    """A guest's next record. A lease is taken or dropped by being in only one of the two."""

    before: Record
    after: Record
    trigger: Trigger
    decision: Decision | None = None


class Draft:
    """`account` counts the changes. `held` has the guests that may not be moved or leased."""

    def __init__(self, account: Account, held: Mapping[str, str]) -> None:
        self.account, self.held = account, held
        self.changes: dict[str, Change] = {}
        self._changed = False

    def change(
        self, after: Record, trigger: Trigger | None = None, decision: Decision | None = None
    ) -> None:
        """Give a guest its next record. The account shows it only after `settle`."""
        current = self.account.records.get(after.uuid) or Record(after.uuid, after.name)
        earlier = self.changes.get(after.uuid) or Change(current, current, Trigger.LEASE)
        if after != earlier.after:
            trigger = trigger or earlier.trigger
            self.changes[after.uuid] = Change(earlier.before, after, trigger, decision)
            self._changed = True

    def settle(self) -> Account:
        """Bring the account up to date with the changes, and return it."""
        if self._changed:
            old, self._changed = self.account, False
            records = {**old.records, **{uuid: c.after for uuid, c in self.changes.items()}}
            self.account = old.with_records(records)
        return self.account


def why_pages_stay(account: Account, instance: Instance) -> str | None:
    """Return why none of a guest's memory may be copied, if so."""
    if instance.kind is not Kind.FLOATING:
        return _FIXED[instance.kind]
    beside_realtime = account.options.settings.move_pages_beside_realtime
    if not beside_realtime and any(other.realtime for other in account.instances.values()):
        return "no pages move on a host with realtime guests"
    return None


def decision_for(
    account: Account, instance: Instance, reason: str, cpus: Nodes = (), memory: Nodes = ()
) -> Decision:
    """Describe a move to these nodes or, given none for its vCPUs, a release."""
    snapshot, settings = account.sampled, account.options.settings
    io_intensive = instance.uuid in account.tracker.io_intensive
    weight = settings.nic_weight(io_intensive)
    after = project(
        snapshot, instance, weight, Action.MOVE if cpus else Action.RELEASE, cpus, memory
    )
    before = project(snapshot, instance, weight).locality
    return Decision(instance, io_intensive, before, after, reason)
