"""DevStack's two hosts, which share one cable and have no route out.

Only the compute node needs NUMA nodes. Emulation is about 20 times slower than the machine, so
the controller is a container. Neither keeps what it writes.
"""

import contextlib
import shlex
import subprocess

from tests.lab.host import wait_for
from tests.lab.images import qemu_command

COMMAND_TIMEOUT_S, BOOT_TIMEOUT_S = 900, 1800
NODES, NIC_NODE = 3, 1
# Each of these makes emulation slower than the plain instructions that stand in for it.
SLOW_FEATURES = ("avx", "avx2", "erms", "f16c", "fma", "fsrm", "la57", "pku", "smap", "vaes")
ONLY_ON_THE_CONTROLLER = ("mariadb", "memcached", "ovn-central", "rabbitmq-server")
# DevStack insists on setting KSM, and gets a file that leaves this machine's setting alone.
CONTROLLER_SETUP = """
mount -t tmpfs tmpfs /sys/kernel/mm/ksm
ip tuntap add cable mode tap
ip address add 192.0.2.1/24 dev cable
ip link set cable up
"""


class Host:
    def __init__(self, name, shell):
        """`shell` is a command that logs in as root. It runs any script that is added to it."""
        self.name, self.shell = name, shell

    def run(self, script, stdin=b""):
        """Run a shell script, and return its output."""
        done = self._call(f"set -e; {script}", stdin)
        if done.returncode:
            raise SystemExit(f"{script!r} gave status {done.returncode}: {done.stderr.decode()}")
        return done.stdout

    def wait_until_up(self, process):
        def is_up():
            _check_alive(process)
            state = self._call("systemctl is-system-running").stdout.strip()
            return state in (b"running", b"degraded")

        wait_for(f"the {self.name} to boot", is_up, BOOT_TIMEOUT_S)

    def _call(self, script, stdin=b""):
        command = [*self.shell, script]
        return subprocess.run(command, input=stdin, capture_output=True, timeout=COMMAND_TIMEOUT_S)


@contextlib.contextmanager
def booted(image, logs):
    """Give the controller and the compute node. Their consoles go to the directory `logs`."""
    with _running(_container_command(image), logs / "controller.console") as container:
        init = wait_for("the container", lambda: _init_of(container))
        inside = ["nsenter", f"--target={init}", "--all", "env", "-i", "PATH=/usr/sbin:/usr/bin"]
        controller = Host("controller", [*inside, "sh", "-c"])
        controller.wait_until_up(container)
        controller.run(CONTROLLER_SETUP)
        qemu = ["nsenter", f"--target={init}", "--net", *_qemu_command(image)]
        with _running(qemu, logs / "compute.console") as emulator:
            compute = Host("compute", [*inside, "ssh", "compute"])
            compute.wait_until_up(emulator)
            yield controller, compute


@contextlib.contextmanager
def _running(command, console):
    with console.open("w") as output:
        process = subprocess.Popen(
            ["setpriv", "--pdeathsig", "TERM", *command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def _check_alive(process):
    if process.poll() is not None:
        command = shlex.join(map(str, process.args))
        raise SystemExit(f"{command} exited with status {process.returncode}")


def _init_of(container):
    _check_alive(container)
    search = "pgrep", "--parent", str(container.pid), "--exact", "systemd"
    return subprocess.run(search, capture_output=True, text=True).stdout.strip()


def _container_command(image):
    return [
        *("systemd-nspawn", "--boot", "--machine=controller", f"--directory={image}/root"),
        *("--volatile=overlay", "--private-network", "--resolv-conf=off", "--timezone=off"),
        *("--register=no", "--keep-unit", "--link-journal=no"),
        # It has no ports, so Open vSwitch needs nothing of this machine's kernel.
        "--bind-ro=+/usr/bin/true:/usr/share/openvswitch/scripts/ovs-kmod-ctl",
    ]


def _qemu_command(image):
    # As in the lab, `eim` lets Linux use x2APIC, without which some boots stall.
    options = f"""
        -machine q35 -accel tcg,thread=multi,tb-size=1024 -nodefaults -display none
        -cpu max,{",".join(f"{name}=off" for name in SLOW_FEATURES)}
        -smp {2 * NODES},sockets={NODES},cores=2 -m {2 * NODES}G -serial stdio
        -device intel-iommu,intremap=on,eim=on
        -device virtio-blk-pci,drive=root -device virtio-rng-pci
        -netdev tap,id=management,ifname=cable,script=no,downscript=no
        -device virtio-net-pci,netdev=management,mac=52:54:00:00:00:01,romfile=
        -device pxb-pcie,id=root1,bus=pcie.0,bus_nr=128,numa_node={NIC_NODE}
        -device pcie-root-port,id=slot1,bus=root1,chassis=1
        -netdev hubport,id=uplink,hubid=0
        -device virtio-net-pci,netdev=uplink,bus=slot1,mac=52:54:00:00:00:02,romfile=
    """
    for n in range(NODES):
        options += f"""
            -object memory-backend-ram,id=ram{n},size=2G
            -numa node,nodeid={n},memdev=ram{n} -numa cpu,node-id={n},socket-id={n}
        """
    kernel_line = "root=/dev/vda rw console=ttyS0 quiet tsc=reliable no_timer_check intel_iommu=off"
    kernel_line += " mitigations=off norandmaps init_on_alloc=0 nowatchdog audit=0 apparmor=0"
    kernel_line += " systemd.hostname=compute modules_load=kvm_amd"
    kernel_line += "".join(f" systemd.mask={unit}.service" for unit in ONLY_ON_THE_CONTROLLER)
    # Under emulation DevStack is a heavy load, so keep it on the first node.
    kernel_line += " systemd.cpu_affinity=0,1"
    return [
        *qemu_command(image),
        *options.split(),
        *("-drive", f"file={image}/disk,if=none,id=root,format=raw,snapshot=on"),
        *("-kernel", image / "vmlinuz", "-initrd", image / "initrd", "-append", kernel_line),
    ]
