"""The manual, followed on the lab host: from install to removal, and in a container."""

import re
import uuid

from tests import support
from tests.lab import container_image
from tests.lab.base import LabTestCase
from tests.lab.guests import cpu_list
from tests.lab.host import NIC_NODE, cpus_of
from tests.placement import Placement
from vnuioa_demo.agent import placement_options

AWAY = 2
VNUIOA = "/opt/vnuioa/bin/vnuioa"
AS_OPERATOR = "setpriv --reuid nobody --regid {} --clear-groups"
NEW_SOCKET_DIRECTORY = """
systemctl stop openvswitch-switch ovs-vswitchd ovsdb-server
rm -rf /run/openvswitch
systemctl start openvswitch-switch
"""


class NewUserTest(LabTestCase):
    def vnuioa(self, arguments, user=""):
        output = self.host.run(f"{user} {VNUIOA} {arguments} 2>&1 || echo exit $?")
        self.note(f"$ vnuioa {arguments}\n{output}")
        return output

    def test_slow_from_doctor_to_removal_that_leaves_no_trace(self):
        self.stop_balancing()
        placement, compute_uuid = Placement(self), str(uuid.uuid4())
        placement.call("POST", "/resource_providers", {"name": "lab", "uuid": compute_uuid})
        self.host.forward(placement.port)
        self.host.put("/var/lib/nova/compute_id", compute_uuid)
        every_cpu = {cpu for node in range(4) for cpu in cpus_of(node)}
        self.share_cpus(every_cpu)
        guest = self.guest("floating_sharedset", AWAY, shared=every_cpu, work="spin", vcpus=1)
        pid, as_nova_made = guest.view()["pid"], guest.cpusets()

        self.host.run("rm -rf /etc/vnuioa /var/lib/vnuioa /run/vnuioa")
        self.assertRegex(self.vnuioa("status"), r"(?s)no agent is running.*move to 0")
        self.host.run("test ! -e /var/lib/vnuioa -a ! -e /run/vnuioa")
        options = "".join(f"{k} = {v}\n" for k, v in placement_options(placement.url).items())
        self.configure("observe", f"[placement]\ntimeout = 60\n{options}")
        self.host.run("chmod 600 /etc/vnuioa/vnuioa.conf")
        diagnosis = self.vnuioa("doctor")
        self.assertRegex(diagnosis, r"(?s)^(?!.*Failure).*no agent is running.*exit 1")
        self.assertEqual(1, diagnosis.count("/etc/vnuioa/vnuioa.conf"))

        self.addCleanup(self.stop_agent)
        self.host.run("systemctl enable -q --now vnuioa-agent")
        self.wait_for_cycles(4)
        explained = self.vnuioa(f"explain {guest.name}", AS_OPERATOR.format("vnuioa"))
        self.assertRegex(explained, r"(?s)br0 -> uplink, on node 0.*move to 0.*mode = enforce")
        self.assertIn("only root and", self.vnuioa("status", AS_OPERATOR.format("nogroup")))
        self.assertEqual(as_nova_made, guest.cpusets())

        self.host.run("sed -i 's/= observe/= enforce/' /etc/vnuioa/vnuioa.conf")
        self.host.run("systemctl reload vnuioa-agent")
        self.wait_for_move(guest)
        self.wait_for_lease(guest, NIC_NODE)
        history = self.vnuioa("history", AS_OPERATOR.format("vnuioa"))
        self.assertRegex(history, r"move to 0 \(plan\), done\n +score 0.\d\d -> 1.00, \d+ MiB")
        self.assertEqual([], self.warnings())
        self.assertTrue(placement.report(compute_uuid))

        self.host.run("systemctl disable -q --now vnuioa-agent")
        self.assertIn("Nothing was confined", self.vnuioa("release --all"))
        self.assertNotIn("exit", self.vnuioa("prune --all"))
        self.host.run("rm -r /etc/vnuioa /var/lib/vnuioa /run/vnuioa")
        self.assertEqual(as_nova_made, guest.cpusets())
        self.assert_ran_throughout(guest, pid)
        for listing in ("/resource_providers", "/resource_classes"):
            self.assertNotIn("vnuioa", placement.call("GET", listing).text.lower())


