"""A test that runs the installed daemon, under its own systemd unit, on the lab host."""

import contextlib
import json
import re
import sys

import testtools

from tests.lab.guests import Guest, cpu_list
from tests.lab.host import BALANCING, CPUS_PER_NODE, NODES, cpus_of, shared_host, wait_for

INTERVAL_S = 5
CONFIGURATION = f"""
[DEFAULT]
mode = {{mode}}
sample_interval = {INTERVAL_S}
log_file = /var/log/vnuioa.log
[hardware]
# The lab's nodes are equally fast, so a probe would rightly find no reason to move.
probe = false
[moves]
smoothing = {3 * INTERVAL_S}
[reporting]
locality_interval = 1
[oslo_messaging_notifications]
driver = log
"""
DEFAULT_PACE = "[DEFAULT]\nsample_interval = 10\n[moves]\nsmoothing = 60\n"
# Each cycle logs every guest's locality, which would crowd out what happened.
RECENT_LOG = r"""
log=/var/log/vnuioa.log
{ grep -v messaging.notification $log | tail -n 30; tail -n 1 $log; } | cut -c -600
"""

ONE_FUNCTION = """
ip link set sriov up
echo 1 > /sys/class/net/sriov/device/sriov_numvfs
udevadm settle
basename $(readlink /sys/class/net/sriov/device/virtfn0)
"""


