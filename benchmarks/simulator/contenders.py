"""The ways to run a host that are compared. Ours run the daemon's own tasks."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from benchmarks.simulator import throughput
from benchmarks.simulator.throughput import NIC_NODE, Running
from benchmarks.simulator.workload import HOST_CPUS, HOST_MIB, Guest
from vnuioa_agent.model.affinity import shares
from vnuioa_agent.model.idlist import format_ids
from vnuioa_agent.model.move import MoveResult
from vnuioa_agent.model.report import Report
from vnuioa_demo.agent import advance, start_agent
from vnuioa_demo.guest import SimulatedGuest, nova_xml
from vnuioa_demo.host import Hardware, SimulatedHost

_REQUESTS_PER_CPU_S = 100_000


@dataclasses.dataclass(frozen=True)
class Contender:
    """`binds` confines each guest that its flavor calls I/O to the NIC's node, come what may.

    With a `conf` the host has an agent, and the scheduler has our weigher.
    """

    balancing: bool = True
    binds: bool = False
    conf: str | None = None


CONTENDERS = {
    "stock": Contender(balancing=False),
    "balancing": Contender(),
    "static": Contender(binds=True),
    "weigher": Contender(conf="[DEFAULT]\nmode = observe\n"),
    "paper": Contender(conf="[DEFAULT]\npolicy = paper\n"),
    "affinity": Contender(conf=""),
}


class ComputeNode:
    """A simulated host under a contender."""

    def __init__(self, root: Path, nodes: int, contender: Contender, seed: int) -> None:
        self.latency = throughput.LATENCY[nodes]
        distance = [[round(10 * ns / min(row)) for ns in row] for row in self.latency]
        hardware = Hardware(distance, HOST_CPUS // nodes, HOST_MIB // nodes, {"eth0": NIC_NODE})
        self.host = SimulatedHost(root, root.name, hardware, seed)
        self.guests: dict[Guest, SimulatedGuest] = {}
        self.moves: list[MoveResult] = []
        self.copied_mib = 0
        self._contender, self._agent = contender, None
        if contender.balancing:
            self.host.turn_on_balancing()
        if contender.conf is not None:
            self._agent = start_agent(self.host, "enforce", None, contender.conf, self.moves.append)

    def boot(self, guest: Guest) -> None:
        """Start a guest. It is idle until it is given its demand."""
        bound = self._contender.binds and guest.declared_io
        xml = nova_xml(guest.name, guest.vcpus, guest.memory_mib, extra_specs(guest))
        started = self.guests[guest] = self.host.boot(xml, 0, node=NIC_NODE if bound else None)
        if bound:
            cpuset = f"sys/fs/cgroup/{started.cgroup}/cpuset.cpus"
            self.host.tree.write(cpuset, format_ids(self.host.cpus[NIC_NODE]))

    def begin(self, step: int) -> None:
        """End the guests whose life is over, and give the others their demand for a step."""
        for guest, simulated in list(self.guests.items()):
            if step >= guest.arrives + len(guest.life):
                self.host.destroy(self.guests.pop(guest))
            else:
                simulated.cpu_demand, nature = guest.at(step)
                simulated.packets_per_s = _REQUESTS_PER_CPU_S * nature.io * simulated.cpu_demand

    def run(self, seconds: int, step: int) -> list[Running]:
        """Let time pass, and return how each guest ran at the end of it."""
        before = {guest: simulated.copied_mib for guest, simulated in self.guests.items()}
        if self._agent:
            advance(self.host, self._agent, seconds)
        else:
            for _ in range(seconds):
                self.host.run(1, sampled=False)
        running = []
        for guest, simulated in self.guests.items():
            self.copied_mib += (mib := simulated.copied_mib - before[guest])
            where = shares(simulated.running_on), shares(simulated.resident_mib())
            copying = mib / 1024 * throughput.COPY_CPU_S_PER_GIB / seconds
            running.append(Running(guest.at(step)[1], simulated.work, *where, copying))
        return running

    def report(self) -> Report:
        """Return what the scheduler is told. The weigher alone claims to enforce, or it is idle."""
        assert self._agent is not None
        return dataclasses.replace(self._agent.report(), enforcing=True)

    def stop(self) -> None:
        """End its agent."""
        if self._agent:
            self._agent.stop()


def extra_specs(guest: Guest) -> Mapping[str, str]:
    """Return those of a guest's flavor."""
    return {"vnuioa:workload": "io"} if guest.declared_io else {}
