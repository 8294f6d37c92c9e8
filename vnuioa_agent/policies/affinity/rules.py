"""What rules 1, 3 and 4 ask of one move."""

import math
from collections.abc import Sequence

from vnuioa_agent.model.affinity import ByNode
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.plan import Outcome
from vnuioa_agent.model.room import EPSILON, Room
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Kind, Snapshot
from vnuioa_agent.policies import worth
from vnuioa_agent.policies.guest import Guest


def overloaded_nodes(snapshot: Snapshot, settings: Settings) -> list[int]:
    """Return the nodes that rule 1 is about, the worst first."""
    load = {n: round(node.load, 9) for n, node in snapshot.nodes.items() if node.cpus}
    return sorted((n for n in load if load[n] > settings.overload), key=lambda n: (-load[n], n))


def worth_its_relief(cpus: float, copied_mib: float, settings: Settings) -> bool:
    """Rule 1: return whether so much relief is worth a move, however often its guest has moved."""
    return cpus > worth.cost(copied_mib, settings) + EPSILON


def may_make_room(guest: Guest, copied_mib: float, settings: Settings) -> bool:
    """Rule 3: return whether a move that only serves others costs its guest less than a CPU."""
    return worth.cost(copied_mib, settings, guest.recent_moves, guest.io_weight) < 1


def too_dear(snapshot: Snapshot, guests: Sequence[Guest], settings: Settings) -> set[Guest]:
    """Rule 1: return the guests that give up no score for relief.

    Their I/O weight is far more than that of guests whose leaving would be enough, even if those
    have to wait for their cooldowns to end, or for other nodes to calm down.
    """
    free_mib, enough = Room.of(snapshot, settings).spare_mib, []
    for n in overloaded_nodes(snapshot, settings):
        excess = (snapshot.nodes[n].load - settings.overload) * snapshot.nodes[n].capacity
        most_mib = max((free_mib(other) for other in snapshot.nodes if other != n), default=0)
        for guest in sorted(guests, key=lambda guest: guest.io_weight):
            instance = guest.instance
            can_leave = instance.kind is Kind.FLOATING and instance.memory_mib <= most_mib
            if excess > 0 and can_leave and n in instance.run_share:
                excess -= instance.run_share[n] * instance.cpu_demand
                enough.append(guest.io_weight)
    return {g for g in guests if g.io_weight > worth.FAR_MORE * max(enough, default=math.inf)}


def awaited(guests: Sequence[Guest]) -> dict[int, float]:
    """Rule 3: return the NICs' nodes that cooling guests are away from, with the most weight."""
    return {
        n: guest.io_weight
        for guest in sorted(guests, key=lambda guest: guest.io_weight)
        if guest.cooling and guest.instance.device_share.keys().isdisjoint(guest.instance.run_share)
        for n in guest.instance.device_share
    }


def keeps_out(guest: Guest, nodes: Nodes, awaited: ByNode) -> bool:
    """Rule 3: return whether a guest would take the room of one that weighs far more."""
    entered = (n for n in nodes if n in awaited and n not in guest.instance.run_share)
    return any(awaited[n] > worth.FAR_MORE * guest.io_weight for n in entered)


def gains_enough(gain: float, settings: Settings) -> bool:
    """Rule 3: return whether so much score is worth a move."""
    return gain > EPSILON and gain >= settings.min_gain - EPSILON


def is_parted(guest: Guest, a_m: float) -> bool:
    """Rule 4: return whether a guest with this A_m is farther from its memory than it began."""
    return a_m < guest.stay.locality.a_m - EPSILON


def value(
    guest: Guest, score: float, a_m: float, copied_mib: float, settings: Settings
) -> tuple[float, bool]:
    """Return what the search counts for a move, and whether it pays for itself.

    One that does not counts for less than staying, so the search makes it only for others.
    """
    gain = score - guest.stay.locality.score
    benefit = worth.benefit(guest.instance, gain, guest.io_intensive and settings.live)
    cost = worth.cost(copied_mib, settings, guest.recent_moves, guest.io_weight)
    paying = benefit > cost + EPSILON and gains_enough(gain, settings) and not is_parted(guest, a_m)
    return (benefit if paying else min(benefit, 0.0)) - cost, paying


def pays(guest: Guest, outcome: Outcome, settings: Settings) -> bool:
    """Return whether a move is justified by what it gains its own guest."""
    after = outcome.locality
    return value(guest, after.score, after.a_m, outcome.copied_mib, settings)[1]
