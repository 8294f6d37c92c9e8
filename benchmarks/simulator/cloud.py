"""One run: Nova schedules a fleet's guests, step by step, and each host's work is added up."""

import dataclasses
import functools
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from unittest import mock

from benchmarks.scratch import scratch_directory
from benchmarks.simulator import throughput, workload
from benchmarks.simulator.bound import best_work
from benchmarks.simulator.contenders import ComputeNode, Contender, extra_specs
from benchmarks.simulator.workload import STEP_S, Guest
from vnuioa_agent.model.report import provider_uuid
from vnuioa_agent.model.scheduling.candidate import CandidateFactory
from vnuioa_demo.scheduler import Scheduler, host_state, request_spec
from vnuioa_nova import cache

GBPS = (10, 40)
# Work is counted this often.
_TICK_S = 10
# The first guests boot over this time, in which nothing is counted.
_WARM_UP_S = 300

_scheduler = functools.cache(Scheduler)


@dataclasses.dataclass(frozen=True)
class Setting:
    """A fleet, and the steps that it runs for."""

    nodes: int
    load: float
    seed: int
    hosts: int
    steps: int


@dataclasses.dataclass(frozen=True)
class Outcome:
    """Totals over all hosts and steps. `work` and `bound` are for each speed of NIC."""

    work: Mapping[int, float]
    bound: Mapping[int, float]
    moves: int
    copied_gib: float


def run(setting: Setting, contender: Contender) -> Outcome:
    """Run one contender."""
    random.seed(setting.seed)  # For the ties that Nova and our weigher break by chance.
    with scratch_directory() as directory:
        computes = [
            ComputeNode(Path(directory, f"host-{n}"), setting.nodes, contender, setting.seed)
            for n in range(setting.hosts)
        ]
        outcome = _run(setting, computes, weighs=contender.conf is not None)
        for compute in computes:
            compute.stop()
    return outcome


def _run(setting: Setting, computes: Sequence[ComputeNode], weighs: bool) -> Outcome:
    guests = workload.guests(setting.seed, setting.hosts, setting.load, setting.steps)
    first, ticks = [guest for guest in guests if not guest.arrives], _WARM_UP_S // _TICK_S
    for tick in range(ticks):
        for compute in computes:
            compute.run(_TICK_S, 0)
        _start(computes, first[tick::ticks], 0, weighs)
    for compute in computes:
        compute.moves.clear()
        compute.copied_mib = 0
    work, bound = dict.fromkeys(GBPS, 0.0), dict.fromkeys(GBPS, 0.0)
    for step in range(setting.steps):
        _start(computes, [guest for guest in guests if 0 < guest.arrives == step], step, weighs)
        for compute in computes:
            cpus, demands = len(compute.host.cpus[0]), [g.at(step) for g in compute.guests]
            seen = [compute.run(_TICK_S, step) for _ in range(STEP_S // _TICK_S)]
            for gbps in GBPS:
                host = compute.latency, cpus, throughput.calibrated_nic(gbps)
                work[gbps] += sum(throughput.throughput(*host, each) for each in seen) / len(seen)
                bound[gbps] += best_work(*host, demands)
    moves = sum(bool(move.copied_mib) for compute in computes for move in compute.moves)
    return Outcome(work, bound, moves, sum(compute.copied_mib for compute in computes) / 1024)


def _start(
    computes: Sequence[ComputeNode], guests: Sequence[Guest], step: int, weighs: bool
) -> None:
    """Nova's default filters and weighers choose. Reports reach ours without going by placement."""
    by_name, factory = {compute.host.name: compute for compute in computes}, CandidateFactory()
    reports = {
        provider_uuid(c.host.compute_uuid): factory.of(c.report()) for c in computes if weighs
    }
    with mock.patch.object(cache.ReportCache, "current", lambda _: cache.Reports(reports)):
        for guest in guests:
            states = (host_state(compute.host) for compute in computes)
            fitting = [state for state in states if state.free_ram_mb >= guest.memory_mib]
            spec = request_spec(guest.vcpus, guest.memory_mib, extra_specs(guest))
            by_name[_scheduler(weighs).rank(fitting, spec)[0]].boot(guest)
    for compute in computes:
        compute.begin(step)
