"""What the demo shows: the same boots with and without vNUIOA, an overload, and a burst."""

import dataclasses
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from vnuioa_agent.daemon.agent import Agent
from vnuioa_agent.model.move import MoveResult
from vnuioa_agent.model.plan import Decision
from vnuioa_demo import placement, scheduler
from vnuioa_demo.agent import advance, start_agent
from vnuioa_demo.guest import SimulatedGuest, nova_xml
from vnuioa_demo.host import FOUR_SOCKET_RING, TWO_SOCKETS, Hardware, SimulatedHost

_PINNED = '<numatune><memory mode="strict" nodeset="{}"/></numatune>'
_IO = {"vnuioa:workload": "io"}
_CPU = {"vnuioa:workload": "cpu"}
_GUEST_MIB = 1024
# Enough for a calm agent to plan again, for that to settle, and for one sample of the result.
_CYCLES_TO_SETTLE = 9
_BURST_S = 6


@dataclasses.dataclass(frozen=True)
class _HostPlan:
    """`pinned` gives the vCPUs of a guest that Nova has pinned to each node, each 90% busy."""

    hardware: Hardware
    pinned: Mapping[int, int]


# All three have 32 CPUs and 128 GiB, so Nova's own weighers see only which is emptiest.
_HOSTS = {
    "host-a": _HostPlan(Hardware(FOUR_SOCKET_RING, 8, 32768), pinned={0: 6}),
    "host-b": _HostPlan(Hardware(TWO_SOCKETS, nics={"eth0": 1}), pinned={0: 4, 1: 6}),
    "host-c": _HostPlan(Hardware(TWO_SOCKETS), pinned={0: 10, 1: 6}),
}
_BOOTS = (("web-1", _IO), ("web-2", _IO), ("batch-1", _CPU), ("cache-1", _IO))


class _Cloud:
    """Simulated hosts, each under a real agent. Without vNUIOA the agents only keep the score."""

    def __init__(self, directory: Path, placement_url: str | None) -> None:
        self.scheduler = scheduler.Scheduler(with_vnuioa=placement_url is not None)
        self.hosts: dict[str, SimulatedHost] = {}
        self.agents: dict[str, Agent] = {}
        self.booted: dict[str, tuple[SimulatedHost, SimulatedGuest]] = {}
        for name, plan in _HOSTS.items():
            host = self.hosts[name] = SimulatedHost(directory / name, name, plan.hardware)
            host.turn_on_balancing()
            host.stop_wandering()
            host.stop_bursts()
            for node, vcpus in plan.pinned.items():
                xml = nova_xml(f"{name}-pinned-{node}", vcpus, 8192, {}, _PINNED.format(node))
                host.boot(xml, cpu_demand=0.9 * vcpus, node=node)
            mode = "enforce" if placement_url else "observe"
            self.agents[name] = start_agent(host, mode, placement_url)
            self.run(host, 1)

    def run(self, host: SimulatedHost, cycles: int) -> None:
        agent = self.agents[host.name]
        advance(host, agent, cycles * agent.interval_s + 1)  # The report follows within a second.

    def boot(self, name: str, extra_specs: Mapping[str, str]) -> None:
        states = [scheduler.host_state(host) for host in self.hosts.values()]
        spec = scheduler.request_spec(4, _GUEST_MIB, extra_specs)
        host = self.hosts[self.scheduler.rank(states, spec)[0]]
        xml = nova_xml(name, 4, _GUEST_MIB, extra_specs)
        guest = host.boot(xml, cpu_demand=2, packets_per_s=50_000 if extra_specs == _IO else 10)
        self.booted[name] = host, guest
        self.run(host, _CYCLES_TO_SETTLE)

    def decisions(self, host: SimulatedHost) -> Iterator[Decision]:
        plan = self.agents[host.name].plan
        assert plan is not None
        return iter(plan.decisions)

    def where(self, name: str) -> dict[str, Any]:
        host, guest = self.booted[name]
        decision = next(d for d in self.decisions(host) if d.instance.name == name)
        return {"host": host.name, "nodes": host.nodes_of(guest), **decision.measured_json()}

    def loads(self, host: SimulatedHost) -> list[float]:
        sample = self.agents[host.name].sample
        assert sample is not None
        return [node.load for node in sample.snapshot.nodes.values()]


def tell() -> dict[str, Any]:
    """Run the demo, and return what happened."""
    with (
        tempfile.TemporaryDirectory(prefix="vnuioa-demo-") as temporary,
        placement.serve(placement.placement_app(Path(temporary))) as url,
    ):
        directory = Path(temporary)
        scheduler.configure_nova(url, directory)
        stock, ours = _Cloud(directory / "stock", None), _Cloud(directory / "vnuioa", url)
        hosts = [
            {"name": name, "nic_node": host.hardware.nics["eth0"], "load": ours.loads(host)}
            for name, host in ours.hosts.items()
        ]
        for name, extra_specs in _BOOTS:
            stock.boot(name, extra_specs)
            ours.boot(name, extra_specs)
        boots = [{"stock": stock.where(name), "vnuioa": ours.where(name)} for name, _ in _BOOTS]
        scenes = {"overload": _overload(ours), "burst": _burst(ours)}
        return {"simulated": True, "hosts": hosts, "boots": boots, **scenes}


def _overload(cloud: _Cloud) -> dict[str, Any]:
    """Make the guests on the first guest's node run flat out, and watch the agent respond."""
    host, first = cloud.booted[_BOOTS[0][0]]
    agent = cloud.agents[host.name]
    results: list[MoveResult] = []
    advance(host, agent, agent.controller.host.options.cooldown_s)
    agent.controller.listeners.append(results.append)

    for guest in host.guests.values():
        if host.nodes_of(guest) == host.nodes_of(first):
            guest.cpu_demand = guest.domain.vcpus
    cloud.run(host, 2)
    before = cloud.loads(host)
    cloud.run(host, _CYCLES_TO_SETTLE)
    return {
        "host": host.name,
        "node": before.index(max(before)),
        "load_before": before,
        "moves": [{**result.as_json(), "summary": str(result)} for result in results],
        "load_after": cloud.loads(host),
    }


def _burst(cloud: _Cloud) -> dict[str, Any]:
    """Have host processes take the CPUs of a leased guest as it bursts, and follow each second."""
    host, guest = next(
        (host, guest)
        for host, guest in reversed(cloud.booted.values())
        if 0 < len(host.tree.cpuset(guest)) <= host.hardware.cpus_per_node
    )
    agent, cpus, (node,) = cloud.agents[host.name], host.tree.cpuset(guest), host.nodes_of(guest)
    results: list[MoveResult] = []
    agent.controller.listeners.append(results.append)
    guest.cpu_demand = guest.domain.vcpus
    host.start_hog(cpus, len(cpus) * 3 // 4)
    seconds = []
    for _ in range(_BURST_S):
        leased, used_s = host.tree.cpuset(guest) == cpus, guest.cpu_s
        advance(host, agent, 1)
        seconds.append({"leased": leased, "cpus": round(guest.cpu_s - used_s, 1)})
    name = guest.domain.name
    releases = [str(result) for result in results if result.decision.instance.name == name]
    return {
        "host": host.name,
        "node": node,
        "name": name,
        "wants_cpus": guest.cpu_demand,
        "seconds": seconds,
        "releases": releases,
    }
