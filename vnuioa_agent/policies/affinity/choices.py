"""The moves that are open to one guest, before any node's room is considered."""

import dataclasses
from collections.abc import Callable

from vnuioa_agent.model import fit
from vnuioa_agent.model.plan import Outcome
from vnuioa_agent.model.room import EPSILON
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.policies.guest import Guest

# What a copy is taken to cost, in the CPU time that a better score must win back.
COPY_CPU_S_PER_MIB = 1 / 1024
# Live, less demand than this is noise, and moving it relieves nothing.
MIN_RELIEF_CPUS = 0.05


@dataclasses.dataclass(frozen=True)
class Choices:
    """Outcomes, best first. `whole` keep or raise the guest's A_m, and `parted` lower it."""

    whole: tuple[Outcome, ...] = ()
    parted: tuple[Outcome, ...] = ()
    widened: tuple[Outcome, ...] = ()
    released: Outcome | None = None


def choices_for(
    guest: Guest, settings: Settings, cpu_sets: Callable[[float], list[fit.Nodes]]
) -> Choices:
    """List a guest's moves. `cpu_sets` gives the sets of nodes that have so many CPUs."""
    released = guest.released() if guest.releasable else None
    if guest.fixed:
        return Choices(released=released)
    instance, nodes, latency = guest.instance, guest.snapshot.nodes, guest.snapshot.latency

    moves = {}
    needed = fit.cpus_needed(instance.vcpus, instance.cpu_demand, settings.fill_limit)
    for cpu_nodes in filter(guest.may_run_on, cpu_sets(needed)):
        copies = [] if guest.pages_fixed else fit.memory_sets(nodes, latency, cpu_nodes)
        for memory_nodes in [(), *copies]:
            outcome = guest.moved(cpu_nodes, memory_nodes)
            moves[cpu_nodes, outcome.memory_nodes] = outcome
    ranked = sorted(moves.values(), key=rank)

    widened: tuple[Outcome, ...] = ()
    if released:
        start = tuple(n for n in instance.confined_to if nodes[n].cpus)
        # The first set is where the guest is, and the last is a release.
        between = list(fit.widenings(nodes, latency, start))[1:-1]
        widened = tuple(guest.moved(wider) for wider in between if guest.may_run_on(wider))
    return Choices(
        whole=tuple(outcome for outcome in ranked if keeps_a_m(guest, outcome)),
        parted=tuple(outcome for outcome in ranked if not keeps_a_m(guest, outcome)),
        widened=widened,
        released=released,
    )


def rank(outcome: Outcome) -> tuple[float, float]:
    """Order outcomes by score, and equal ones by the memory that they copy."""
    return -round(outcome.locality.score, 9), outcome.copied_mib


def keeps_a_m(guest: Guest, outcome: Outcome) -> bool:
    """Rule 4: return whether the guest ends at least as close to its memory as it began."""
    return outcome.locality.a_m >= guest.stay.locality.a_m - EPSILON


def gains_enough(guest: Guest, outcome: Outcome, settings: Settings) -> bool:
    """Rule 3: return whether an outcome adds enough score to be worth a move."""
    return guest.gain(outcome) >= max(settings.min_gain - EPSILON, EPSILON)


def repays(benefit: float, copied_mib: float, settings: Settings) -> bool:
    """Rule 3, live: return whether a gain in score, times CPU demand, outweighs its copy."""
    if benefit <= EPSILON:
        return False
    horizon_s = settings.payback_s
    return horizon_s is None or benefit * horizon_s >= copied_mib * COPY_CPU_S_PER_MIB


def worth_its_relief(cpus: float, outcome: Outcome, settings: Settings) -> bool:
    """Rule 1, live: return whether taking so many CPUs of demand off a node is worth a move."""
    noise = settings.payback_s is not None and cpus < MIN_RELIEF_CPUS
    return not noise and repays(cpus, outcome.copied_mib, settings)


def pays(guest: Guest, outcome: Outcome, settings: Settings) -> bool:
    """Return whether a move is justified by what it gains its own guest."""
    return (
        gains_enough(guest, outcome, settings)
        and keeps_a_m(guest, outcome)
        and repays(guest.gain(outcome) * guest.instance.cpu_demand, outcome.copied_mib, settings)
    )
