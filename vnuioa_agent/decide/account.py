"""The one account of each node: measured use, plus the claims that no sample shows yet.

A movable guest's load is charged to its home, and not to where its threads last ran. A move thus
changes the account as soon as it is on record, and a guest that has ended leaves nothing behind.
"""

import dataclasses
import functools
from collections.abc import Collection, Mapping

from vnuioa_agent.decide.options import Options
from vnuioa_agent.decide.tracker import Tracker, Usage
from vnuioa_agent.model.affinity import ByNode, closeness, shares
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.record import HomeClaim, Record, State
from vnuioa_agent.model.snapshot import Instance, NodeState, Snapshot

# With less demand than this, a guest is idle, and holds no lease.
IDLE_CPUS = 0.02
# How long the samples may take to show a home: while a new guest reaches its load and touches its
# RAM, or while the kernel's balancer brings the pages in use.
CLAIM_S = 120
# A guest's memory is all there if at most this share is not, as shared pages never are.
STRAY_SHARE = 0.05

_BOOTS = (State.STARTING, State.BOOTING)
_blank_record = functools.lru_cache(maxsize=4096)(Record)


class Account:
    """Boots, moves, leases and the report all read this, and nothing else works out headroom.

    `promised_mib` is the RAM that guests bound to each node have yet to touch. Given the domains
    that are `running`, any other guest has ended since the sample. `repaid_at` is when each guest
    will have its whole allowance again.
    """

    def __init__(
        self,
        tracker: Tracker,
        records: Mapping[str, Record],
        options: Options,
        now: float,
        promised_mib: ByNode | None = None,
        running: Collection[str] | None = None,
        repaid_at: Mapping[str, float] | None = None,
    ) -> None:
        self.tracker, self.records, self.options, self.now = tracker, records, options, now
        self.sampled = tracker.latest.snapshot
        self.promised_mib = promised_mib or self.sampled.shortfall_mib
        self.repaid_at = repaid_at or {}
        self._spreads: dict[Nodes, ByNode] = {}
        self._nearness: dict[tuple[Nodes, Nodes], float] = {}
        self.instances = {
            uuid: instance
            for uuid, instance in tracker.smoothed.items()
            if running is None or instance.name in running
        }

    def record(self, instance: Instance) -> Record:
        """Return a guest's record, which is blank if nothing has happened to it."""
        return self.records.get(instance.uuid) or _blank_record(instance.uuid, instance.name)

    def with_records(self, records: Mapping[str, Record]) -> "Account":
        """Return the account of the same samples with other records."""
        same = self.options, self.now, self.promised_mib, None, self.repaid_at
        return Account(self.tracker, records, *same)

    def knows(self, uuid: str) -> bool:
        """Return whether a guest has been measured for long enough to go by its figures."""
        return self.is_settled and uuid in self.tracker.seen_before and uuid in self.instances

    @functools.cached_property
    def homes(self) -> Mapping[str, Nodes]:
        """Each guest's home, which is the new one from the moment that a move is queued."""
        homes = {uuid: self.tracker.latest.homes[uuid] for uuid in self.instances}
        homes.update((uuid, claim.nodes) for uuid, claim in self._claims.items())
        homes.update((uuid, r.move.cpu_nodes) for uuid, r in self.present.items() if r.move)
        return homes

    def spread(self, nodes: Nodes) -> ByNode:
        """Return the share of a guest's demand that each of its nodes takes."""
        if nodes not in self._spreads:
            known = self.sampled.nodes
            self._spreads[nodes] = shares({n: known[n].cpus for n in nodes if n in known})
        return self._spreads[nodes]

    def nearness(self, sources: Nodes, targets: Nodes) -> float:
        """Return the closeness of two sets of nodes. One with no CPUs counts its nodes alike."""
        if (key := (sources, targets)) not in self._nearness:
            known = self.sampled.nodes.keys()
            sets = (self.spread(at) or shares(dict.fromkeys(known & at, 1)) for at in key)
            self._nearness[key] = closeness(self.sampled.latency, *sets)
        return self._nearness[key]

    @functools.cached_property
    def load(self) -> ByNode:
        """Each node's load. It rises with the last minute's, and falls with the slow mean.

        A memory or a guess may keep guests off a node, but is no reason to move any away.
        """
        quick, slow = self._loads(self.tracker.usage), self._loads(self.tracker.slow_usage)
        expected = {n: max(quick[n], slow[n]) for n in quick}
        for uuid, claim in self._claims.items():
            used = self.instances[uuid].cpu_demand if uuid in self.instances else 0
            for n, share in self.spread(claim.nodes).items():
                expected[n] += share * max(0, claim.cpus - used) / self.sampled.nodes[n].capacity
        return {n: max(quick[n], min(expected[n], self.options.settings.overload)) for n in quick}

    @property
    def overloaded(self) -> list[int]:
        """The nodes that are overloaded."""
        return [n for n, load in self.load.items() if load > self.options.settings.overload]

    @property
    def is_settled(self) -> bool:
        """Whether the host has been measured for long enough to act on."""
        return len(self.tracker.readings) >= self.options.samples

    @functools.cached_property
    def claimed_mib(self) -> Mapping[str, ByNode]:
        """For each guest that is booting or moving, the RAM that it has yet to bring."""
        claimed = {}
        for uuid, record in self.present.items():
            where = (record.lease if record.state in _BOOTS else None) or self._claims.get(uuid)
            if nodes := record.move.memory_nodes if record.move else where and where.nodes:
                claimed[uuid] = self.missing_mib(record, nodes)
        return claimed

    def missing_mib(self, record: Record, nodes: Nodes) -> ByNode:
        """Return what each of these nodes would gain if all of a guest's RAM came to lie there."""
        known, instance = self.sampled.nodes, self.instances.get(record.uuid)
        resident = instance.resident_mib if instance else {}
        size_mib = record.claim and record.claim.memory_mib
        if instance:
            size_mib = instance.memory_mib - instance.demoted_mib - instance.merged_mib
        nodes = tuple(n for n in nodes if n in known and known[n].memory_mib)
        missing = max(size_mib or 0, sum(resident.values())) - sum(
            resident.get(n, 0) for n in nodes
        )
        return {n: missing / len(nodes) for n in nodes}

    @functools.cached_property
    def nodes(self) -> Mapping[int, NodeState]:
        """The nodes as a guest that came now would find them."""
        loads, free_mib = self.load, self.unclaimed_mib()
        return {
            n: dataclasses.replace(node, load=loads[n], free_mib=max(0, free_mib[n]))
            for n, node in self.sampled.nodes.items()
        }

    def unclaimed_mib(self, ignoring: Collection[str] = ()) -> dict[int, float]:
        """Return each node's free memory less what guests, but for some, have claimed of it."""
        free_mib = {n: node.free_mib for n, node in self.sampled.nodes.items()}
        for uuid in self.tracker.smoothed.keys() - self.instances.keys():
            for n, mib in self.tracker.smoothed[uuid].resident_mib.items():
                free_mib[n] = free_mib.get(n, 0) + mib
        for uuid, claimed in self.claimed_mib.items():
            for n, mib in claimed.items() if uuid not in ignoring else ():
                free_mib[n] -= mib
        return free_mib

    @functools.cached_property
    def reserved(self) -> frozenset[int]:
        """The nodes whose free memory the guests that Nova has bound to them need."""
        keep_free = self.options.settings.keep_free
        return frozenset(
            n
            for n, node in self.sampled.nodes.items()
            if self.promised_mib.get(n) and node.free_mib <= keep_free * node.memory_mib
        )

    @functools.cached_property
    def measured(self) -> Snapshot:
        """The lasting state, with each guest as it was measured."""
        instances = tuple(self.instances.values())
        return dataclasses.replace(self.sampled, nodes=self.nodes, instances=instances)

    def for_policy(self) -> Snapshot:
        """Return the lasting state to plan from. For homes, each guest runs at its own."""
        if not self.options.plans_homes:
            return self.measured
        return dataclasses.replace(
            self.measured, instances=tuple(map(self.at_home, self.instances.values()))
        )

    def at_home(self, instance: Instance) -> Instance:
        """Return a guest as it is charged to the nodes."""
        if not instance.kind.movable:
            return instance
        return instance.but(run_share=self._placement[instance.uuid], confined_to=())

    @functools.cached_property
    def present(self) -> Mapping[str, Record]:
        """The records of the guests that run, or are about to."""
        return {
            uuid: record
            for uuid, record in self.records.items()
            if uuid in self.instances or record.state in _BOOTS
        }

    @functools.cached_property
    def _claims(self) -> Mapping[str, HomeClaim]:
        sampled_at = self.tracker.latest.time
        claims = ((uuid, record.claim) for uuid, record in self.present.items())
        return {uuid: claim for uuid, claim in claims if claim and claim.until >= sampled_at}

    @functools.cached_property
    def _placement(self) -> Mapping[str, ByNode]:
        """The share of each movable guest's demand that is charged to each node."""
        by_home = self.options.plans_homes
        return {
            uuid: (by_home and self.spread(self.homes[uuid])) or instance.run_share
            for uuid, instance in self.instances.items()
            if instance.kind.movable
        }

    def _loads(self, usage: Usage) -> dict[int, float]:
        """Return the loads that an earlier usage would give with the guests as they are now."""
        nodes = self.sampled.nodes
        cpus = {n: usage.other.get(n, 0) for n in nodes}
        for uuid, placement in self._placement.items():
            demand = usage.guests.get(uuid, self.instances[uuid].cpu_demand)
            for n, share in placement.items():
                cpus[n] += share * demand
        return {n: round(cpus[n] / at.capacity, 6) if at.cpus else 0 for n, at in nodes.items()}
