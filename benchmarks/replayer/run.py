"""Running one workload on a simulated host, second by second."""

import collections
import dataclasses
import math
import random
import statistics
from collections.abc import Sequence
from pathlib import Path

from benchmarks.replayer import bursts, locality
from benchmarks.replayer.harm import Harm
from benchmarks.replayer.trace import STEP_S, Usage
from benchmarks.replayer.workload import Guest, Workload
from benchmarks.simulator import throughput
from benchmarks.simulator.throughput import NIC_NODE, Nature, Running
from vnuioa_agent.model.affinity import shares
from vnuioa_demo.agent import advance, start_agent
from vnuioa_demo.guest import SimulatedGuest, nova_xml
from vnuioa_demo.host import Hardware, SimulatedHost
from vnuioa_demo.kernel.cores import Cores
from vnuioa_demo.kernel.fair import CpuDemand

_NIC_GBPS = 40
_PACKET_KBITS = 8
_STALL = (0.15, 0.4)
# The host has this much RAM for each MiB that its guests are ever promised at once.
_RAM_RATIO = 1.1
_BOOT_MIB, _TOUCH_MIB_PER_S = 64, 128
# The end of a run, over which the planted guests' run time is taken.
_END_S = 300
_INSTANT_S = 1e-6


@dataclasses.dataclass(frozen=True)
class Outcome:
    """`load` is the host's over the run, and `work` is the throughput model's sum over it.

    `split` is the chance that two threads of a guest are in different caches, weighted by its work.
    `local` is the share of the run time that was beside its memory, and `most_local` its limit.
    """

    harm: Harm
    load: float
    work: float
    copied_gib: float
    memory_near_nic: float
    run_near_nic: float
    has_room: bool
    split: float
    local: float
    most_local: float


class _Host(SimulatedHost):
    """It runs a second at a time, however long the agent has slept, and has each one counted."""

    watcher: "_Run | None" = None
    _ran_until = 0.0

    def run(self, seconds: float, *, sampled: bool = True) -> None:
        end = self.clock.now() + seconds
        if self.watcher is None or end - self._ran_until < _INSTANT_S:
            super().run(seconds, sampled=sampled)
            return
        while end - (began := self._ran_until) >= _INSTANT_S:
            second = int(began + _INSTANT_S)
            last = end < second + 1 + _INSTANT_S
            self.clock.seconds = self._ran_until = end if last else second + 1
            self.watcher.set_demands(second)
            super().run(0, sampled=sampled and last)
            self.watcher.count(second, self._ran_until - began)


@dataclasses.dataclass
class _Player:
    """One of the workload's guests, and its part on the host while it runs."""

    name: str
    plan: Guest
    demands: Sequence[float]
    natures: Sequence[Nature]
    guest: SimulatedGuest | None = None
    booted: bool = False
    copied_mib: int = 0

    def lived(self) -> list[float]:
        """Return its demand in each second, which is none before it boots and after it ends."""
        boots_s, ends_s = self.plan.boots_s or 0, self.plan.ends_s
        return [cpus * (boots_s <= second < ends_s) for second, cpus in enumerate(self.demands)]


def replay(workload: Workload, root: Path, *, balancing: bool, with_agent: bool) -> Outcome:
    """Run a workload under the agent with its default options, or under the kernel alone."""
    run = _Run(workload, root)
    if balancing:
        run.host.turn_on_balancing()
    if not workload.wandering:
        run.host.stop_wandering()
    run.start_earlier_guests()
    conf = f"[moves]\ncache_leases = {workload.cache_leases}\n"
    agent = start_agent(run.host, "enforce", more_conf=conf) if with_agent else None
    while (second := round(run.host.clock.now())) < workload.seconds:
        run.boot_and_end_guests(second)
        if agent:
            advance(run.host, agent, 1)
        else:
            run.host.run(1, sampled=False)
    outcome = run.outcome()
    if agent:
        agent.stop()
    return outcome


