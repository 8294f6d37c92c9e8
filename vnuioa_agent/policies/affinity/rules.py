"""What rules 3 and 4 ask of one move, and what a move is worth to the host."""

from vnuioa_agent.model.plan import Outcome
from vnuioa_agent.model.room import EPSILON
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Instance, Snapshot
from vnuioa_agent.policies.guest import Guest

# Worth is score times CPU demand, so its unit is the CPU.

# What a copy is taken to cost, in the CPU time that a better score must win back.
COPY_CPU_S_PER_MIB = 1 / 1024
# Live, less demand than this is noise, and moving it relieves nothing.
MIN_RELIEF_CPUS = 0.05
# Live, a move made for others costs this much, and its loss counts extra. Without the margin, two
# guests that want one node would trade it whenever their demands crossed.
DISTURBANCE_CPUS = 0.02
LIVE_LOSS_FACTOR = 1.25
# A move is made only once several plans agree on it, so of like nodes the last plan's is preferred.
SAME_TARGET_CPUS = 0.01
# Too small to outweigh any score. They order equal moves by the MiB copied, and then by the load
# of their targets.
TIE_PER_MIB, TIE_PER_LOAD = 1e-9, 1e-10
# The score is the same for any I/O guest, but one whose work is all traffic gains several times as
# much beside its NIC as one that is just over the threshold. A CPU serves about so many requests.
_ALL_IO_PRIORITY, _ALL_IO_PER_CPU_S = 4, 100_000


def io_priority(instance: Instance) -> float:
    """Return how much the agent favours an I/O-intensive guest where several want the same room."""
    if instance.sources.get("io_per_s") == "assumed":
        return _ALL_IO_PRIORITY
    io_share = instance.io_per_s / _ALL_IO_PER_CPU_S / max(instance.cpu_demand, EPSILON)
    return 1 + (_ALL_IO_PRIORITY - 1) * min(1, io_share)


def is_live(settings: Settings) -> bool:
    """Return whether the plan is for the agent to carry out, rather than for a lasting state."""
    return settings.payback_s is not None


def overloaded_nodes(snapshot: Snapshot, settings: Settings) -> list[int]:
    """Return the nodes that rule 1 is about, the worst first."""
    load = {n: round(node.load, 9) for n, node in snapshot.nodes.items() if node.cpus}
    return sorted((n for n in load if load[n] > settings.overload), key=lambda n: (-load[n], n))


def copy_cost(copied_mib: float, settings: Settings) -> float:
    """Return the worth that a copy uses up. In a lasting state any gain repays it in the end."""
    if settings.payback_s is None:
        return 0.0
    return copied_mib * COPY_CPU_S_PER_MIB / max(settings.payback_s, EPSILON)


def gains_enough(gain: float, settings: Settings) -> bool:
    """Rule 3: return whether so much score is worth a move."""
    return gain > EPSILON and gain >= settings.min_gain - EPSILON


def repays(benefit: float, copied_mib: float, settings: Settings) -> bool:
    """Rule 3: return whether a gain in score, times CPU demand, outweighs its copy."""
    return benefit > EPSILON and benefit >= copy_cost(copied_mib, settings)


def is_parted(guest: Guest, a_m: float) -> bool:
    """Rule 4: return whether a guest with this A_m is farther from its memory than it began."""
    return a_m < guest.stay.locality.a_m - EPSILON


def worth_its_relief(cpus: float, copied_mib: float, settings: Settings) -> bool:
    """Rule 1: return whether taking so many CPUs of demand off a node is worth a move."""
    noise = is_live(settings) and cpus < MIN_RELIEF_CPUS
    return not noise and repays(cpus, copied_mib, settings)


def pays(guest: Guest, outcome: Outcome, settings: Settings) -> bool:
    """Return whether a move is justified by what it gains its own guest."""
    gain = guest.gain(outcome)
    return (
        gains_enough(gain, settings)
        and not is_parted(guest, outcome.locality.a_m)
        and repays(gain * guest.instance.cpu_demand, outcome.copied_mib, settings)
    )


def worth(benefit: float, copied_mib: float, paying: bool, settings: Settings) -> float:
    """Return what the search counts for a move.

    One that does not pay counts for less than staying, so the search makes it only for others.
    """
    if not paying:
        benefit = min(benefit, 0.0)
        if is_live(settings):
            benefit = benefit * LIVE_LOSS_FACTOR - DISTURBANCE_CPUS
    return benefit - copy_cost(copied_mib, settings) - copied_mib * TIE_PER_MIB
