"""The lab host: Linux and libvirtd on four emulated NUMA nodes, with no route out.

The nodes form a ring, so node 2 is two hops from node 0, where the NIC `uplink` sits. That NIC is
on the guests' usual bridge, and is cabled to the NIC `peer`, which has a namespace of its own.
Kernel NUMA balancing is on, as on most distributions, unless a test or `--no-balancing` ends it.
"""

import atexit
import contextlib
import functools
import os
import shlex
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path
from typing import NamedTuple

from tests.lab import images
from tests.lab.ssh import ssh_command
from tests.placement import free_port

NODES = 4
CPUS_PER_NODE = 2
NIC_NODE = 0
DISTANCE_BY_STEPS = (10, 21, 31, 21)
BOOT_TIMEOUT_S = 600
BOOT_ATTEMPTS = 3
STALL_SIGNS = (
    b"Possible timer handling issue",
    b"Timed out for waiting the udev queue",
    b"blocked for more than",
)
SLOW_START = "/etc/systemd/system/vnuioa-agent.service.d/emulated.conf"
APPARMOR = bool(os.environ.get("VNUIOA_LAB_APPARMOR"))
BALANCING = not os.environ.get("VNUIOA_LAB_NO_BALANCING")

# Each NIC's model, its node, and the cable that it is plugged into.
NICS = {
    "uplink": ("virtio-net-pci", NIC_NODE, 0),
    "peer": ("virtio-net-pci", 3, 0),
    "primary": ("virtio-net-pci", 1, 1),
    "standby": ("virtio-net-pci", 3, 1),
    "switched": ("virtio-net-pci", 2, 2),
    "sriov": ("igb", 1, 2),
}
NVME_NODE = 2

NETWORK = """
ip link add br0 type bridge
ip link set uplink master br0 up
ip link set br0 up
ip netns add outside
ip link set peer netns outside
ip -n outside address add 192.0.2.1/24 dev peer
ip -n outside link set peer up
"""


def mac_of(nic):
    return f"52:54:00:00:01:{list(NICS).index(nic):02x}"


def cpus_of(node):
    return set(range(node * CPUS_PER_NODE, (node + 1) * CPUS_PER_NODE))


def wait_for(what, probe, timeout_s=300):
    """Return the probe's first true result. The limit only ends a hang; it measures nothing."""
    deadline = time.monotonic() + timeout_s
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still waiting for {what} after {timeout_s} s")
        time.sleep(1)
    return result


class Layout(NamedTuple):
    nodes: int
    cpu: str
    smp: str
    has_kvm: bool = True


RING = Layout(NODES, "max", f"sockets={NODES},cores={CPUS_PER_NODE}")
# Each pair of CPUs is one core with a cache of its own. QEMU's emulation tells of these only as
# an Intel CPU, and has virtualisation only as an AMD one, so this host emulates its guests too.
CHIPLETS = Layout(
    2, "max,vendor=GenuineIntel,level=13", "sockets=2,dies=2,cores=1,threads=2", has_kvm=False
)