def _hardware(workload: Workload) -> Hardware:
    latency, guests = throughput.LATENCY[workload.nodes], workload.guests
    promised_mib = max(
        sum(g.memory_mib for g in guests if (g.boots_s or 0) <= second < g.ends_s)
        for second in {guest.boots_s or 0 for guest in guests}
    )
    return Hardware(
        [[round(10 * ns / min(row)) for ns in row] for row in latency],
        workload.cpus // workload.nodes,
        math.ceil(_RAM_RATIO * promised_mib / workload.nodes / 1024) * 1024,
        {"eth0": NIC_NODE},
        threads_per_core=2 if workload.chiplets else 1,
        cpus_per_cache=8 if workload.chiplets else 0,
    )


def _split(guest: SimulatedGuest, cpus_per_cache: int) -> float:
    """Return the chance that two of a guest's threads are in different caches."""
    if not cpus_per_cache or (vcpus := len(guest.vcpu_on)) == 1:
        return 0
    counts = collections.Counter(cpu // cpus_per_cache for cpu in guest.vcpu_on).values()
    return 1 - sum(count * (count - 1) for count in counts) / (vcpus * (vcpus - 1))


class _Run:
    def __init__(self, workload: Workload, root: Path) -> None:
        self._workload = workload
        self._latency = throughput.LATENCY[workload.nodes]
        self._nic = throughput.calibrated_nic(_NIC_GBPS)
        hardware = _hardware(workload)
        self.host = _Host(root, "replay", hardware, workload.seed)
        self.host.watcher = self
        self._every_cpu = frozenset(range(workload.cpus))
        self._harm = Harm(self._every_cpu, Cores(hardware.threads_per_core, hardware.sibling_worth))
        self._players = []
        for number, plan in enumerate(workload.guests):
            draw = random.Random(f"{workload.seed} {number}")
            demands = list(bursts.demands(plan.usage, plan.vcpus, plan.on_the_minute, draw))
            name = f"{'planted' if plan.planted else 'guest'}-{number}"
            stall = draw.uniform(*_STALL)
            natures = [Nature(self._io_share(usage), stall) for usage in plan.usage]
            self._players.append(_Player(name, plan, demands, natures))
        self._work = self._cpu_s = self._planted_s = self._near_nic_s = 0.0
        self._guests_work = self._split_work = self._ran_s = self._local_s = 0.0

    def start_earlier_guests(self) -> None:
        """Start the planted guests far from the NIC, and each other one on the emptiest node."""
        nodes = range(self._workload.nodes)
        farthest = max(nodes, key=self._latency[NIC_NODE].__getitem__)
        used_mib = [0] * len(nodes)
        for player in self._players:
            if player.plan.boots_s is None:
                node = farthest if player.plan.planted else min(nodes, key=used_mib.__getitem__)
                mib = min(player.plan.touched_mib, self.host.hardware.mib_per_node - used_mib[node])
                used_mib[node] += player.plan.touched_mib
                # What does not fit on that node spills to others in the first second.
                self._boot(player, 0, node, max(0, mib), player.plan.memory_mib)

    def boot_and_end_guests(self, second: int) -> None:
        """End the guests that are due to end, and then boot those that are due to."""
        for player in self._players:
            if player.guest and second >= player.plan.ends_s:
                self.host.destroy(player.guest)
                player.guest = None
        for player in self._players:
            if not player.booted and second >= (player.plan.boots_s or 0):
                self._boot(player, player.demands[second], None, _BOOT_MIB, _TOUCH_MIB_PER_S)

    def set_demands(self, second: int) -> None:
        """Give each guest its demand and its traffic for a second."""
        for player in self._players if second < self._workload.seconds else ():
            if player.guest:
                usage = player.plan.usage[second // STEP_S]
                player.guest.cpu_demand = player.demands[second]
                player.guest.packets_per_s = usage.net_kbps / _PACKET_KBITS

    def outcome(self) -> Outcome:
        """Return the figures so far."""
        cpus, seconds = self._workload.cpus, self._workload.seconds
        planted = [p.guest.resident_mib() for p in self._players if p.plan.planted and p.guest]
        planted_mib = sum(sum(resident.values()) for resident in planted)
        return Outcome(
            harm=self._harm,
            load=self._cpu_s / cpus / seconds,
            work=self._work,
            copied_gib=sum(player.copied_mib for player in self._players) / 1024,
            memory_near_nic=sum(each.get(NIC_NODE, 0) for each in planted) / (planted_mib or 1),
            run_near_nic=self._near_nic_s / (self._planted_s or 1),
            has_room=self._nics_node_has_room(),
            split=self._split_work / (self._guests_work or 1),
            local=self._local_s / (self._ran_s or 1),
            most_local=locality.limit(
                [player.lived() for player in self._players],
                [player.plan.vcpus for player in self._players],
                self._workload.nodes,
                self.host.hardware.cpus_per_node,
            ),
        )

    def _nics_node_has_room(self) -> bool:
        """Return whether the planted guests fit on it, and the others on the host, at the end."""
        workload = self._workload
        cores = workload.cpus // self.host.hardware.threads_per_core
        planted = sum(guest.mean_cpus for guest in workload.guests if guest.planted)
        every = sum(statistics.fmean(player.lived()[-_END_S:]) for player in self._players)
        return planted <= cores / workload.nodes and every <= cores

    def _boot(
        self, player: _Player, demand: float, node: int | None, mib: int, mib_per_s: float
    ) -> None:
        xml = nova_xml(player.name, player.plan.vcpus, player.plan.memory_mib, {})
        player.guest = self.host.boot(
            xml, demand, node=node, touched_mib=mib, touch_mib_per_s=mib_per_s
        )
        player.guest.touch_until_mib, player.booted = player.plan.touched_mib, True

    def _io_share(self, usage: Usage) -> float:
        """Return the share of a guest's CPU time that its traffic takes, by the model's NIC."""
        io_cpus = usage.net_kbps / 1e6 / self._nic.gbps_per_cpu
        return min(1, io_cpus / usage.cpus) if usage.cpus else 0

    def count(self, second: int, seconds: float) -> None:
        """Count a second, or a part of it, that the host has just run."""
        if second >= self._workload.seconds:
            return
        at_end = second >= self._workload.seconds - _END_S
        claims, brief, running = {}, {}, []
        per_node = self.host.hardware.cpus_per_node
        for player in self._players:
            if (guest := player.guest) is None:
                continue
            cpus = self.host.tree.cpuset(guest) or self._every_cpu
            claims[player.name] = CpuDemand(guest.cpu_demand, cpus)
            brief[player.name] = guest.brief_loss
            copied_gib = (guest.copied_mib - player.copied_mib) / 1024
            player.copied_mib = guest.copied_mib
            if got := sum(guest.running_on.values()):
                where = shares(guest.running_on), shares(guest.resident_mib())
                copying = copied_gib * throughput.COPY_CPU_S_PER_GIB / seconds
                nature, cache = player.natures[second // STEP_S], self.host.hardware.cpus_per_cache
                running.append(Running(nature, guest.work, *where, copying))
                self._ran_s += got * seconds
                self._local_s += locality.cpus_beside_memory(guest, per_node) * seconds
                self._guests_work += guest.work * seconds
                self._split_work += guest.work * seconds * _split(guest, cache)
            if at_end and player.plan.planted:
                self._planted_s += got * seconds
                self._near_nic_s += guest.running_on.get(NIC_NODE, 0) * seconds
        self._harm.count(claims, seconds, brief)
        self._work += throughput.throughput(self._latency, per_node, self._nic, running) * seconds
        self._cpu_s += min(len(self._every_cpu), sum(c.demand for c in claims.values())) * seconds