class LabTestCase(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.host = self.lab_host()
        self.addOnException(self.attach_log)
        self.host.put("/etc/vnuioa/vnuioa.conf", CONFIGURATION.format(mode="observe"))

    def lab_host(self):
        return shared_host()

    def attach_log(self, _exc_info):
        """The host is gone by the time that anyone reads of a failure."""
        with contextlib.suppress(AssertionError):
            log = self.host.run(RECENT_LOG, timeout_s=60)
            self.addDetailUniqueName("agent's log", testtools.content.text_content(log))

    def note(self, text):
        """Show an emulated figure in the test's output."""
        print(f"emulated: {text}", file=sys.stderr)

    def guest(self, *args, **kwargs):
        guest = Guest(self.host, *args, **kwargs)
        self.addCleanup(guest.remove)
        guest.start()
        return guest

    def sriov_function(self):
        self.addCleanup(self.host.run, "echo 0 > /sys/class/net/sriov/device/sriov_numvfs")
        return self.host.run(ONE_FUNCTION).strip()

    def configure(self, mode, more="", host=None):
        """Set a host up for an agent that has never run there."""
        host = host or self.host
        host.put("/etc/vnuioa/vnuioa.conf", CONFIGURATION.format(mode=mode) + more)
        host.run("rm -rf /var/lib/vnuioa/*; : > /var/log/vnuioa.log")

    def start_agent(self, mode, more="", host=None):
        host = host or self.host
        self.configure(mode, more, host)
        self.addCleanup(host.run, "systemctl stop vnuioa-agent")
        host.run("systemctl start vnuioa-agent")

    def stop_agent(self):
        self.host.run("systemctl stop vnuioa-agent")

    def share_cpus(self, cpus, host=None):
        host = host or self.host
        host.put("/etc/nova/nova.conf", f"[compute]\ncpu_shared_set = {cpu_list(cpus)}\n")
        host.run("chmod 600 /etc/nova/nova.conf")
        self.addCleanup(host.run, "rm /etc/nova/nova.conf")

    def background(self, unit, command, host=None):
        """Run a command until the test ends."""
        host = host or self.host
        self.addCleanup(host.run, f"systemctl -q stop {unit} || true")
        host.run(f"systemd-run -q --collect --unit={unit} {command}")

    def record(self, guest, host=None):
        """Start watching a guest's pages and threads. Return what gives the readings so far."""
        host, path = host or self.host, f"/run/{guest.name}.readings"
        command = f"python3 -uS /opt/kernel_view.py {guest.name} {guest.ram_mib} --forever"
        self.background(f"watch-{guest.name}", f"-p StandardOutput=file:{path} {command}", host)
        return lambda: [json.loads(line) for line in host.run(f"cat {path}").split("\n")[:-1]]

    def log(self, host=None):
        return (host or self.host).run("cat /var/log/vnuioa.log")

    def warnings(self, host=None):
        """Return those in the log, but for the one that every agent with no placement gives."""
        found = re.findall(r" (?:WARNING|ERROR) (?!oslo.messaging.notification).*", self.log(host))
        return [line for line in found if "has no auth_type" not in line]

    def moves(self, guest, host=None):
        found = self.notifications("vnuioa.instance.move", host)
        return [move for move in found if move["uuid"] == guest.uuid]

    def copies(self, guest, host=None):
        """Return its moves that have brought its memory over."""
        found = self.moves(guest, host)
        return [m for m in found if m["memory_nodes"] and m["status"] in ("done", "partial")]

    def wait_for_move(self, guest):
        return self.wait_for("a move", lambda: self.copies(guest))[0]

    def wait_for(self, what, probe, timeout_s=300):
        return wait_for(what, probe, timeout_s)

    def notifications(self, event_type, host=None):
        found = re.findall(rf"notification\.{event_type} .*?(\{{.*\}})", self.log(host))
        return [json.loads(message)["payload"] for message in found]

    def wait_for_lease(self, guest, node):
        self.wait_for(f"a lease on node {node}", lambda: guest.allowed_cpus() == cpus_of(node))

    def wait_for_cycles(self, count, host=None):
        def cycles():
            return int((host or self.host).run("grep -c host.locality /var/log/vnuioa.log || true"))

        target = cycles() + count
        self.wait_for("cycles", lambda: cycles() >= target)

    def node_loads(self, seconds=8):
        """Measure each node's load from the kernel's /proc/stat."""
        output = self.host.run(f"cat /proc/stat; sleep {seconds}; cat /proc/stat")
        rows = [
            list(map(int, row.split()[:8])) for row in re.findall(r"^cpu\d+ (.*)", output, re.M)
        ]
        loads = []
        for before, after in zip(rows[: len(rows) // 2], rows[len(rows) // 2 :], strict=True):
            spent = [late - early for early, late in zip(before, after, strict=True)]
            loads.append(1 - (spent[3] + spent[4]) / sum(spent))
        return [
            round(sum(loads[cpu] for cpu in cpus_of(n)) / CPUS_PER_NODE, 2) for n in range(NODES)
        ]

    def assert_arrived(self, guest, move, node):
        """Check a move's end. The kernel's balancing brings the pages that it hid from our copy."""
        self.assertEqual(guest.uuid, move["uuid"])
        balancing = int(self.host.run("sysctl -n kernel.numa_balancing"))
        self.assertIn(move["status"], ("done", "partial") if balancing else ("done",))
        if balancing:
            self.wait_for("the kernel to bring the rest", lambda: guest.ram_share(node) >= 0.95)
        self.assertGreaterEqual(guest.ram_share(node), 0.95)

    def stop_balancing(self):
        """For a test that must tell our copies from the kernel's. Call it before a guest starts.

        On Linux 6.1, the pages that balancing has marked stay hidden from a copy until next used.
        """
        self.set_balancing(False)

    def set_balancing(self, on):
        self.addCleanup(self.host.run, f"sysctl -q kernel.numa_balancing={BALANCING:d}")
        self.host.run(f"sysctl -q kernel.numa_balancing={on:d}")

    def assert_ran_throughout(self, guest, pid):
        """Check that it is the same process, never paused, and still finds its RAM intact."""
        passes = guest.console().count("CHECKED")
        self.wait_for("a whole RAM check", lambda: guest.console().count("CHECKED") >= passes + 2)
        self.assertNotIn("CORRUPT", guest.console())
        self.assertEqual(1, guest.console().count("READY"))
        self.assertEqual(pid, guest.view()["pid"])
        self.assertEqual("running", self.host.run(f"virsh -q domstate {guest.name}").strip())
