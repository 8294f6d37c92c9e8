"""The lease of a starting guest: where it goes, and when it has served."""

import collections
import dataclasses
from collections.abc import Collection, Mapping

from vnuioa_agent.decide.account import CLAIM_S, STRAY_SHARE, Account
from vnuioa_agent.decide.budget import gain_of, refused_beside
from vnuioa_agent.decide.draft import decision_for
from vnuioa_agent.decide.tracker import home_of
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.plan import Decision
from vnuioa_agent.model.record import HomeClaim, Lease, Record, State
from vnuioa_agent.model.snapshot import Instance, Kind
from vnuioa_agent.policies import arrival

# A guest's memory has stopped growing if a sample adds less than this share of its RAM.
_GROWING_SHARE = 0.01
# A node is crowded if its homes have this much more than the host's mean of vCPUs for each CPU,
# or of RAM for each MiB.
_CROWDED_BY = 0.5


def place(
    account: Account, instance: Instance, cpus: Mapping[int, int], nic_nodes: Collection[int]
) -> Decision:
    """Choose the home of a starting guest, which may use so many CPUs on each node."""
    nodes = {
        n: dataclasses.replace(at, cpus=cpus[n], siblings=at.siblings * cpus[n] // (at.cpus or 1))
        for n, at in account.nodes.items()
    }
    pins_its_ram = instance.kind is Kind.PASSTHROUGH
    if not account.tracker.readings:  # The first sample has no rates.
        if not pins_its_ram:
            return decision_for(account, instance, "the nodes' load is not known yet")
        nodes = {n: dataclasses.replace(node, load=0) for n, node in nodes.items()}
    crowded = () if pins_its_ram else _crowded(account, instance)
    # After a hard reboot, a guest returns to the same node.
    last_home, at_home = _last_home(account, instance), account.for_policy()

    def may_lease(there: Nodes) -> bool:
        lease = _lease(account, instance, there)
        return instance.uuid not in refused_beside(account, account.record(instance), lease)

    def choose(cache_mib: Mapping[int, float]) -> Decision:
        free = {
            n: dataclasses.replace(node, free_mib=max(0, node.free_mib - cache_mib.get(n, 0)))
            for n, node in nodes.items()
        }
        return arrival.place(
            dataclasses.replace(at_home, nodes=free),
            instance,
            nic_nodes,
            account.options.settings,
            last_home,
            crowded=set(crowded) - set(last_home),
            may_lease=may_lease,
        )

    # The kernel takes pages from another node sooner than it drops cache, and these never move.
    if pins_its_ram and (decision := choose(account.sampled.cache_mib)).outcome.cpu_nodes:
        return decision
    return choose({})


def starting(account: Account, decision: Decision) -> Record:
    """Return the record of a guest that is to start as decided."""
    instance, nodes = decision.instance, decision.outcome.cpu_nodes
    return (
        account.record(instance)
        .without_move(decision.reason)
        .but(
            name=instance.name,
            state=State.STARTING,
            lease=_lease(account, instance, nodes),
            claim=HomeClaim(nodes, account.now + CLAIM_S, instance.cpu_demand, instance.memory_mib),
            window=None,
        )
    )


def has_booted(account: Account, record: Record) -> bool:
    """Return whether a guest's memory is all there, or has stopped growing."""
    assert record.lease is not None
    since, instance = record.lease.since, account.instances[record.uuid]
    seen = [r.instances.get(record.uuid) for r in account.tracker.readings if r.time > since]
    # Nova keeps a new guest paused until its ports are wired, and it touches nothing meanwhile.
    sizes = [sum(i.resident_mib.values()) for i in seen if i and not i.paused]
    if sizes and sizes[-1] >= (1 - STRAY_SHARE) * instance.memory_mib:
        return True
    growing = len(sizes) > 1 and sizes[-1] - sizes[-2] >= _GROWING_SHARE * instance.memory_mib
    if instance.kind is Kind.PASSTHROUGH:  # It may begin late, and has no second chance.
        return account.now >= since + CLAIM_S and not growing
    return len(sizes) > 1 and not growing


def _lease(account: Account, instance: Instance, nodes: Nodes) -> Lease:
    until = None if instance.kind is Kind.PASSTHROUGH else account.now + CLAIM_S
    gain, _ = gain_of(account, instance, nodes)
    return Lease(nodes, instance.vcpus, Trigger.BOOT, account.now, until, round(gain, 2))


def _last_home(account: Account, instance: Instance) -> Nodes:
    claim = account.record(instance).claim
    if claim and claim.until >= account.now:
        return claim.nodes
    seen = [old for old in account.tracker.history(instance.uuid) if old.vcpus == instance.vcpus]
    return home_of(account.sampled, seen[-1]) if seen else ()


def _crowded(account: Account, instance: Instance) -> set[int]:
    """Return the nodes that would have more than their share of the guests with one more.

    This counts sizes and not use, since idle guests wake up and untouched RAM gets touched.
    """
    nodes, settings = account.nodes, account.options.settings
    vcpus: dict[int, float] = collections.defaultdict(float)
    ram_mib: dict[int, float] = collections.defaultdict(float)
    for uuid, home in account.homes.items():
        if guest := account.instances.get(uuid):
            size = sum(guest.bound_vcpus.values()) or guest.vcpus * guest.kind.movable
            size_mib = guest.memory_mib
        else:
            lease, claim = account.records[uuid].lease, account.records[uuid].claim
            size, size_mib = lease.threads if lease else 0, claim.memory_mib if claim else 0
        for n, share in account.spread(home).items():
            vcpus[n] += share * size
            ram_mib[n] += share * size_mib
    all_cpus = sum(node.cpus for node in nodes.values())
    all_mib = sum(node.memory_mib for node in nodes.values())
    most_vcpus = max(1, (sum(vcpus.values()) + instance.vcpus) / all_cpus) + _CROWDED_BY
    mean_ram = (sum(ram_mib.values()) + instance.memory_mib) / all_mib
    most_ram = max(mean_ram, min(mean_ram + _CROWDED_BY, 1 - settings.keep_free))
    return {
        n
        for n, node in nodes.items()
        if vcpus[n] + instance.vcpus > most_vcpus * node.cpus
        or ram_mib[n] + instance.memory_mib > most_ram * node.memory_mib
    }
