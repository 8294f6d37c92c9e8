"""The installed daemon moves real guests. Every check reads the kernel, not the agent."""

import json
import uuid

from tests.lab import images
from tests.lab.base import LabTestCase
from tests.lab.guests import RAM_MIB, SPARE_MIB
from tests.lab.host import BALANCING, CPUS_PER_NODE, NIC_NODE, NODES, cpus_of
from tests.placement import Placement
from vnuioa_demo.agent import placement_options

TWO_HOPS_AWAY = 2
BUSY_NODE = 1
EVERY_CPU = set(range(NODES * CPUS_PER_NODE))


def footprint(guest):
    """Return all that a move would change."""
    view = guest.view()
    threads = {thread["name"]: thread["allowed"] for thread in view["threads"]}
    # QEMU starts and ends its workers as it pleases.
    threads.pop("worker", None)
    return view["cpuset"], threads, view["ram_pages"], guest.migratable_xml()


class RemoteGuestTest(LabTestCase):
    def test_a_guest_under_traffic_is_moved_to_its_nic(self):
        placement, compute_uuid = Placement(self), str(uuid.uuid4())
        self.host.forward(placement.port)
        self.host.put("/var/lib/nova/compute_id", compute_uuid)
        guest = self.guest("floating", TWO_HOPS_AWAY, vcpus=1, confined=True)
        self.assertGreaterEqual(guest.ram_share(TWO_HOPS_AWAY), 0.9)
        guest.free()
        guest.start_traffic()
        pid, xml = guest.view()["pid"], guest.migratable_xml()
        self.assertEqual(EVERY_CPU, guest.allowed_cpus())
        self.check_the_commands_see_it(guest)

        options = "".join(f"{k} = {v}\n" for k, v in placement_options(placement.url).items())
        self.start_agent("enforce", f"[placement]\ntimeout = 60\n{options}")
        move = self.wait_for_move(guest)

        self.wait_for_lease(guest, NIC_NODE)
        threads = guest.view()["threads"]
        self.assertLessEqual(
            {"CPU 0/KVM", "qemu-system-x86", "IO iothread1", f"vhost-{pid}"},
            {thread["name"] for thread in threads},
        )
        for thread in threads:
            self.assertEqual(cpus_of(NIC_NODE), set(thread["allowed"]), thread)
            if thread["name"] in ("CPU 0/KVM", f"vhost-{pid}"):
                self.assertIn(thread["last_cpu"], cpus_of(NIC_NODE), thread)
        self.assert_arrived(guest, move, NIC_NODE)
        self.assertEqual(xml, guest.migratable_xml())
        self.assert_ran_throughout(guest, pid)

        self.assertEqual([NIC_NODE], move["memory_nodes"])
        if not BALANCING:
            self.assertGreaterEqual(move["copied_mib"], RAM_MIB - SPARE_MIB)
        report = placement.report(compute_uuid)
        self.assertEqual((True, 1), (report.enforcing, report.vcpus))
        self.assertEqual(
            ([NIC_NODE], 31), ([nic.node for nic in report.nics], report.latency[0][2])
        )

        self.assertEqual([], self.warnings())
        self.check_its_privileges()
        self.wait_for_cycles(3)
        # With balancing on, there is no tug of war.
        self.assertGreaterEqual(share := guest.ram_share(NIC_NODE), 0.95)
        self.check_it_outlives_libvirt()
        self.wait_for_lease(guest, NIC_NODE)
        self.assertEqual([move], self.copies(guest))
        self.stop_agent()
        self.assertEqual(EVERY_CPU, guest.allowed_cpus())
        self.assertFalse(placement.report(compute_uuid).enforcing)

        # Not earlier: an idle guest holds no lease, and its pages go wherever it next runs.
        guest.stop_traffic()
        sent, answered = guest.pings()
        self.assertGreater(answered, max(1000, 0.99 * sent))
        self.note(f"{share:.1%} of RAM on the NIC's node; {answered} of {sent} pings answered")

    def check_its_privileges(self):
        found = self.host.run(
            "for pid in $(cat /sys/fs/cgroup/system.slice/vnuioa-agent.service/cgroup.procs); do"
            "  echo $(ps -o user= $pid) $(grep CapPrm /proc/$pid/status | cut -f 2); done"
        )
        dac_override_ptrace_and_nice = 1 << 1 | 1 << 19 | 1 << 23
        self.assertEqual(
            {("vnuioa", 0), ("root", dac_override_ptrace_and_nice)},
            {(user, int(mask, 16)) for user, mask in map(str.split, found.splitlines())},
        )

    def check_it_outlives_libvirt(self):
        units = "libvirtd.socket libvirtd-ro.socket libvirtd-admin.socket libvirtd"
        self.addCleanup(self.host.run, f"systemctl start {units}")
        self.host.run(f"systemctl stop {units}")
        self.wait_for_cycles(3)
        self.assertEqual(1, len(self.notifications("vnuioa.host.locality")[-1]["instances"]))
        self.host.run(f"systemctl start {units}")
        self.wait_for("recovery", lambda: "Listing guests works again" in self.log())
        self.assertEqual(1, self.log().count("Listing guests failed"))

    def check_the_commands_see_it(self, guest):
        output = self.host.run(
            "PATH=/opt/vnuioa/bin; vnuioa snapshot -f json | vnuioa plan --snapshot - -f json"
        )
        (decision,) = json.loads(output)["instances"]
        self.assertEqual((guest.uuid, "io"), (decision["uuid"], decision["workload"]))
        self.assertLess(decision["a_b"], 0.6)