class Host:
    def __init__(self, image, directory, cabled_to=None, nvme_files=None, layout=RING):
        """The NIC `migration` leads to a socket, which a second host plugs into.

        The NVMe disk is blank, or holds a copy of the directory `nvme_files`.
        """
        self.image, self.directory, self.cabled_to = image, directory, cabled_to
        self.layout = layout
        number = 2 if cabled_to else 1
        self.migration_mac = f"52:54:00:00:02:{number:02x}"
        self.migration_address = f"198.51.100.{number}"
        self.port = free_port()
        with (directory / "nvme").open("wb") as disk:
            disk.truncate(64 << 20)
        if nvme_files:
            images.run(
                "/sbin/mke2fs", "-q", "-t", "ext4", "-d", nvme_files, directory / "nvme", "3G"
            )
        self._power_on()

    def _power_on(self):
        (self.directory / "console").write_text("")
        # QEMU ends with this process, however that ends.
        self.qemu = subprocess.Popen(["setpriv", "--pdeathsig", "TERM", *self._qemu_command()])

    def wait_until_up(self):
        """A boot that stalls under emulation is tried again."""
        console = self.directory / "console"

        def comes_up():
            # Some stalls leave no sign on the console.
            deadline = time.monotonic() + BOOT_TIMEOUT_S
            while time.monotonic() < deadline:
                if self.qemu.poll() is not None:
                    raise AssertionError(f"QEMU exited with status {self.qemu.returncode}")
                if b"Kernel panic" in console.read_bytes():
                    raise AssertionError("the lab host's kernel panicked")
                if any(sign in console.read_bytes() for sign in STALL_SIGNS):
                    return False
                if self._ssh("true").returncode == 0:
                    return True
                time.sleep(1)
            return False

        try:
            for attempt in range(BOOT_ATTEMPTS):
                if attempt:
                    print("The lab host stalled as it booted", file=sys.stderr)
                    self.stop()
                    self._power_on()
                if comes_up():
                    return
            raise AssertionError(f"the lab host stalled in {BOOT_ATTEMPTS} boots")
        except AssertionError as error:
            shown = console.read_text(errors="replace")[-4000:]
            raise AssertionError(f"{error}\n{shown}") from error

    def reboot(self):
        """Restart the host in order. Its disk stays as it is."""
        console = self.directory / "console"
        boots = console.read_bytes().count(b"reboot: ")
        self.run("systemd-run -q --on-active=1 --timer-property=AccuracySec=1 systemctl reboot")
        self._ssh("-O", "exit")
        wait_for("the host to go down", lambda: console.read_bytes().count(b"reboot: ") > boots)
        wait_for("the host to come up", lambda: self._ssh("true").returncode == 0, BOOT_TIMEOUT_S)

    def stop(self):
        self.qemu.terminate()
        self.qemu.wait()

    @contextlib.contextmanager
    def on_one_core(self):
        """Keep QEMU's threads on one real core, so that the nodes are equally near its devices."""
        cores = os.sched_getaffinity(self.qemu.pid)
        self._allow({min(cores)})
        try:
            yield
        finally:
            self._allow(cores)

    def _allow(self, cores):
        for thread in Path(f"/proc/{self.qemu.pid}/task").iterdir():
            with contextlib.suppress(ProcessLookupError):  # Its I/O workers come and go.
                os.sched_setaffinity(int(thread.name), cores)

    def run(self, script, stdin=b"", timeout_s=BOOT_TIMEOUT_S):
        """Run a shell script as root on the host, and return its output."""
        done = self._ssh(f"sh -ec {shlex.quote(script)}", stdin=stdin, timeout_s=timeout_s)
        if done.returncode:
            raise AssertionError(
                f"{script!r} gave status {done.returncode}: {done.stderr.decode()}"
            )
        return done.stdout.decode()

    def put(self, path, content):
        content = content if isinstance(content, bytes) else content.encode()
        self.run(f"install -D -m 644 /dev/stdin {path}", stdin=content)

    def forward(self, port):
        """Make a port on this machine's loopback answer on the lab host's loopback too."""
        self._ssh("-O", "forward", "-R", f"127.0.0.1:{port}:127.0.0.1:{port}").check_returncode()

    def _ssh(self, *arguments, stdin=b"", timeout_s=BOOT_TIMEOUT_S):
        command = [*ssh_command(self.image / "key", self.port, self.directory), *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, timeout=timeout_s)

    def _qemu_command(self):
        cable = f"addr.type=unix,addr.path={(self.cabled_to or self).directory}/cable"
        nodes, cpu, smp, _ = self.layout
        # Software emulation always: nested KVM is not on every machine, and hangs on some.
        # `eim` lets Linux use x2APIC. Through the memory-mapped APIC, some boots lose
        # the write that ends a timer interrupt, and that CPU takes no other.
        options = f"""
            -machine q35 -accel tcg,thread=multi -cpu {cpu} -nodefaults -display none
            -smp {NODES * CPUS_PER_NODE},{smp} -m {nodes}G
            -device intel-iommu,intremap=on,caching-mode=on,eim=on
            -device virtio-blk-pci,drive=root -device virtio-rng-pci
            -netdev user,id=management,restrict=on,hostfwd=tcp:127.0.0.1:{self.port}-:22
            -device virtio-net-pci,netdev=management,mac=52:54:00:00:00:01,romfile=
            -device virtio-net-pci,netdev=migration,mac={self.migration_mac},romfile=
            -netdev stream,id=migration,server={"off" if self.cabled_to else "on"},{cable}
            -uuid {uuid.uuid4()}
        """
        for n in range(nodes):
            options += f"""
                -object memory-backend-ram,id=ram{n},size=1G
                -numa node,nodeid={n},memdev=ram{n} -numa cpu,node-id={n},socket-id={n}
            """
        for i in range(nodes):
            for j in set(range(nodes)) - {i}:
                options += f" -numa dist,src={i},dst={j},val={DISTANCE_BY_STEPS[(j - i) % nodes]}"
        for n in range(nodes):
            options += (
                f" -device pxb-pcie,id=root{n},bus=pcie.0,bus_nr={48 * (n + 1)},numa_node={n}"
            )
        devices = [(NVME_NODE, "nvme,serial=lab,drive=nvme")]
        for nic, (model, node, cable) in NICS.items():
            options += f" -netdev hubport,id={nic},hubid={cable}"
            devices.append((node, f"{model},netdev={nic},mac={mac_of(nic)},romfile="))
        for k, (node, device) in enumerate(devices):
            bus = f"root{node % nodes}"
            options += f" -device pcie-root-port,id=slot{k},bus={bus},chassis={k + 1},addr={k}"
            options += f" -device {device},bus=slot{k}"
        kernel_line = "root=/dev/vda rw console=ttyS0 quiet mitigations=off tsc=reliable"
        kernel_line += " no_timer_check"  # Emulation can be too slow for it, and Linux then panics.
        kernel_line += f" apparmor={APPARMOR:d} intel_iommu=on iommu=pt"
        # Under emulation even a shell is a heavy load, so keep all but the guests on one node.
        kernel_line += f" systemd.cpu_affinity={','.join(map(str, cpus_of(NODES - 1)))}"
        return [
            *images.qemu_command(self.image),
            *options.split(),
            *("-drive", f"file={self.image}/disk,if=none,id=root,format=raw,snapshot=on"),
            *("-drive", f"file={self.directory}/nvme,if=none,id=nvme,format=raw"),
            *("-kernel", self.image / "vmlinuz", "-initrd", self.image / "initrd"),
            *("-append", kernel_line, "-serial", f"file:{self.directory}/console"),
        ]


