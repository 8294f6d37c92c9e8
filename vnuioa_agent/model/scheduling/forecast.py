"""The locality that a new guest would get on a host, worked out from the host's report."""

import collections
import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple

from vnuioa_agent.model import fit
from vnuioa_agent.model.affinity import ByNode, locality, shares
from vnuioa_agent.model.backports import StrEnum
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.report import physnet_key
from vnuioa_agent.model.room import EPSILON
from vnuioa_agent.model.scheduling.candidate import Candidate, Shape

# What a quiet guest gives up of its weight by taking room beside a NIC: the first where the host
# has other nodes, and the second by the share of that room that it takes. Together they stay under
# what it would lose by spreading over two sockets.
_TAKING_COST, _SCARCITY_COST = 0.1, 0.12
# What a host with no room weighs less than it did with room on its worst node.
_CROWDING_COST = 0.1
# It loses this many percent more for each point of its load past the fill limit. Of two full hosts,
# the less busy has more CPU to give, and more leeway for a trade.
_LOAD_COST = 3.0
# A bound guest that finds its node full is killed, unless other guests are moved off in time. So it
# keeps at most this much of its weight there, which is less than on the far one of two sockets.
_SHORT_OF_MEMORY = 0.5
# What a guest that asks for one cache loses without it. Published gains are 12% to 18%.
_SPLIT_CACHE_COST = 0.15


class Shortfall(StrEnum):
    """Why a host cannot promise a guest the best locality that its hardware has."""

    NO_REPORT = "no report"
    STALE = "a stale report, or a clock that is off"
    NO_NIC = "no known NIC"
    NOT_ENFORCING = "no enforcing agent"
    NOT_MANAGED = "an agent that would leave this guest alone"
    NO_ROOM = "no room on the best nodes"
    TOO_WIDE = "nodes too small for this guest"
    FAR_CELL = "a claim that would pick a node away from the NIC"
    NO_MEMORY = "too little free memory on the node that the claim would pick"
    NO_CELL = "no node that fits its topology"


class Forecast(NamedTuple):
    """`weight` is the score, less what the guest takes from I/O guests. None if we cannot tell."""

    weight: float | None
    shortfall: Shortfall | None = None


@dataclasses.dataclass(frozen=True)
class Newcomer:
    """A guest that is yet to boot. `device_nodes` are those of its own PCI devices on this host."""

    vcpus: int
    cpu_demand: float
    memory_mib: float
    io_intensive: bool
    physnets: frozenset[str] = frozenset()
    device_nodes: Nodes = ()


class _Place(NamedTuple):
    """`needs` pairs an index into a candidate's `spare` with how much of it the guest takes."""

    needs: tuple[tuple[int, float], ...]
    forecast: Forecast
    scarcity_cost: float


