"""How near `affinity` comes to the best plan, which a mixed-integer solver bounds."""

import argparse
import dataclasses
import json
import math
import random
import statistics

from scipy import optimize

from benchmarks.simulator.throughput import LATENCY
from vnuioa_agent.conf import load
from vnuioa_agent.conf.deciding import decide_options
from vnuioa_agent.decide.step import decide_once
from vnuioa_agent.model.plan import History, Outcome, Plan
from vnuioa_agent.model.room import Room
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Instance, Kind, NodeState, Snapshot
from vnuioa_agent.policies import POLICIES
from vnuioa_agent.policies.affinity import rules
from vnuioa_agent.policies.guest import Guest, guests_of

CPUS_PER_NODE, MIB_PER_NODE = 16, 65536
SETTINGS = Settings()
# Work, not time, so that every machine gives the same figures. A search cut short still bounds.
_SOLVER_NODES = 5000
_INFEASIBLE = 2
_SLACK = 1e-6


@dataclasses.dataclass(frozen=True)
class Scores:
    """A host's mean score as it is, after our plan, and at most after any plan."""

    before: float
    planned: float
    bound: float
    within_limits: bool


def generated_host(seed: int) -> Snapshot:
    """Return a host whose guests were put down by chance. Each would fit on one node."""
    draw = random.Random(seed)
    ids = range(draw.choice(list(LATENCY)))
    nics = draw.sample(ids, draw.choice((1, 2)))
    free_mib = dict.fromkeys(ids, float(MIB_PER_NODE))
    instances: list[Instance] = []
    used = dict.fromkeys(ids, 0.0)
    for n in ids:
        target = draw.uniform(0.2, 0.9) * CPUS_PER_NODE
        while used[n] < target:
            vcpus = draw.choice((1, 2, 2, 4, 4, 8))
            demand, mib = vcpus * draw.uniform(0.1, 0.9), vcpus * draw.choice((1024, 2048, 4096))
            home = n if draw.random() < 0.7 else draw.choice(ids)
            if used[n] + demand > CPUS_PER_NODE or mib > free_mib[home]:
                break
            used[n] += demand
            free_mib[home] -= mib
            instances.append(
                Instance(
                    uuid=str(len(instances)),
                    kind=Kind.FLOATING if draw.random() < 0.85 else Kind.NOVA_NUMA,
                    vcpus=vcpus,
                    cpu_demand=demand,
                    memory_mib=mib,
                    io_per_s=draw.choice((10, 20_000)),
                    run_share={n: 1.0},
                    resident_mib={home: mib},
                    device_share={draw.choice(nics): 1.0},
                )
            )
    nodes = {
        n: NodeState(CPUS_PER_NODE, used[n] / CPUS_PER_NODE, MIB_PER_NODE, free_mib[n]) for n in ids
    }
    latency = {i: dict(enumerate(row)) for i, row in enumerate(LATENCY[len(ids)])}
    return Snapshot(nodes, latency, tuple(instances))


def _outcomes(guest: Guest) -> list[Outcome]:
    """Return all that rules 4 and 5 allow, however little it gains."""
    nodes = () if guest.fixed else guest.snapshot.nodes
    moves = (guest.moved((n,), memory) for n in nodes for memory in ((n,), ()))
    return [guest.stay, *(m for m in moves if not rules.is_parted(guest, m.locality.a_m))]


def best_score(snapshot: Snapshot) -> float | None:
    """Return a score that no plan passes, or None if no plan keeps the limits."""
    guests, room = guests_of(snapshot, History(), SETTINGS), Room.of(snapshot, SETTINGS)
    choices = [(guest, outcome) for guest in guests for outcome in _outcomes(guest)]
    one_each = [[guest is each for guest, _ in choices] for each in guests]
    loads = [[outcome.added_load.get(n, 0) for _, outcome in choices] for n in snapshot.nodes]
    mibs = [[outcome.added_mib.get(n, 0) for _, outcome in choices] for n in snapshot.nodes]
    found = optimize.milp(
        [-guest.instance.cpu_demand * outcome.locality.score for guest, outcome in choices],
        integrality=1,
        bounds=(0, 1),
        constraints=[
            (one_each, 1, 1),
            optimize.LinearConstraint(
                loads, ub=[room.max_load[n] - room.load[n] for n in snapshot.nodes]
            ),
            optimize.LinearConstraint(
                mibs, ub=[room.free_mib[n] - room.min_free_mib[n] for n in snapshot.nodes]
            ),
        ],
        options={"node_limit": _SOLVER_NODES},
    )
    if found.status == _INFEASIBLE:
        return None
    return -float(found.mip_dual_bound) / sum(i.cpu_demand for i in snapshot.instances)


def compare(snapshot: Snapshot) -> Scores | None:
    """Score the plan of `vnuioa plan`. Return None if the limits cannot be kept."""
    return _scores(snapshot, POLICIES["affinity"](snapshot, History(), SETTINGS))


def compare_live(snapshot: Snapshot) -> Scores | None:
    """Score the agent's plan of homes, against the best for the state that it planned from."""
    decided = decide_once(snapshot, decide_options(load.agent_conf([])))
    return _scores(decided.planned_from.for_policy(), decided.plan)


def _scores(snapshot: Snapshot, plan: Plan) -> Scores | None:
    if (bound := best_score(snapshot)) is None:
        return None
    decisions = plan.decisions
    room, demand = Room.of(snapshot, SETTINGS), math.fsum(d.instance.cpu_demand for d in decisions)
    for decision in decisions:
        room.add(decision.outcome)
    return Scores(
        before=math.fsum(d.before.score * d.instance.cpu_demand for d in decisions) / demand,
        planned=math.fsum(d.outcome.locality.score * d.instance.cpu_demand for d in decisions)
        / demand,
        bound=bound,
        within_limits=all(
            room.load[n] <= room.max_load[n] + _SLACK
            and room.free_mib[n] >= room.min_free_mib[n] - _SLACK
            for n in snapshot.nodes
        ),
    )


def main() -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(prog="tools/bench optimum", description=__doc__)
    parser.add_argument("--json", action="store_true", help="end with one JSON object")
    parser.add_argument("--hosts", type=int, default=200, help="hosts to generate")
    args = parser.parse_args()
    figures = {}
    for prefix, whose, score in (
        ("", "'vnuioa plan'", compare),
        ("live_", "the agent", compare_live),
    ):
        solved = [scores for seed in range(args.hosts) if (scores := score(generated_host(seed)))]
        shares = [scores.planned / scores.bound for scores in solved]
        found = {
            "mean_of_best": statistics.fmean(shares),
            "worst_of_best": min(shares),
            "unplanned_of_best": statistics.fmean(each.before / each.bound for each in solved),
            "over_a_limit": sum(not scores.within_limits for scores in solved),
        }
        print(
            f"Measured for {whose}, on the {len(solved)} of {args.hosts} generated hosts that can "
            "keep the limits:\n"
            "  its plan has {mean_of_best:.2%} of the best score, at worst {worst_of_best:.2%}\n"
            "  with no plan they have {unplanned_of_best:.2%}\n"
            "  its plan leaves {over_a_limit} of them over a limit".format(**found)
        )
        figures.update({prefix + key: value for key, value in found.items()})
    if args.json:
        print(json.dumps({key: round(value, 4) for key, value in figures.items()}))


if __name__ == "__main__":
    main()
