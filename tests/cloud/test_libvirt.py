"""A real nova-compute with the libvirt driver, in the lab, joins the cloud on loopback."""

import json
import sysconfig

from tests.cloud.base import IO
from tests.cloud.cloud import ini, shared_cloud
from tests.lab import images
from tests.lab.base import LabTestCase
from tests.lab.host import NIC_NODE, booted_host

SCRIPT = """#!/usr/bin/python3
import sys
from {} import {} as main
sys.exit(main())
"""
PROGRAMS = {
    "nova-compute": ("nova.cmd.compute", "main"),
    "privsep-helper": ("oslo_privsep.daemon", "helper_main"),
}
COMPUTE = {
    "DEFAULT": {
        "compute_driver": "libvirt.LibvirtDriver",
        "state_path": "/var/lib/nova",
        "log_file": "/var/log/nova.log",
        "rpc_response_timeout": 600,
    },
    "libvirt": {"cpu_mode": "none"},
    "nova_sys_admin": {"helper_command": "/usr/local/bin/privsep-helper"},
    # An emulated process can be too busy to keep up its heartbeats.
    "oslo_messaging_rabbit": {"heartbeat_timeout_threshold": 0},
}


class LibvirtTest(LabTestCase):
    def lab_host(self):
        return self.enterContext(booted_host(nvme_files=sysconfig.get_path("purelib")))

    def setUp(self):
        super().setUp()
        self.cloud = shared_cloud()
        images.guest_kernel(self.cloud.directory)
        for service in ("bus", "keystone", "placement", "stubs"):
            self.host.forward(self.cloud.ports[service])

    def start_nova_compute(self):
        for name, entry in PROGRAMS.items():
            self.host.put(f"/usr/local/bin/{name}", SCRIPT.format(*entry))
        self.host.put("/etc/nova/nova.conf", ini(self.cloud.compute_sections()) + ini(COMPUTE))
        self.host.run(
            "chmod +x /usr/local/bin/*; mkdir -p /opt/nova /var/lib/nova/instances;"
            "mount -r /dev/nvme0n1 /opt/nova"
        )
        self.addCleanup(self.keep_logs)
        # This environment's packages are on the lab host's NVMe disk.
        command = "-E PYTHONPATH=/opt/nova nova-compute --config-file /etc/nova/nova.conf"
        self.background("nova-compute", f"-p KillSignal=KILL {command}")

    def keep_logs(self):
        logs = self.host.run(
            "journalctl -u nova-compute; cat /var/log/nova.log /var/log/vnuioa.log"
        )
        (self.cloud.directory / "lab.log").write_text(logs)

    def test_a_server_that_nova_boots_is_found_placed_and_reported(self):
        cloud = self.cloud
        self.start_nova_compute()
        self.start_agent("enforce", ini({"placement": {**cloud.account("vnuioa"), "timeout": 60}}))
        cloud.wait_for_computes("lab", timeout_s=900)
        cloud.add_flavor("io", 2, IO)
        server = cloud.boot("web-1", "io")
        self.assertEqual("ACTIVE", server["status"], server.get("fault"))

        name = server["OS-EXT-SRV-ATTR:instance_name"]
        console = f"cat /var/lib/nova/instances/{server['id']}/console.log"
        self.wait_for("its RAM to fill", lambda: "READY" in self.host.run(console))
        view = json.loads(self.host.run(f"python3 -S /opt/kernel_view.py {name} 128"))
        share = view["ram_pages"].get(str(NIC_NODE), 0) / sum(view["ram_pages"].values())
        self.note(f"{share:.1%} of the RAM of a guest that Nova booted is on the NIC's node")
        self.assertGreaterEqual(share, 0.95)
        self.wait_for("its report", lambda: cloud.report("lab").vcpus == 2)
        explained = self.host.run("/opt/vnuioa/bin/vnuioa explain web-1 -f json")
        self.assertEqual(
            [server["id"], "boot", "done"],
            [json.loads(explained)["last_move"][key] for key in ("uuid", "trigger", "status")],
        )
