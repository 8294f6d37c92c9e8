"""Guests that come back: after their host's reboot, and from a suspend to disk."""

from tests.lab.base import ONE_FUNCTION, LabTestCase
from tests.lab.guests import Guest
from tests.lab.host import NICS, NODES, SLOW_START, cpus_of, wiring

AWAY = 2
UNITS = "/etc/systemd/system"
UNIT = """
[Unit]
{order}
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -e /opt/{name}.sh
[Install]
WantedBy=multi-user.target
"""


class RebootTest(LabTestCase):
    def at_boot(self, name, order, script):
        self.host.put(f"/opt/{name}.sh", script)
        self.host.put(f"{UNITS}/{name}.service", UNIT.format(name=name, order=order))
        self.addCleanup(self.host.run, f"systemctl -q disable --now {name}; rm {UNITS}/{name}.*e")
        self.host.run(f"systemctl -q enable {name}")

    def nova_that_resumes(self, *guests):
        """As with resume_guests_state_on_host_boot, but with none of Nova's time to start."""
        script = "true\n"
        for guest in guests:
            self.addCleanup(guest.remove)
            guest.write_files()
            script += f"virsh -q 'define {guest.directory}/domain.xml; start {guest.name}'\n"
        self.at_boot("nova-compute", "After=libvirtd.service wiring.service", script)

    def test_slow_guests_that_nova_resumes_find_the_agent_there(self):
        sriov = Guest(self.host, "sriov", None, function=self.sriov_function())
        floating = Guest(self.host, "floating", None, "spin", vcpus=1)
        bound = Guest(self.host, "numa_shared", AWAY)
        self.nova_that_resumes(sriov, floating, bound)
        script = f"udevadm settle\n{wiring(self.host)}{ONE_FUNCTION}"
        self.at_boot("wiring", "Before=vnuioa-agent.service", script)
        self.start_agent("enforce")
        self.addCleanup(self.host.run, "systemctl -q disable vnuioa-agent")
        self.host.run("systemctl -q enable vnuioa-agent")

        self.host.reboot()
        self.host.run(
            "systemctl start wiring nova-compute || ! journalctl -b -u wiring -u nova-compute >&2"
        )
        for guest in (sriov, floating, bound):
            self.wait_for("it to fill its RAM", lambda guest=guest: "READY" in guest.console())
        self.assertGreaterEqual(sriov.ram_share(NICS["sriov"][1]), 0.95)
        self.host.run(floating.plug.format(tap=floating.tap))
        self.wait_for(
            "a lease beside its memory",
            lambda: any(
                floating.allowed_cpus() == cpus_of(n) and floating.ram_share(n) >= 0.95
                for n in range(NODES)
            ),
        )
        self.assertEqual((cpus_of(AWAY), 1), (bound.allowed_cpus(), bound.ram_share(AWAY)))
        self.assertEqual([], self.moves(bound))

        self.host.run("systemctl restart vnuioa-agent")
        said = self.host.run("journalctl --boot --unit vnuioa-agent")
        self.assertRegex(said, "(?s)^(?!.*SIGKILL).*Stopped")

    def test_slow_an_agent_that_hangs_or_fails_as_it_starts_does_not_keep_nova_down(self):
        self.nova_that_resumes()
        self.addCleanup(self.host.run, f"mv /opt/slow {SLOW_START}; systemctl daemon-reload")
        self.host.run(f"cp {SLOW_START} /opt/slow")
        self.addCleanup(self.stop_agent)
        for fault in ("false", "sleep infinity"):
            self.host.put(SLOW_START, f"[Service]\nTimeoutStartSec=1h\nExecStartPre={fault}\n")
            self.host.run("systemctl stop nova-compute vnuioa-agent; systemctl daemon-reload")
            self.host.run("systemctl start --no-block vnuioa-agent; systemctl start nova-compute")
            states = self.host.run("systemctl is-active vnuioa-agent nova-compute || true")
            self.assertEqual(["activating", "active"], states.split())


class ResumeTest(LabTestCase):
    def test_slow_a_guest_is_placed_if_nova_resumes_it_and_otherwise_let_go_quietly(self):
        self.stop_balancing()
        self.start_agent("enforce")
        self.wait_for_cycles(1)
        guest = self.guest("floating", None, vcpus=1)
        self.addCleanup(self.host.run, f"virsh -q managedsave-remove {guest.name} || true")
        # Nova defines a domain again before it resumes it. libvirt-guests does not.
        for define in (f"define {guest.directory}/domain.xml;", ""):
            self.host.run(f"virsh -q managedsave {guest.name}")
            self.wait_for_cycles(2)
            self.host.run(f"virsh -q '{define} start {guest.name}'")
            self.wait_for_cycles(2)
        # Its RAM may still be spread, since the lease gives way if loading that makes QEMU wait.
        boots = [move["status"] for move in self.moves(guest) if move["trigger"] == "boot"]
        self.assertEqual(["done", "done"], boots)
        self.assertIn("its memory is there already", self.log())
        self.assertEqual([], self.warnings())