class RolloutTest(LabTestCase):
    def vnuioa(self, arguments):
        return self.host.run(f"{VNUIOA} {arguments} 2>&1 || echo exit $?")

    def test_slow_the_guides_commands_as_typed_and_the_moves_that_are_refused(self):
        self.stop_balancing()
        guest = self.guest("floating", AWAY, work="spin", vcpus=1)
        pinned = self.guest("numa_shared", 1)
        guest.start_traffic()
        hog = f"-p AllowedCPUs={cpu_list(cpus_of(1))} sh -c 'yes | tr y n > /dev/null'"
        self.background("hog", hog)
        self.start_agent("observe")
        # It shows a plan before it has the samples that a move needs.
        self.wait_for_cycles(3)
        self.wait_for("its plan", lambda: "move to 0" in self.vnuioa("status"))
        for arguments, why in (
            (f"{pinned.name} --to 0", "Nova pinned it"),
            (f"{guest.name} --to 1", "node 1 would have .* at home"),
        ):
            self.assertRegex(self.vnuioa(f"move {arguments}"), f"(?s){why}.*exit 1")
        self.host.run("systemctl stop hog")

        guide = (support.PROJECT / "docs/getting-started/rollout.md").read_text()
        typed = re.findall(r"(?m)^sudo (vnuioa (?!fleet).*|sed .*|systemctl reload .*)", guide)
        said = {}
        for line in typed:
            command = line.replace("web-1", guest.name).replace("vnuioa ", f"{VNUIOA} ", 1)
            said[line] = self.host.run(f"{command} 2>&1 || echo exit $?")
            self.note(f"$ {line}\n{said[line]}")
            if line == "vnuioa move web-1":
                self.assertGreaterEqual(guest.ram_share(NIC_NODE), 0.95)
                self.wait_for("its release", lambda: guest.allowed_cpus() > cpus_of(NIC_NODE))
            elif line.startswith("systemctl reload"):
                self.wait_for_lease(guest, NIC_NODE)
            elif line.startswith("vnuioa pause"):
                self.addCleanup(self.vnuioa, "resume --all")
                self.assertRegex(self.vnuioa(f"move {guest.name} --to 2"), "(?s)paused.*exit 1")
        self.assertEqual([], [k for k, v in said.items() if "exit" in v and "doctor" not in k])
        self.assertNotIn("Failure", said["vnuioa doctor"])
        moved = " ".join(said["vnuioa move web-1"].split())
        self.assertRegex(moved, r"is done.*was 0\.\d\d, and is (1.00|0.9)")
        self.assertGreater(guest.allowed_cpus(), cpus_of(NIC_NODE))


class ContainerTest(LabTestCase):
    def set_libvirt_up_as_kolla_does(self):
        """Its libvirtd asks polkit on the read-only socket, and has no polkit to ask."""
        conf, restart = "/etc/libvirt/libvirtd.conf", "systemctl restart libvirtd"
        self.addCleanup(self.host.run, f"mv {conf}.own {conf}; systemctl unmask polkit; {restart}")
        self.host.run(f"cp {conf} {conf}.own; sed -i '/^auth_unix_ro/d' {conf}")
        self.host.run(f"systemctl mask --now polkit; {restart}")
        as_agent = "setpriv --reuid 2 --regid 2 --clear-groups virsh -r -c qemu:///system list"
        self.assertRegex(self.host.run(f"! {as_agent} 2>&1"), "(?i)polkit|PolicyKit|dbus|auth")

    def test_slow_doctor_finds_a_libvirt_that_answers_only_root(self):
        self.set_libvirt_up_as_kolla_does()
        self.configure("observe", "[libvirt]\nconnection_uri = qemu+unix:///system\n")
        self.assertIn("answers root, but not", self.host.run(f"{VNUIOA} doctor -f json || true"))

    def test_slow_the_image_enforces_when_it_is_run_as_the_manual_says(self):
        container_image.load(self.host, "podman")
        self.set_libvirt_up_as_kolla_does()
        self.stop_balancing()
        shared = cpus_of(0) | cpus_of(1) | cpus_of(2)
        self.share_cpus(shared)
        guest = self.guest("floating_sharedset", AWAY, shared=shared, work="spin", vcpus=1)
        pid = guest.view()["pid"]
        self.configure("enforce", "[DEFAULT]\nlog_file = /var/lib/vnuioa/log\n")
        self.addCleanup(self.host.run, "rm /var/log/vnuioa.log")
        self.host.run("ln -sf /var/lib/vnuioa/log /var/log/vnuioa.log")
        self.host.run("mkdir -p /run/vnuioa /var/lib/vnuioa; : > /var/lib/vnuioa/log")

        manual = (support.PROJECT / "docs/how-to/containers.md").read_text()
        start, doctor = re.search(r"(?s)(podman run .*?)\n(podman exec .*?)\n", manual).groups()
        self.addCleanup(self.host.run, "podman rm --force --ignore vnuioa_agent")
        self.host.run(start)
        self.assertEqual("done", self.wait_for_move(guest)["status"])
        self.wait_for_lease(guest, NIC_NODE)
        self.assertGreaterEqual(guest.ram_share(NIC_NODE), 0.95)

        agent = self.host.run("cat /run/vnuioa/agent.lock").strip()
        bounding = self.host.run(f"grep CapBnd /proc/{agent}/status")
        self.assertEqual(6, int(bounding.split()[1], 16).bit_count())
        newcomer = self.guest("floating_sharedset", None, shared=shared)
        placed = self.wait_for("a placing", lambda: self.moves(newcomer))[0]
        self.assertEqual(("boot", "done"), (placed["trigger"], placed["status"]))
        # Under emulation, the first poll of a libvirtd that has just started takes over 5 s.
        self.assertEqual([], [w for w in self.warnings() if "Polling disk counters" not in w])

        self.host.run(NEW_SOCKET_DIRECTORY)
        self.host.run(f"nsenter --target {agent} --mount test -S /run/openvswitch/db.sock")
        diagnosis = self.host.run(f"{doctor} || true")
        self.note(f"$ {doctor}\n{diagnosis}")
        self.assertRegex(diagnosis, r"(?s)^(?!.*Failure).*enforcing")

        self.wait_for_lease(guest, NIC_NODE)
        self.host.run("podman stop vnuioa_agent")
        self.assertEqual(shared, guest.allowed_cpus())
        self.assert_ran_throughout(guest, pid)
