"""The document of the RPC method `offer`: the guests that another host might serve better, and
the room that this one has for theirs."""

import collections
import contextlib
import time
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from vnuioa_agent.api.explain import alternatives
from vnuioa_agent.api.methods import Api
from vnuioa_agent.api.view import View
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.model.errors import NotFound, Unavailable
from vnuioa_agent.model.flavor import Workload
from vnuioa_agent.model.plan import Action, Decision
from vnuioa_agent.model.snapshot import Kind
from vnuioa_agent.rebalance import inventory
from vnuioa_agent.rebalance.offer_format import VGPU, HostOffer, Misplaced, Needs
from vnuioa_agent.sampler.devices import pci_io_devices
from vnuioa_agent.state.timeline.reader import Timeline, open_timeline

_LASTING_SHARE = 0.9
_IDLE_CPUS = 0.05
# Another host's report tells where its NICs are, and not its disks.
_THROUGH_PORTS = 0.75
_CAUSES = {
    Kind.NOVA_NUMA: "Nova pinned it",
    Kind.PASSTHROUGH: "its memory cannot move",
    Kind.FLOATING: "the better nodes are full",
}


class OfferApi(NamedTuple):
    """The RPC method by which a controller asks for an offer."""

    host: Api

    def offer(self, minutes: float = 0) -> dict[str, Any]:
        """Return the guests that have sat badly for so long, and this host's room for others."""
        view, machine, now = self.host.view(), self.host.machine, time.time()
        demand = {} if minutes else {i.uuid: i.cpu_demand for i in view.snapshot.instances}
        if minutes:
            # A host with no past is still one that guests can go to.
            with contextlib.suppress(NotFound), open_timeline(machine.timeline_file) as timeline:
                demand = settled_demand(timeline, now - 60 * minutes, now)
        if "libvirt" in view.failing:
            raise Unavailable("libvirt does not answer there")
        return offer(view, machine, self.host.switches.kept_out(), demand).as_json()


def settled_demand(timeline: Timeline, start: float, end: float) -> dict[str, float]:
    """Return the mean CPU use of each guest that has had one home for nearly all of this time."""
    window = timeline.window_inside(start, end)
    least_ms = _LASTING_SHARE * 1000 * (window.end - window.start)
    totals = timeline.totals(window)
    return {uuid: span.cpu_ms / span.ms for uuid, span in totals if span.ms >= least_ms > 0}


def offer(
    view: View, machine: Machine, kept_out: Collection[str], demand: Mapping[str, float]
) -> HostOffer:
    """Only the guests in `demand` count, with the CPU use that it gives."""
    sample, root = view.sample, machine.root
    domains = [d for d in (*sample.domains.values(), *sample.stopped) if d.managed_by_nova]
    pools = inventory.pool_devices(root, machine.device_specs, sample.topology.nodes)
    passed = {
        domain.uuid: [pci.address for pci, _ in pci_io_devices(machine, sample.topology, domain)]
        for domain in domains
    }
    misplaced: list[Misplaced] = []
    for decision in view.plan.decisions:
        uuid, instance = decision.instance.uuid, decision.instance
        domain = sample.domains.get(uuid)
        if not domain or uuid in kept_out or machine.scope.is_listed_out(domain):
            continue
        if demand.get(uuid, 0) >= _IDLE_CPUS and _is_stuck(view, decision):
            kinds = [
                pools[a].kind if a in pools else VGPU if domain.mdevs else a for a in passed[uuid]
            ]
            misplaced += (
                Misplaced(
                    uuid=uuid,
                    name=instance.display_name or instance.name,
                    score=round(decision.before.score, 4),
                    cpu_demand=round(demand[uuid], 3),
                    cause=_CAUSES[instance.kind],
                    needs=needs,
                    not_live=_why_not_live(domain, kinds),
                )
                for needs in _needs(view, decision, domain, kinds)
            )
    devices = _free_devices(pools, {address for each in passed.values() for address in each})
    if vgpu_nodes := sample.traffic.wiring.vgpu_nodes:
        devices[VGPU] = dict.fromkeys(vgpu_nodes, 1)  # Placement counts these.
    return HostOffer(
        misplaced=misplaced,
        cells=inventory.host_cells(root, sample.topology, sample.nova.cpus, domains),
        devices=devices,
        ratios=sample.nova.ratios,
        cpu_flags=inventory.cpu_flags(root),
    )


def _is_stuck(view: View, decision: Decision) -> bool:
    """Return whether a guest would score better on other nodes, and the agent cannot take it."""
    kind, enough = decision.instance.kind, decision.before.score + view.settings.min_gain
    if kind not in _CAUSES or decision.outcome.action is not Action.STAY or enough > 1:
        return False
    better = [place for place in alternatives(view, decision) if place["score"] >= enough]
    return bool(better) and (kind is not Kind.FLOATING or all(p["obstacle"] for p in better))


def _needs(view: View, decision: Decision, domain: Domain, kinds: list[str]) -> Iterator[Needs]:
    """Yield nothing for a guest that Nova cannot migrate, or whose score elsewhere is unknown."""
    instance, wiring = decision.instance, view.sample.traffic.wiring
    channels = wiring.channels.get(domain.uuid, ())
    used = {device for c in channels if not c.is_disk for device in c.route.devices}
    if not all(c.route.devices for c in channels if not c.is_disk):  # It may be on any network.
        used.update(wiring.guest_nics())
    port_nodes = {device.node for device in used}
    through_ports = sum(share for n, share in instance.device_share.items() if n in port_nodes)
    # Another agent would take it for quiet as it arrived, and its memory would then stay there.
    undeclared = instance.kind is Kind.PASSTHROUGH and not kinds and domain.workload != Workload.IO
    if decision.io_intensive and (undeclared or through_ports < _THROUGH_PORTS):
        return
    if domain.has_shares or (domain.pinned and not domain.claim.cells):
        return
    yield Needs(
        vcpus=domain.vcpus,
        memory_mib=domain.memory_mib,
        io_intensive=decision.io_intensive,
        physnets=tuple(sorted({name for nic, name in wiring.physnets if name and nic in used})),
        cells=tuple(cell for _, cell in domain.claim.cells),
        emulator_cpus=domain.claim.emulator_cpus,
        devices=tuple(sorted(kinds)),
    )


def _why_not_live(domain: Domain, kinds: list[str]) -> str | None:
    """Nova can migrate some devices live, but unplugs a port meanwhile and refuses many others."""
    if kinds:
        return "it has a device passed through"
    return "it has a TPM or encrypted memory" if domain.has_secrets else None


def _free_devices(
    pools: Mapping[str, inventory.PoolDevice], used: Collection[str]
) -> dict[str, dict[int, int]]:
    """A card that is in use whole has no functions to give, and the reverse."""
    busy_cards = {pools[address].physical for address in used if address in pools}
    free: dict[str, dict[int, int]] = collections.defaultdict(collections.Counter)
    for address, (kind, node, physical) in pools.items():
        if node is not None and not (address in used or physical in used or address in busy_cards):
            free[kind][node] += 1
    return dict(free)
