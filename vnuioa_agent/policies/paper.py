"""Policy `paper`: the vNUIOA paper's Algorithm 1, kept as a choice and as the baseline.

It has the algorithm's flaws on purpose: a node's load leaves out the guests sent to it, and the
score decides nothing. It adds only the limits on what may be moved and on free memory.
"""

from vnuioa_agent.model.affinity import ByNode, shares
from vnuioa_agent.model.plan import History, Outcome, Plan
from vnuioa_agent.model.room import EPSILON, Room
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Instance, Snapshot
from vnuioa_agent.policies.guest import Guest, guests_of


def plan(snapshot: Snapshot, history: History, settings: Settings) -> Plan:
    """Decide for each guest in turn."""
    room = Room.of(snapshot, settings)
    decisions = []
    for guest in guests_of(snapshot, history, settings):
        if guest.fixed:
            outcome, reason = guest.stay, guest.fixed
        elif guest.io_intensive:
            outcome, reason = _map_vcpus(guest, settings)
        else:
            outcome, reason = _migrate_memory(guest, room)
        room.add(outcome)
        decisions.append(guest.decide(outcome, reason, _paper_figures(guest.instance)))
    return Plan.of(snapshot, decisions)


def _map_vcpus(guest: Guest, settings: Settings) -> tuple[Outcome, str]:
    instance, snapshot = guest.instance, guest.snapshot
    nic = _heaviest(instance.device_share)
    if nic is None:
        return guest.stay, "its NIC's node is unknown"
    target = min(
        (
            n
            for n, node in snapshot.nodes.items()
            if node.load <= settings.overload + EPSILON and guest.may_run_on((n,))
        ),
        key=lambda n: (n != nic, snapshot.latency[nic][n], -instance.resident_mib.get(n, 0), n),
        default=None,
    )
    limit = f"{settings.overload:.0%} load"
    if target is None:
        return guest.stay, f"no node at or under {limit} can hold it"
    where = "its NIC's node" if target == nic else f"the nearest to its NIC at or under {limit}"
    if instance.run_share.get(target, 0) >= 1 - EPSILON:
        return guest.stay, f"it runs on node {target}, {where}"
    return guest.moved((target,)), f"node {target} is {where}"


def _migrate_memory(guest: Guest, room: Room) -> tuple[Outcome, str]:
    accesses = guest.instance.used_memory
    local = _heaviest(guest.instance.run_share)
    assert local is not None
    remote = max((count for n, count in accesses.items() if n != local), default=0)
    if not remote or remote < 2 * accesses.get(local, 0):
        return guest.stay, "no remote node has twice its local accesses"
    if guest.pages_fixed:
        return guest.stay, guest.pages_fixed
    if not guest.may_run_on((local,)):
        return guest.stay, f"node {local} has too few CPUs for it"
    outcome = guest.moved((local,), (local,))
    if room.short_of_memory(outcome) is not None:
        return guest.stay, f"node {local} has too little free memory"
    return outcome, "a remote node has at least twice its local accesses"


def _paper_figures(instance: Instance) -> dict[str, float | None]:
    """Return equations 1 to 3. Run time stands in for CPI, which is not counted by node."""
    memory = shares(instance.resident_mib) or instance.run_share
    nic = _heaviest(instance.device_share)
    return {
        "a_m": round(max((shares(instance.used_memory) or memory).values()), 4),
        "a_n": None if nic is None else round(instance.run_share.get(nic, 0.0), 4),
        "a_b": None if nic is None else round(memory.get(nic, 0.0), 4),
    }


def _heaviest(amounts: ByNode) -> int | None:
    return max(sorted(amounts), key=amounts.__getitem__, default=None)
