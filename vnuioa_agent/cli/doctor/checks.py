"""What `vnuioa doctor` checks. No check changes anything."""

import enum
import functools
import os
import pwd
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from oslo_config import cfg

from vnuioa_agent.api import unix_socket
from vnuioa_agent.cli.doctor.access import why_refused
from vnuioa_agent.cli.doctor.caches import describe_caches
from vnuioa_agent.cli.doctor.cpus import lack_of_cpus
from vnuioa_agent.cli.doctor.cpusets import Obstacle, find_obstacle
from vnuioa_agent.cli.doctor.interrupts import survey
from vnuioa_agent.cli.doctor.troubles import READ_LOG, troubles_in
from vnuioa_agent.conf.machine import scope_of
from vnuioa_agent.conf.nova import NovaFiles
from vnuioa_agent.conf.nova_layout import find_layout
from vnuioa_agent.conf.placement import agents_placement
from vnuioa_agent.host.cgroup import MOUNT, has_cpuset_controller
from vnuioa_agent.host.cpus import floating_cpus
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.files import read, read_optional
from vnuioa_agent.host.hypervisor import Libvirt
from vnuioa_agent.host.latency.checked import why_unmeasured
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.numad import Numad
from vnuioa_agent.host.pages import Libnuma
from vnuioa_agent.host.paths.device import Device
from vnuioa_agent.host.unmovable import host_merged_mib, slow_nodes
from vnuioa_agent.model import missing_specs
from vnuioa_agent.model.errors import Error, one_line
from vnuioa_agent.model.idlist import format_ids, name_nodes
from vnuioa_agent.model.topology import Topology
from vnuioa_agent.reporting.identity import find_compute_uuid
from vnuioa_agent.reporting.placement import Rejected
from vnuioa_agent.sampler.devices import Traffic
from vnuioa_agent.sampler.fabric import Fabric
from vnuioa_agent.state.journal import read_entries

# What the daemon starts with, by bit.
_CAPABILITIES = {
    "CHOWN": 0,
    "DAC_OVERRIDE": 1,
    "SETGID": 6,
    "SETUID": 7,
    "SYS_PTRACE": 19,
    "SYS_NICE": 23,
}
_LEAST_FREE_BYTES = 16 << 20
_MOST_NAMES = 5


class Result(enum.IntEnum):
    """The values are the exit codes of `nova-status upgrade check`."""

    SUCCESS = 0
    WARNING = 1
    FAILURE = 2


class Finding(NamedTuple):
    """What one check found."""

    result: Result
    details: str
    fix: str | None = None


_NO_GUEST_LIST = Finding(
    Result.WARNING, "not checked, as libvirt did not list the guests", "See the check of libvirt."
)


def _fine(details: str) -> Finding:
    return Finding(Result.SUCCESS, details)


