"""The files of /sys, /proc and /run for a simulated host, in the kernel's own formats."""

import functools
import itertools
import mmap
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from vnuioa_agent.model.idlist import format_ids, parse_ids
from vnuioa_demo.guest import HUGE_PAGE_MIB, RAM_START, SimulatedGuest

BRIDGE = "br0"
_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_JIFFIES_PER_S = 250
_QEMU = "qemu-system-x86"


class Tree:
    """A directory that the agent can take as a host's root."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def write(self, path: str, content: object) -> None:
        """Write one file in place. As with the kernel's, a reader never finds it empty."""
        name, data = f"{self.root}/{path}", f"{content}\n".encode()
        try:
            descriptor = os.open(name, os.O_WRONLY)
        except FileNotFoundError:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(name, os.O_WRONLY | os.O_CREAT, 0o644)
        try:
            os.ftruncate(descriptor, os.write(descriptor, data))
        finally:
            os.close(descriptor)

    def write_hardware(
        self, cpus: Sequence[range], distance: Sequence[Sequence[int]], nics: Mapping[str, int]
    ) -> None:
        """Write what does not change: each node's CPUs and distances, and each NIC's node."""
        self.write("sys/devices/system/cpu/online", format_ids(c for node in cpus for c in node))
        self.write("sys/fs/cgroup/cgroup.controllers", "cpuset cpu io memory")
        for n, row in enumerate(distance):
            self.write(f"sys/devices/system/node/node{n}/cpulist", format_ids(cpus[n]))
            self.write(f"sys/devices/system/node/node{n}/distance", " ".join(map(str, row)))
        self.write(f"sys/class/net/{BRIDGE}/bridge/stp_state", 0)
        for name, node in nics.items():
            self.write(f"sys/class/net/{name}/device/numa_node", node)
            self.add_link(name, master=BRIDGE)

    def write_cores(self, cores: Iterable[range]) -> None:
        """Write which CPUs are threads of one core."""
        for cpus in cores:
            for cpu in cpus:
                path = f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
                self.write(path, format_ids(cpus))

    def write_caches(self, caches: Iterable[range]) -> None:
        """Write which CPUs share a last-level cache."""
        for cpus in caches:
            files = {"level": 3, "type": "Unified", "size": "32768K"}
            for name, content in {**files, "shared_cpu_list": format_ids(cpus)}.items():
                for cpu in cpus:
                    self.write(f"sys/devices/system/cpu/cpu{cpu}/cache/index3/{name}", content)

    def write_cpu_time(
        self, busy_s: Sequence[float], uptime_s: float, waited_s: Sequence[float] = ()
    ) -> None:
        """Write /proc/stat and /proc/schedstat. `waited_s` is each CPU's run-queue delay."""
        uptime = round(uptime_s * _TICKS_PER_S)
        lines = (
            f"cpu{cpu} {busy} 0 0 {uptime - busy} 0 0 0 0 0 0"
            for cpu, busy in enumerate(round(seconds * _TICKS_PER_S) for seconds in busy_s)
        )
        self.write("proc/stat", "\n".join(lines))
        header = "version 15", f"timestamp {uptime_s * _JIFFIES_PER_S:.0f}"
        queues = (
            f"cpu{cpu} 0 0 0 0 0 0 {ran * 1e9:.0f} {waited * 1e9:.0f} 0"
            for cpu, (ran, waited) in enumerate(
                itertools.zip_longest(busy_s, waited_s, fillvalue=0)
            )
        )
        self.write("proc/schedstat", "\n".join([*header, *queues]))

    def write_memory(self, node: int, total_mib: int, free_mib: int) -> None:
        """Write a node's meminfo."""
        lines = (f"MemTotal: {total_mib << 10} kB", f"MemFree: {free_mib << 10} kB")
        text = "\n".join(f"Node {node} {line}" for line in lines)
        self.write(f"sys/devices/system/node/node{node}/meminfo", text)

    def write_definition(self, name: str, xml: str) -> None:
        """Write what libvirt keeps of a defined domain."""
        self.write(f"etc/libvirt/qemu/{name}.xml", xml.replace(' id="1"', "", 1))

    def write_status(self, guest: SimulatedGuest, xml: str) -> None:
        """Write what libvirt keeps of a started domain."""
        running = xml.replace(' id="1"', f' id="{guest.pid}"', 1)
        status = f'<domstatus pid="{guest.pid}">{running}</domstatus>'
        self.write(f"run/libvirt/qemu/{guest.domain.name}.xml", status)

    def add_guest(self, guest: SimulatedGuest) -> None:
        """Write what libvirt and the kernel make when a guest starts."""
        end = RAM_START + (guest.domain.memory_mib // HUGE_PAGE_MIB * HUGE_PAGE_MIB << 20)
        self.write(f"run/libvirt/qemu/{guest.domain.name}.pid", guest.pid)
        self.write(f"proc/{guest.pid}/cmdline", f"qemu-system-x86_64\0-uuid\0{guest.domain.uuid}\0")
        self.write(f"proc/{guest.pid}/cgroup", f"0::/{guest.cgroup}/emulator")
        self.write(f"proc/{guest.pid}/maps", f"{RAM_START:x}-{end:x} rw-p 00000000 00:00 0")
        self.write(f"sys/fs/cgroup/{guest.cgroup}/cpuset.cpus", "")
        # Every thread is in a child cgroup, and the main one is idle.
        self.write(f"sys/fs/cgroup/{guest.cgroup}/cgroup.threads", "")
        main = f"proc/{guest.pid}/task/{guest.pid}"
        self.write(f"{main}/stat", _stat(guest.pid, _QEMU, 0, guest.vcpu_on[0]))
        self.write(f"{main}/schedstat", "0 0 0")
        self.write(f"sys/fs/cgroup/{guest.cgroup}/emulator/cpu.stat", _cpu_stat(0, 0))
        vcpus = ((f"vcpu{vcpu}", f"CPU {vcpu}/KVM") for vcpu in range(len(guest.vcpu_on)))
        for tid, (child, name) in enumerate([("emulator", _QEMU), *vcpus], guest.pid):
            self.write(f"proc/{guest.pid}/task/{tid}/comm", name)
            self.write(f"sys/fs/cgroup/{guest.cgroup}/{child}/cgroup.threads", tid)
        for name in guest.domain.interfaces:
            self.add_link(name, master=BRIDGE)
        self.write_counters(guest)
        self.write_residence(guest)

    def remove_guest(self, guest: SimulatedGuest) -> None:
        """Remove what vanishes when a guest ends."""
        (self.root / f"run/libvirt/qemu/{guest.domain.name}.xml").unlink()
        for directory in (f"proc/{guest.pid}", f"sys/fs/cgroup/{guest.cgroup}"):
            # The kernel's files stop answering, even for a reader that holds them open.
            for path in (self.root / directory).rglob("*"):
                if path.is_file():
                    path.write_text("")
            shutil.rmtree(self.root / directory)

    def write_counters(self, guest: SimulatedGuest) -> None:
        """Write a guest's CPU time, and where its vCPUs are and how long they have waited."""
        pid = guest.pid
        self.write(f"proc/{pid}/stat", _stat(pid, _QEMU, guest.cpu_s, guest.vcpu_on[0]))
        for vcpu, cpu in enumerate(guest.vcpu_on):
            tid, cpu_s = pid + 1 + vcpu, guest.cpu_s / len(guest.vcpu_on)
            self.write(f"proc/{pid}/task/{tid}/stat", _stat(tid, f"CPU {vcpu}/KVM", cpu_s, cpu))
        self.write_waits(guest)
        if not guest.throttled_s:
            self._write_cpu_stats(guest)

    def write_waits(self, guest: SimulatedGuest) -> None:
        """Write a guest's schedstat files, and any throttling."""
        vcpus = len(guest.vcpu_on)
        schedstat = f"{guest.cpu_s / vcpus * 1e9:.0f} {guest.wait_s * 1e9:.0f} 0"
        for vcpu in range(vcpus):
            self.write(f"proc/{guest.pid}/task/{guest.pid + 1 + vcpu}/schedstat", schedstat)
        if guest.throttled_s:
            self._write_cpu_stats(guest)

    def write_cpu_use(self, guest: SimulatedGuest) -> None:
        """Write the CPU time of a guest's whole cgroup."""
        if guest.throttled_s:
            self._write_cpu_stats(guest)
        else:
            self.write(f"sys/fs/cgroup/{guest.cgroup}/cpu.stat", _cpu_stat(guest.cpu_s, 0))

    def _write_cpu_stats(self, guest: SimulatedGuest) -> None:
        """A cgroup counts only the throttling by its own quota, summed over its CPUs."""
        vcpus, group = len(guest.vcpu_on), f"sys/fs/cgroup/{guest.cgroup}"
        throttled_s = guest.throttled_s
        by_vcpu = guest.limits.vcpu_quota * vcpus <= guest.limits.global_quota
        self.write(
            f"{group}/cpu.stat", _cpu_stat(guest.cpu_s, 0 if by_vcpu else throttled_s * vcpus)
        )
        cpu_stat = _cpu_stat(guest.cpu_s / vcpus, throttled_s if by_vcpu else 0)
        for vcpu in range(vcpus):
            self.write(f"{group}/vcpu{vcpu}/cpu.stat", cpu_stat)

    def write_packets(self, packets: Mapping[str, float]) -> None:
        """Write /proc/net/dev."""
        lines = (
            f"{name:>6}: " + " ".join([f"0 {int(count / 2)} 0 0 0 0 0 0"] * 2)
            for name, count in packets.items()
        )
        self.write("proc/net/dev", "\n".join(["Inter-| Receive | Transmit", " face |", *lines]))

    def add_link(self, name: str, master: str | None = None, lower: str | None = None) -> None:
        """Write a virtual link, as a port of a bridge or a bond, or stacked on another link."""
        directory = self.root / "sys/class/net"
        for link in filter(None, (name, master, lower)):
            (directory / link).mkdir(parents=True, exist_ok=True)
        for path, target in (
            (f"{name}/master", master),
            (f"{master}/lower_{name}", master and name),
            (f"{name}/lower_{lower}", lower),
        ):
            if target and not (directory / path).is_symlink():
                (directory / path).symlink_to(f"../{target}")

    def write_residence(self, guest: SimulatedGuest) -> None:
        """Write where a guest's RAM lies."""
        size = {node: mib << 20 for node, mib in guest.resident_mib().items()}
        in_bytes = " ".join(f"N{n}={amount}" for n, amount in size.items())
        in_pages = " ".join(f"N{n}={amount // mmap.PAGESIZE}" for n, amount in size.items())
        self.write(f"sys/fs/cgroup/{guest.cgroup}/memory.numa_stat", _numa_stat(in_bytes, size))
        self.write(
            f"proc/{guest.pid}/numa_maps",
            f"{RAM_START:x} default anon={sum(size.values()) // mmap.PAGESIZE} {in_pages} "
            f"kernelpagesize_kB={mmap.PAGESIZE >> 10}",
        )

    def cpuset(self, guest: SimulatedGuest) -> frozenset[int]:
        """Return what was last written to a guest's cpuset."""
        descriptor = os.open(f"{self.root}/sys/fs/cgroup/{guest.cgroup}/cpuset.cpus", os.O_RDONLY)
        try:
            return _parse_cpus(os.read(descriptor, 1 << 14))
        finally:
            os.close(descriptor)


@functools.lru_cache(maxsize=256)
def _parse_cpus(data: bytes) -> frozenset[int]:
    return parse_ids(data.decode())


def _cpu_stat(used_s: float, throttled_s: float) -> str:
    return (
        f"usage_usec {used_s * 1e6:.0f}\nuser_usec {used_s * 1e6:.0f}\nsystem_usec 0\n"
        f"throttled_usec {throttled_s * 1e6:.0f}"
    )


def _numa_stat(anonymous: str, nodes: Iterable[int]) -> str:
    zeros = " ".join(f"N{n}=0" for n in nodes)
    others = ("file", "kernel_stack", "pagetables", "shmem", *(f"other_{i}" for i in range(22)))
    return "\n".join([f"anon {anonymous}", *(f"{name} {zeros}" for name in others)])


def _stat(tid: int, name: str, cpu_s: float, cpu: int) -> str:
    """Fill in proc_pid_stat(5)'s utime (14), starttime (22) and processor (39)."""
    ticks = round(cpu_s * _TICKS_PER_S)
    return f"{tid} ({name}) S {'0 ' * 10}{ticks} {'0 ' * 7}{tid} {'0 ' * 16}{cpu}{' 0' * 13}"
