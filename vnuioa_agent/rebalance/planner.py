"""Choosing the few migrations that gain most.

It is a greedy assignment. Guests go in order of what they lose, which is their CPU use times the
score that they lack, and each takes its best host given the migrations before it.
"""

import collections
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from vnuioa_agent.model.report import physnet_key
from vnuioa_agent.model.scheduling.candidate import CandidateFactory
from vnuioa_agent.rebalance.cloud import Compute, Server
from vnuioa_agent.rebalance.offer_format import HostOffer, Misplaced, Needs
from vnuioa_agent.rebalance.target import Target

# A guest's CPU use is rounded up to a quarter of its vCPUs, and is taken to be at least half, as
# the agent takes it at a boot. Like guests then share one search over the hosts.
_DEMAND_STEP, _LEAST_DEMAND = 0.25, 0.5
# Its disk may be on a provider that many hosts share, and that is in no host's tree.
_MAY_BE_SHARED = "DISK_GB"


@dataclasses.dataclass(frozen=True)
class Limits:
    """`minutes` is how long a guest must have sat where it is."""

    max_migrations: int = 10
    min_gain: float = 0.2
    minutes: float = 60
    allow_cold: bool = False


class Host(NamedTuple):
    """What Nova and its agent say of a host."""

    compute: Compute
    offer: HostOffer


class Migration(NamedTuple):
    """`score` is the one that the guest is expected to get."""

    guest: Misplaced
    source: str
    destination: str
    live: bool
    score: float


class Plan(NamedTuple):
    """`left` has the other guests that sit badly, each with its host and why it stays."""

    migrations: Sequence[Migration]
    left: Sequence[tuple[Misplaced, str, str]]


def plan(hosts: Sequence[Host], server_of: Callable[[str], Server], limits: Limits) -> Plan:
    """Nova is asked only about the guests for which some host would do."""
    planner, migrations, left = _Planner(hosts, server_of, limits), list[Migration](), []
    guests = [(guest, host) for host in hosts for guest in host.offer.misplaced]
    guests.sort(key=lambda each: ((each[0].score - 1) * each[0].cpu_demand, each[0].uuid))
    for guest, source in guests:
        is_full = len(migrations) >= limits.max_migrations
        found = "the plan is full" if is_full else planner.migrate(guest, source)
        if isinstance(found, str):
            left.append((guest, source.compute.host, found))
        else:
            migrations.append(found)
    return Plan(migrations, left)


class _Planner:
    def __init__(
        self, hosts: Sequence[Host], server_of: Callable[[str], Server], limits: Limits
    ) -> None:
        self._server_of, self._limits = server_of, limits
        self._hosts = {host.compute.host: host for host in hosts}
        factory = CandidateFactory()
        self._targets = {
            name: Target(factory.of(compute.report), offer)
            for name, (compute, offer) in self._hosts.items()
        }
        # Nova's filters may go by any metadata of an aggregate, such as a zone or a project.
        self._alike: dict[object, list[str]] = collections.defaultdict(list)
        for name, host in self._hosts.items():
            self._alike[host.compute.metadata].append(name)
        self._scores: dict[tuple[Needs, float, object], dict[str, float]] = {}
        self._room = {name: dict(host.compute.room) for name, host in self._hosts.items()}
        self._group_arrivals = collections.Counter[tuple[str, str]]()

    def migrate(self, guest: Misplaced, source: Host) -> Migration | str:
        """Plan a guest's migration, or return why there is none."""
        needs, here = guest.needs, source.compute.host
        if guest.not_live and not self._limits.allow_cold:
            return f"it can be migrated only cold, as {guest.not_live}"
        share = _DEMAND_STEP * math.ceil(guest.cpu_demand / needs.vcpus / _DEMAND_STEP)
        demand = needs.vcpus * max(share, _LEAST_DEMAND)
        scores, enough = self._scores_on(needs, demand, source), guest.score + self._limits.min_gain
        if not (better := [name for name in scores if scores[name] >= enough and name != here]):
            return "no host with the same aggregate metadata would serve it better"
        if not (better := [n for n in better if _has_networks(self._hosts[n], source, needs)]):
            return "the better hosts lack its physnets or this host's routed segments"
        live = (
            set() if guest.not_live else {n for n in better if _takes_live(self._hosts[n], source)}
        )
        if not (live or self._limits.allow_cold):
            return "the better hosts lack features of this one's CPU, or have an older hypervisor"
        server = self._server_of(guest.uuid)
        if server.obstacle or server.host != here:
            return server.obstacle or "it has left this host"
        allowed = [
            n for n in (better if self._limits.allow_cold else live) if self._admits(n, server)
        ]
        if not allowed:
            return "placement or its server group rules out the better hosts"
        best = max(allowed, key=lambda n: (n in live, scores[n], self._room[n]["MEMORY_MB"], n))
        migration = Migration(guest, here, best, best in live, round(scores[best], 4))
        self._count(best, needs, demand, server)
        return migration

    def _scores_on(self, needs: Needs, demand: float, source: Host) -> Mapping[str, float]:
        metadata = source.compute.metadata
        if (key := (needs, demand, metadata)) not in self._scores:
            found = ((n, self._targets[n].score(needs, demand)) for n in self._alike[metadata])
            self._scores[key] = {name: score for name, score in found if score is not None}
        return self._scores[key]

    def _admits(self, name: str, server: Server) -> bool:
        room, traits = self._room[name], self._hosts[name].compute.traits
        return (
            all(
                amount <= room.get(kind, math.inf if kind == _MAY_BE_SHARED else 0)
                for kind, amount in server.resources.items()
            )
            and "MEMORY_MB" in room
            and server.required_traits <= traits
            and server.forbidden_traits.isdisjoint(traits)
            and all(
                group.hosts.count(name) + self._group_arrivals[group.id, name] < group.most_per_host
                for group in server.groups
            )
        )

    def _count(self, name: str, needs: Needs, demand: float, server: Server) -> None:
        target, room = self._targets[name], self._room[name]
        target.take(needs, demand)
        for kind in room.keys() & server.resources.keys():
            room[kind] -= server.resources[kind]
        self._group_arrivals.update((group.id, name) for group in server.groups)
        for (others, their_demand, metadata), scores in self._scores.items():
            if metadata == self._hosts[name].compute.metadata:
                scores.pop(name, None)
                if (score := target.score(others, their_demand)) is not None:
                    scores[name] = score


def _has_networks(target: Host, source: Host, needs: Needs) -> bool:
    """A cold migration to a host where a port cannot be bound leaves its guest in ERROR."""
    physnets = {nic.physnet_key for nic in target.compute.report.nics}
    in_segments = source.compute.segments <= target.compute.segments
    return in_segments and physnets.issuperset(map(physnet_key, needs.physnets))


def _takes_live(target: Host, source: Host) -> bool:
    """A running guest may be using any feature of its host's CPU."""
    return (
        source.offer.cpu_flags <= target.offer.cpu_flags
        and source.compute.hypervisor_version <= target.compute.hypervisor_version
    )