class Checks:
    """The checks of one host."""

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        self._conf, self._machine, self._root = conf, machine, machine.root
        self._scope = scope_of(conf)
        self._domains: list[Domain] = []
        self._listed = False
        self._tracer = Fabric(machine)

    def run(self) -> Iterator[tuple[str, Finding]]:
        """Yield each check's name and finding. The fix here is for an error that it raises."""
        checks: list[tuple[str, Callable[[], Finding], str]] = [
            ("privileges", self._privileges, "Install libnuma."),
            ("cgroups", self._cgroups, "Mount the host's /sys/fs/cgroup."),
            (
                "libvirt",
                self._libvirt,
                "Start libvirtd or virtqemud, or correct [libvirt] connection_uri.",
            ),
            ("guest lists", self._guest_lists, "Correct [guests]."),
            ("extra specs", self._extra_specs, "Correct [guests]."),
            ("guest cpusets", self._guest_cpusets, "Mount the host's /proc and /sys/fs/cgroup."),
            ("nova.conf", self._nova, "Correct that, or name the files in [nova] config_files."),
            ("credentials", self._credentials, "Copy [placement] from this host's nova.conf."),
            ("nodes", self._nodes, "Correct [hardware], or mount the host's /sys."),
            ("caches", self._caches, "Correct [hardware], or mount the host's /sys."),
            ("NIC nodes", self._nic_nodes, "Correct [hardware], or mount the host's /sys."),
            ("interrupts", self._interrupts, "Correct [hardware], or mount the host's /proc."),
            ("other tuners", self._tuners, "Mount the host's /proc."),
            ("memory", self._memory, "Mount the host's /sys."),
            ("journal", self._journal, "Restart the agent, which sets a damaged journal aside."),
            ("agent", self._agent, READ_LOG),
        ]
        for name, check, fix in checks:
            try:
                yield name, check()
            except PermissionError as error:
                yield name, Finding(Result.FAILURE, one_line(error), "Run this as root.")
            except (Error, OSError) as error:
                yield name, Finding(Result.FAILURE, one_line(error), fix)

    def _privileges(self) -> Finding:
        status = read_optional(self._root / "proc/self/status") or ""
        fields = dict(line.partition(":")[::2] for line in status.splitlines())
        held = int(fields.get("CapEff", "0"), 16)
        if lacking := [name for name, bit in _CAPABILITIES.items() if not held >> bit & 1]:
            fix = "Run this as root or, in a container, add those capabilities."
            return Finding(Result.FAILURE, f"this process lacks {', '.join(lacking)}", fix)
        Libnuma()
        user = self._conf.user
        if user not in {account.pw_name for account in pwd.getpwall()}:
            details = f"there is no account {user}, so the agent would keep uid 0"
            return Finding(Result.WARNING, details, f"useradd --system {user}")
        return _fine(f"the agent can start its helper and become {user}")

    def _cgroups(self) -> Finding:
        result = Result.FAILURE if self._conf.mode == "enforce" else Result.WARNING
        if not has_cpuset_controller(self._root):
            details = "there is no cgroup v2 cpuset controller, so the agent can only observe"
            return Finding(result, details, "Boot with systemd.unified_cgroup_hierarchy=1.")
        mount = self._root / MOUNT
        # libvirt puts its guests under `machine` or `machine.slice`, which may be mounted apart.
        if any(
            os.statvfs(p).f_flag & os.ST_RDONLY for p in list(mount.glob("machine*")) or [mount]
        ):
            return Finding(result, "/sys/fs/cgroup is read-only", "Mount it for writing.")
        return _fine("cgroup v2, with the cpuset controller")

    def _libvirt(self) -> Finding:
        libvirt = Libvirt(self._conf.libvirt.connection_uri)
        self._domains, self._listed = list(map(self._scope.apply, libvirt.domains())), True
        running = {domain.name for domain in self._domains if domain.running}
        if unseen := running - set(self._machine.protected.running_names()):
            details = f"/run/libvirt/qemu has no record of {len(unseen)} running guests"
            return Finding(
                Result.FAILURE, details, "In a container, mount the host's /run/libvirt."
            )
        if cause := why_refused(self._conf.libvirt.connection_uri, self._conf.user):
            fix = "Leave [libvirt] connection_uri at its default, with which root connects."
            return Finding(Result.FAILURE, f"it answers root, but not the agent: {cause}", fix)
        if libvirt.unreadable:
            each = "; ".join(f"{name}: {cause}" for name, cause in libvirt.unreadable.items())
            fix = "Look at each with virsh dumpxml."
            return Finding(Result.WARNING, one_line(f"the agent must skip {each}"), fix)
        return _fine(f"it answers; running guests: {len(running)}")

    def _guest_lists(self) -> Finding:
        if not (self._scope.include or self._scope.exclude):
            return _fine("[guests] leaves no guest out")
        if not self._listed:
            return _NO_GUEST_LIST
        if lines := self._scope.unmatched(self._domains):
            fix = "Correct each entry, unless it is meant for guests on other hosts."
            return Finding(Result.WARNING, ". ".join(lines), fix)
        return _fine("each entry in [guests] matches a guest")

    def _extra_specs(self) -> Finding:
        if not self._listed:
            return _NO_GUEST_LIST
        if names := [domain.name for domain in self._domains if self._scope.awaits_choice(domain)]:
            details = f"{missing_specs.CAUSE}. These are left alone: {_some(names)}"
            return Finding(Result.WARNING, details, missing_specs.FIX)
        return _fine("no guest is left alone for want of them")

    def _guest_cpusets(self) -> Finding:
        if not self._listed:
            return _NO_GUEST_LIST
        guests = [domain for domain in self._domains if domain.running and domain.kind.movable]
        blocked: dict[Obstacle, list[str]] = {}
        for guest in guests:
            if obstacle := find_obstacle(self._root, guest):
                blocked.setdefault(obstacle, []).append(guest.name)
        if not blocked:
            return _fine(f"running guests that the agent could confine: {len(guests)}")
        count = sum(map(len, blocked.values()))
        causes = "; ".join(f"{o.cause}: {_some(names)}" for o, names in blocked.items())
        useless = count == len(guests) and self._conf.mode == "enforce"
        return Finding(
            Result.FAILURE if useless else Result.WARNING,
            f"{count} of {len(guests)} guests cannot be confined, because {causes}",
            " ".join(obstacle.fix for obstacle in blocked),
        )

    def _nova(self) -> Finding:
        names = self._conf.nova.config_files
        files, layout = NovaFiles(self._root, names), find_layout(self._root, names)
        facts, topology = files.read(), self._fabric[0]
        nova, main = facts.cpus, list(map(str, layout.main))
        troubles = dict.fromkeys(files.device_specs()[1], "Correct it, and restart the agent.")
        if not layout.files:
            details = "none was found, so cpu_shared_set is unknown"
            troubles[details] = "Name Nova's files in [nova] config_files."
        elif names is None and main and facts != NovaFiles(self._root, main).read():
            details = (
                "the agent lets a drop-in override a main file, but nova-compute does the opposite "
                "if it is started with --config-file alone"
            )
            troubles[details] = "Set the option in one place, or set [nova] config_files."
        if lack := lack_of_cpus(topology, nova, self._domains):
            troubles[lack.details] = lack.fix
        if troubles:
            fixes = dict.fromkeys(troubles.values())
            return Finding(Result.WARNING, "; ".join(troubles), " ".join(fixes))
        cpus = floating_cpus(topology, nova, self._domains)
        return _fine(f"floating guests may use CPUs: {format_ids(cpus) or 'none'}")

    def _credentials(self) -> Finding:
        conf = self._conf
        if (placement := agents_placement(conf)) is None:
            details = "[placement] has no auth_type, so the scheduler gets no report"
            return Finding(Result.WARNING, details, "Copy that section from this host's nova.conf.")
        try:
            placement.provider_named(conf.host)
        except Rejected as error:
            if error.status != 403:
                raise
            return Finding(Result.FAILURE, one_line(error), "Give the account the service role.")
        nova = self._machine.protected.nova
        try:
            uuid = find_compute_uuid(conf.nova.compute_uuid, nova, conf.host, placement)
            name = placement.request("GET", f"/resource_providers/{uuid}")["name"]
        except Error as error:
            fix = "Start nova-compute, or set [nova] compute_uuid."
            return Finding(Result.FAILURE, one_line(error), fix)
        return _fine(f"placement knows this host as {name}")

    def _nodes(self) -> Finding:
        topology = self._machine.topology()
        if not topology.nodes_trustworthy:
            details = "the firmware puts a CPU in several nodes, so nothing is moved or reported"
            return Finding(Result.FAILURE, details, "Update the firmware.")
        if len(topology.nodes) == 1:
            return _fine("one NUMA node, so every guest is local")
        details = f"{len(topology.nodes)} NUMA nodes; latency from: {topology.latency_source}"
        if topology.latency_source in ("file", "probe") or not self._machine.use_probe:
            return _fine(details)
        if cause := why_unmeasured(self._machine, topology):
            fix = (
                "The agent tries again when the host is quiet. Or run vnuioa probe then, set "
                "[hardware] latency_file, or accept the firmware's with [hardware] probe = false."
            )
            return Finding(Result.WARNING, f"{details}, because {cause}", fix)
        return _fine(f"{details}, until the host is quiet and runs no pinned or realtime guest")

    def _caches(self) -> Finding:
        return _fine(describe_caches(self._machine, self._conf.moves.cache_leases))

    @functools.cached_property
    def _fabric(self) -> tuple[Topology, Traffic]:
        return self._tracer.read(self._domains, 0)

    @functools.cached_property
    def _nics(self) -> list[Device]:
        return self._fabric[1].wiring.guest_nics()

    def _nic_nodes(self) -> Finding:
        if len(self._machine.topology().nodes) == 1:
            return _fine("there is only one node")
        if not self._nics:
            details = "no NIC is known that guests use"
            return Finding(Result.WARNING, details, "Name them in [hardware] nics.")
        if (ovn := self._tracer.ovn_outage).ongoing:
            details = f"each port is taken to use every NIC, for want of {ovn.cause}"
            return Finding(Result.WARNING, details, "Start ovs-vswitchd, or mount its socket.")
        if unknown := [nic.name for nic in self._nics if nic.node is None]:
            fix = f"Find each slot's socket, and set [hardware] nic_nodes = {unknown[0]}:NODE."
            return Finding(Result.WARNING, f"no node is known for {', '.join(unknown)}", fix)
        return _fine(", ".join(f"{nic.name} is on node {nic.node}" for nic in self._nics))

    def _interrupts(self) -> Finding:
        count, problems, example = survey(self._machine, self._fabric[0], self._nics, self._domains)
        if not problems:
            return _fine(f"none of the {count} that were found lands away from its NIC or guest")
        fix = f"Set [interrupts] steer = true, or for each of them: {example}"
        if self._conf.interrupts.steer:
            fix = f"The agent steers them only while it enforces, and logs why not. {READ_LOG}"
        return Finding(Result.WARNING, "; ".join(problems), fix)

    def _tuners(self) -> Finding:
        if Numad(self._root).running():
            result = Result.FAILURE if self._conf.mode == "enforce" else Result.WARNING
            details = "numad is running, so the agent only observes"
            return Finding(result, details, "systemctl disable --now numad")
        path = self._root / "proc/sys/kernel/numa_balancing"
        if path.exists() and read(path) in ("1", "3"):
            return _fine("kernel NUMA balancing is on, and the agent works with it")
        if len(self._machine.topology().nodes) == 1:
            return _fine("neither numad nor kernel NUMA balancing is on")
        return _fine(
            "numad is not running, and kernel NUMA balancing is off. With "
            "kernel.numa_balancing=1 the kernel would run a free guest near its memory, so fewer "
            "guests would need leases. It costs some page faults"
        )

    def _memory(self) -> Finding:
        notes = []
        if mib := host_merged_mib(self._root):
            notes.append(f"KSM has merged {mib:.0f} MiB, which cannot move")
        if slow := slow_nodes(self._root, self._machine.topology()):
            notes.append(f"pages that the kernel demotes to {name_nodes(sorted(slow))} stay there")
        return _fine("; ".join(notes) or "the kernel neither merges pages nor demotes them")

    def _journal(self) -> Finding:
        directory = self._machine.state_directory
        existing = next(path for path in (directory, *directory.parents) if path.exists())
        if shutil.disk_usage(existing).free < _LEAST_FREE_BYTES:
            details = f"the disk under {directory} is full, and with no journal nothing is moved"
            return Finding(Result.FAILURE, details, "Free some space there.")
        return _fine(f"actions on record: {len(read_entries(self._machine.journal_file))}")

    def _agent(self) -> Finding:
        try:
            status = self._status()
        except unix_socket.NoAgent as error:
            return Finding(Result.WARNING, str(error), "systemctl enable --now vnuioa-agent")
        except Error as error:
            return Finding(Result.WARNING, str(error), READ_LOG)
        if troubles := dict(troubles_in(status)):
            fixes = dict.fromkeys(troubles.values())
            return Finding(Result.WARNING, "; ".join(troubles), "; ".join(fixes))
        return _fine(f"it is {status['agent']}")

    def _status(self) -> Mapping[str, Any]:
        return dict(unix_socket.ask(unix_socket.socket_path(self._root), "status", {}))


def of_configuration(conf: cfg.ConfigOpts, mistakes: Collection[str]) -> tuple[str, Finding]:
    """Return the check of vnuioa.conf itself."""
    read = ", ".join(dict.fromkeys(conf.config_file)) or "there is none, so the defaults hold"
    details = ". ".join([f"{read}; mode = {conf.mode}", *mistakes])
    fix = "Correct that, and reload the agent."
    return "vnuioa.conf", Finding(Result.WARNING, details, fix) if mistakes else _fine(details)


def as_json(findings: Iterable[tuple[str, Finding]]) -> dict[str, Any]:
    """Return the document of `vnuioa doctor`."""
    checks = ({"name": n, **f._asdict(), "result": f.result.name.lower()} for n, f in findings)
    return {"checks": list(checks)}


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if names[_MOST_NAMES:] else ""
    return one_line(", ".join(sorted(names)[:_MOST_NAMES]) + more)