class OverloadTest(LabTestCase):
    def test_enforce_relieves_a_node_that_observe_and_the_kernel_do_not(self):
        pinned = self.guest("numa_shared", BUSY_NODE, work="spin")
        # Confined, since the kernel would spread a free guest's threads by itself.
        floating = self.guest("floating", BUSY_NODE, work="spin", confined=True)
        pids = {guest: guest.view()["pid"] for guest in (pinned, floating)}
        before = {guest: footprint(guest) for guest in pids}

        # Twice the samples that enforce mode needs before it acts.
        self.start_agent("observe")
        self.wait_for_cycles(6)
        observed = self.node_loads()
        self.assertGreater(observed[BUSY_NODE], 0.8)
        self.assertEqual(before, {guest: footprint(guest) for guest in pids})
        self.assertEqual([], self.notifications("vnuioa.instance.move"))

        self.host.run("sed -i 's/= observe/= enforce/' /etc/vnuioa/vnuioa.conf")
        self.host.run("systemctl reload vnuioa-agent")
        move = self.wait_for_move(floating)
        enforced = self.node_loads()
        self.note(f"node loads {observed} under observe, {enforced} under enforce")
        (target,) = move["cpu_nodes"]
        self.assertNotEqual(BUSY_NODE, target)
        self.assertLess(max(enforced[BUSY_NODE], enforced[target]), 0.8)
        self.assert_arrived(floating, move, target)
        self.assertEqual(before[pinned], footprint(pinned))

        self.stop_agent()
        self.assertEqual(before[pinned], footprint(pinned))
        for guest, pid in pids.items():
            self.assert_ran_throughout(guest, pid)


class FullHostTest(LabTestCase):
    def test_slow_on_a_full_host_a_guest_is_traded_to_its_nic_and_stays_there(self):
        # A saturated node would end the copy's lease, so a low fill limit makes the host full.
        shared = cpus_of(NIC_NODE) | cpus_of(TWO_HOPS_AWAY)
        self.share_cpus(shared)
        self.set_balancing(True)
        web = self.guest("floating_sharedset", TWO_HOPS_AWAY, vcpus=1, shared=shared, confined=True)
        pid = web.view()["pid"]
        self.assertGreaterEqual(web.ram_share(TWO_HOPS_AWAY), 0.9)
        web.free()
        web.start_traffic()
        self.host.put("/opt/bursts.py", (images.HERE / "bursts.py").read_text())
        cpus = f"{min(cpus_of(NIC_NODE))} {min(cpus_of(TWO_HOPS_AWAY))}"
        self.background("bursts", f"python3 -S /opt/bursts.py {cpus}")

        more = "[scoring]\nfill_limit = 0.15\n[moves]\ntrial = 0\nstarved_wait = 1\n"
        self.start_agent("enforce", more)
        move = self.wait_for_move(web)
        self.assertEqual(([NIC_NODE], True), (move["cpu_nodes"], move["trade"]))
        self.wait_for("the kernel to bring the rest", lambda: web.ram_share(NIC_NODE) >= 0.95)
        self.wait_for_cycles(12)
        self.assertGreaterEqual(web.ram_share(NIC_NODE), 0.95)
        self.assert_ran_throughout(web, pid)