class Forecaster:
    """One guest on hosts of one shape. Making one is costly, and asking it is cheap."""

    def __init__(self, shape: Shape, guest: Newcomer) -> None:
        self._shape, self._guest, self._settings = shape, guest, shape.settings
        self._devices = _devices(shape, guest)
        self._nic_nodes = {nic.node for nic in shape.nics}
        self._all_cpus = {n: node.cpus for n, node in shape.nodes.items() if node.cpus}
        capacity = sum(node.capacity for node in shape.nodes.values())
        self._load_per_vcpu = guest.cpu_demand / guest.vcpus / (capacity or 1)
        self._has_one_node = len(shape.nodes) == 1
        self._lacks_nic = guest.io_intensive and not (self._devices or self._has_one_node)

    def floating(self, host: Candidate, unreported_vcpus: int, managed: bool = True) -> Forecast:
        """Score the nodes that the agent would give the guest.

        Guests that the report does not cover yet are taken to be like this one, and to come first.
        """
        if self._has_one_node:  # It is always local, but may be as full as any other host.
            vcpus = unreported_vcpus + self._guest.vcpus
            if host.load + vcpus * self._load_per_vcpu <= self._settings.fill_limit + EPSILON:
                return Forecast(1.0)
            return self._less_for_load(Forecast(1 - _CROWDING_COST), host, unreported_vcpus)
        if self._lacks_nic:
            return _NO_NIC
        if not host.enforcing:
            return _NOT_ENFORCING
        if not managed:
            return _NOT_MANAGED
        spare, ahead = host.spare, unreported_vcpus / self._guest.vcpus
        for needs, forecast, scarcity_cost in self._places:
            room = 1e9  # In guests like this one. This loop is the scheduler's hot path.
            for index, amount in needs:
                if spare[index] < room * amount:
                    room = spare[index] / amount
            if room + EPSILON >= ahead + 1:
                if scarcity_cost and forecast.weight is not None:
                    weight = forecast.weight * (1 - scarcity_cost / (room - ahead))
                    return Forecast(weight, forecast.shortfall)
                return forecast
            # Wide sets overlap, so the guests that one of them takes are in the others' way too.
            if ahead and len(needs) == 2:
                ahead = max(0, ahead - int(room + EPSILON))
        return self._less_for_load(self._unconfined, host, unreported_vcpus)

    def within_one_cache(self, host: Candidate, forecast: Forecast) -> Forecast:
        """Return a floating guest's forecast, for one that asks for one cache."""
        if forecast.weight is None:
            return forecast
        # A host that does not say is neither favoured nor starved.
        lacks = 0.5 if host.cache_room is None else host.cache_room < self._guest.vcpus
        return forecast._replace(weight=forecast.weight * (1 - _SPLIT_CACHE_COST * lacks))

    def _less_for_load(self, full: Forecast, host: Candidate, unreported_vcpus: int) -> Forecast:
        excess = host.load + unreported_vcpus * self._load_per_vcpu - self._settings.fill_limit
        if full.weight and excess > 0:
            return Forecast(full.weight * max(0, 1 - _LOAD_COST * excess), full.shortfall)
        return full

    @functools.cached_property
    def on_any_cells(self) -> Forecast | None:
        """A pinned guest's forecast, if it is the same whichever nodes Nova's claim picks."""
        forecasts = {self.pinned({n: 1}) for n in self._cell_scores}
        return forecasts.pop() if len(forecasts) == 1 else None

    def pinned(self, vcpus_by_node: Mapping[int, int], free_share: float = 1.0) -> Forecast:
        """Score a guest whose cells Nova will pin to these nodes, where so much of its RAM fits."""
        if self._lacks_nic:
            return _NO_NIC
        scores, weight, nearest = self._cell_scores, 0.0, 0.0
        if not vcpus_by_node or not vcpus_by_node.keys() <= scores.keys():
            return Forecast(None, Shortfall.NO_CELL)
        for n, vcpus in vcpus_by_node.items():
            weight += vcpus * scores[n] * (1 - self._taking_cost((n,)))
            nearest = max(nearest, scores[n])
        # A guest of several cells cannot have them all beside one NIC, so one is enough.
        best_possible = nearest >= max(scores.values()) - EPSILON
        weight /= sum(vcpus_by_node.values())
        if free_share < 1:
            return Forecast(weight * free_share * _SHORT_OF_MEMORY, Shortfall.NO_MEMORY)
        return Forecast(weight, None if best_possible else Shortfall.FAR_CELL)

    @functools.cached_property
    def _cell_scores(self) -> dict[int, float]:
        """Each cell's memory is bound to its own node, so each is scored as a guest of its own."""
        nodes = self._shape.nodes
        return {n: self._score({n: 1}, {n: 1}) for n in nodes if nodes[n].memory_mib}

    @functools.cached_property
    def _places(self) -> list[_Place]:
        """The places that the agent tries, in its order."""
        nodes, latency, guest = self._shape.nodes, self._shape.latency, self._guest
        index = {n: number for number, n in enumerate(nodes)}
        ranked = []
        for cpu_nodes in fit.sets_at_start(
            nodes, latency, guest.vcpus, guest.cpu_demand, self._settings.fill_limit
        ):
            run = shares({n: nodes[n].cpus for n in cpu_nodes})
            homes = fit.memory_sets(nodes, latency, cpu_nodes)[0]
            needs = [(index[n], share * guest.cpu_demand) for n, share in run.items()]
            needs += [(len(nodes) + index[n], guest.memory_mib / len(homes)) for n in homes]
            score = round(self._score(run, dict.fromkeys(homes, 1)), 9)
            ranked.append((score, self._takes_nic_room(cpu_nodes), cpu_nodes, tuple(needs)))
        ranked.sort(key=lambda place: (-place[0], place[1]))
        return [
            _Place(
                needs,
                Forecast(
                    score * (1 - self._taking_cost(cpu_nodes)),
                    None if score == ranked[0][0] else Shortfall.NO_ROOM,
                ),
                _SCARCITY_COST * takes_nic_room,
            )
            for score, takes_nic_room, cpu_nodes, needs in ranked
        ]

    @functools.cached_property
    def _unconfined(self) -> Forecast:
        """With no place, the kernel spreads the guest over every node."""
        if not self._all_cpus:
            return Forecast(None, Shortfall.TOO_WIDE)
        score = self._score(self._all_cpus, self._all_cpus)
        if len(self._all_cpus) == 1:
            return Forecast(score)
        if not self._places:
            return Forecast(score, Shortfall.TOO_WIDE)
        # That can outscore a far node. A full host must not win by it, or a burst would herd there.
        worst = min(place.forecast.weight or 0 for place in self._places)
        return Forecast(min(score, worst * (1 - _CROWDING_COST)), Shortfall.NO_ROOM)

    def _score(self, run: ByNode, memory: ByNode) -> float:
        weight = self._settings.nic_weight(self._guest.io_intensive)
        return locality(self._shape.latency, run, memory, self._devices, weight).score

    def _takes_nic_room(self, nodes: Nodes) -> bool:
        return not self._guest.io_intensive and not self._nic_nodes.isdisjoint(nodes)

    def _taking_cost(self, nodes: Nodes) -> float:
        has_other_nodes = not self._cell_scores.keys() <= self._nic_nodes
        return _TAKING_COST * (has_other_nodes and self._takes_nic_room(nodes))


_NOT_ENFORCING = Forecast(None, Shortfall.NOT_ENFORCING)
_NOT_MANAGED = Forecast(None, Shortfall.NOT_MANAGED)
_NO_NIC = Forecast(None, Shortfall.NO_NIC)

# A cloud has few shapes and few flavors, so nearly every request finds its own here.
forecaster = functools.lru_cache(maxsize=4096)(Forecaster)


def _devices(shape: Shape, guest: Newcomer) -> ByNode:
    """Return the nodes of the NICs that the guest would use."""
    if own := [n for n in guest.device_nodes if n in shape.nodes]:
        return collections.Counter(own)
    wanted = {physnet_key(name) for name in guest.physnets}
    nics = [nic for nic in shape.nics if nic.physnet_key in wanted] or shape.nics
    return collections.Counter(nic.node for nic in nics)