@functools.cache
def shared_host():
    """Boot one host for all tests."""
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(booted_host())


@contextlib.contextmanager
def booted_host(cabled_to=None, nvme_files=None, layout=RING, fresh=False, suite=images.SUITE):
    """Boot a host. Unless it is to stay `fresh`, install the package built from this checkout."""
    with tempfile.TemporaryDirectory(prefix="vnuioa-lab-") as directory:
        host = Host(images.host_image(suite), Path(directory), cabled_to, nvme_files, layout)
        try:
            wheel = images.wheel(Path(directory))
            _set_up(host, images.guest_kernel(Path(directory)))
            if fresh:
                host.run("rm -rf /opt/vnuioa")
            else:
                _install(host, wheel)
            yield host
        finally:
            host.stop()


def wiring(host):
    """Return the script that names a host's NICs and wires them up, which a reboot undoes."""
    macs = {**{nic: mac_of(nic) for nic in NICS}, "migration": host.migration_mac}
    rename = (
        "file=$(grep -l {} /sys/class/net/*/address); file=${{file%/*}}; "
        'ip link set "${{file##*/}}" name {}\n'
    )
    return "".join(rename.format(mac, nic) for nic, mac in macs.items()) + NETWORK


def _install(host, wheel):
    unit = images.PROJECT / "etc" / "vnuioa-agent.service"
    host.put(f"/etc/systemd/system/{unit.name}", unit.read_text())
    host.put(f"/tmp/{wheel.name}", wheel.read_bytes())
    host.run(f"/opt/vnuioa/bin/pip install --quiet --no-index --no-deps /tmp/{wheel.name}")
    host.run("useradd --system vnuioa; systemctl daemon-reload")


def _set_up(host, guest_kernel):
    host.wait_until_up()
    host.put("/opt/guest.elf", guest_kernel.read_bytes())
    host.put(SLOW_START, "[Unit]\nJobRunningTimeoutSec=10min\n[Service]\nTimeoutStartSec=10min\n")
    host.put("/opt/kernel_view.py", (images.HERE / "kernel_view.py").read_text())
    host.put("/etc/sysctl.d/50-lab.conf", f"kernel.numa_balancing = {BALANCING:d}\n")
    host.run(f"{wiring(host)} sysctl -q --load /etc/sysctl.d/50-lab.conf")
    if APPARMOR:
        host.run(
            "sed -i '/^security_driver/s/none/apparmor/' /etc/libvirt/qemu.conf;"
            "systemctl restart libvirtd; virsh capabilities | grep -q '<model>apparmor'"
        )
    host.run("virsh version")
    print(f"The lab host runs Linux {host.run('uname -r').strip()}", file=sys.stderr)
