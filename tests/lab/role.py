"""A test that deploys the agent on a lab host with the Ansible role."""

import json
import os
import re
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

from tests import support
from tests.lab import images
from tests.lab.base import INTERVAL_S, LabTestCase
from tests.lab.guests import cpu_list
from tests.lab.host import NIC_NODE, cpus_of
from tests.placement import Placement, free_port

AWAY = 2
SHARED = cpus_of(0) | cpus_of(1) | cpus_of(2)
SECRET = "s3cret"
NOVA_CONF = f"""
[DEFAULT]
host = compute-7
log_dir = /var/log/kolla/nova
transport_url = rabbit://openstack:{SECRET}-of-bus@127.0.0.1:{{closed_port}}//
[compute]
cpu_shared_set = {cpu_list(SHARED)}
[libvirt]
connection_uri = "qemu+tcp://127.0.0.1:{{closed_port}}/system"
[oslo_concurrency]
lock_path = /var/lib/nova/tmp
[oslo_messaging_notifications]
driver = noop
[oslo_messaging_rabbit]
use_queue_manager = true
rabbit_quorum_queue = true
[placement]
auth_type = admin_token
token = admin
endpoint = {{placement}}
cafile = /etc/ssl/certs/ca-certificates.crt
"""
OPTIONS = {
    "DEFAULT": {"sample_interval": INTERVAL_S},
    "hardware": {"probe": False},
    # So that it is the role that must release the guest.
    "moves": {"smoothing": 3 * INTERVAL_S, "release_on_stop": False},
    "placement": {"timeout": 60, "password": f"{SECRET}-of-operator"},
}

SET_OWN_AGENT_ASIDE = """
mkdir /srv/aside
mv /opt/vnuioa /etc/systemd/system/vnuioa-agent.service /srv/aside
rm -rf /etc/vnuioa /run/vnuioa /var/lib/vnuioa
userdel vnuioa
systemctl daemon-reload
"""
PUT_OWN_AGENT_BACK = """
systemctl -q disable --now vnuioa-agent || true
rm -rf /opt/vnuioa /usr/local/sbin/vnuioa*
mv /srv/aside/vnuioa /opt
mv /srv/aside/vnuioa-agent.service /etc/systemd/system
rm -r /srv/aside
id vnuioa || useradd --system vnuioa
systemctl daemon-reload
"""
TRACES = """
find /dev/shm /etc /home /opt /root /run /tmp /usr/local /var -xdev -iname '*vnuioa*' | sort
grep vnuioa /etc/passwd /etc/group || true
systemctl list-units --all --plain --no-legend 'vnuioa*'
pgrep -a '^vnuioa' || true
"""


class RoleTestCase(LabTestCase):
    def setUp(self):
        super().setUp()
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.directory = Path(directory.name)
        self.stop_balancing()
        self.placement, self.compute_uuid = Placement(self), str(uuid.uuid4())
        provider = {"name": "lab", "uuid": self.compute_uuid}
        self.placement.call("POST", "/resource_providers", provider)
        self.host.forward(self.placement.port)
        self.nova_conf = NOVA_CONF.format(placement=self.placement.url, closed_port=free_port())
        self.web = self.guest("floating_sharedset", AWAY, shared=SHARED, work="spin", vcpus=1)
        self.pid, self.as_nova_made = self.web.view()["pid"], self.web.cpusets()
        # Until there is an agent to move it, it would only slow the plays down.
        self.host.run(f"virsh -q suspend {self.web.name}")
        self.host.run(SET_OWN_AGENT_ASIDE)
        self.addCleanup(self.host.run, PUT_OWN_AGENT_BACK)
        self.traces = self.host.run(TRACES)
        self.variables = {"options": OPTIONS}

    def lay_out_nova(self):
        """Give the host the files of a nova-compute that runs in no container."""
        self.addCleanup(self.host.run, "rm -f /etc/nova/nova.conf /var/lib/nova/compute_id")
        self.put_secret("/etc/nova/nova.conf", self.nova_conf)
        self.host.put("/var/lib/nova/compute_id", self.compute_uuid)
        self.variables.update(method="venv", wheel=str(images.wheel(self.directory)))

    def put_secret(self, path, text):
        self.host.run(f"install -D -m 660 /dev/stdin {path}", stdin=text.encode())

    def enforce(self):
        self.assertGreater(self.changes(mode="enforce"), 0)
        agent = self.agent_pid()
        self.assertEqual(0, self.changes(mode="enforce"))
        self.assertEqual(agent, self.agent_pid())
        self.assertEqual("enabled\n", self.host.run("systemctl is-enabled vnuioa-agent"))

        self.host.run(f"virsh -q resume {self.web.name}")
        self.wait_for_lease(self.web, NIC_NODE)
        self.wait_for("its memory", lambda: self.web.ram_share(NIC_NODE) >= 0.95)
        self.wait_for("a report", lambda: self.placement.report(self.compute_uuid))
        self.assertEqual("compute-7", self.status()["host"])

        holding = f"grep -rl {SECRET} /etc/vnuioa /etc/systemd /usr/local/sbin /var/lib/vnuioa"
        found = self.host.run(f"{holding} | xargs stat -c '%n %U %a'")
        self.assertEqual("/etc/vnuioa/vnuioa.conf root 600\n", found)
        journal = self.host.run("journalctl --boot --output cat")
        self.assertIn(f" {agent} INFO vnuioa_agent", journal)
        self.assertNotIn(SECRET, journal)

    def remove(self):
        self.wait_for_lease(self.web, NIC_NODE)
        self.assertGreater(self.changes(state="absent", prune=True), 0)
        self.assertEqual(self.as_nova_made, self.web.cpusets())
        self.assertEqual(self.traces, self.host.run(TRACES))
        for listing in ("/resource_providers", "/resource_classes"):
            self.assertNotIn("vnuioa", self.placement.call("GET", listing).text.lower())
        self.assertEqual(0, self.changes(state="absent"))
        self.assert_ran_throughout(self.web, self.pid)

    def agent_pid(self):
        return int(self.host.run("cat /run/vnuioa/agent.lock"))

    def status(self):
        return json.loads(self.host.run("/usr/local/sbin/vnuioa status --format json"))

    def changes(self, **variables):
        """Run the playbook, and return how many of its tasks changed something."""
        done = self.play(**variables)
        log = "journalctl --unit vnuioa-agent --lines 30 --output cat"
        if done.returncode:
            self.fail(done.stdout[-6000:] + done.stderr + self.host.run(log))
        return int(re.search(r"(?s)PLAY RECAP.* changed=(\d+)", done.stdout)[1])

    def play(self, **variables):
        lab = {
            "ansible_host": "127.0.0.1",
            "ansible_port": self.host.port,
            "ansible_user": "root",
            "ansible_python_interpreter": "/usr/bin/python3",
            "ansible_pipelining": True,
            # The lab's own connection, which is open already.
            "ansible_ssh_args": f"-F none -o ControlPath={self.host.directory}/ssh",
            "ansible_ssh_transfer_method": "piped",
            **{f"vnuioa_agent_{k}": v for k, v in {**self.variables, **variables}.items()},
        }
        inventory = self.directory / "inventory.json"
        inventory.write_text(json.dumps({"compute": {"hosts": {"lab": lab}}}))
        playbook = support.PROJECT / "etc/ansible/vnuioa.yml"
        began = time.monotonic()
        done = subprocess.run(
            ["ansible-playbook", "-vvv", "--diff", "-i", inventory, playbook],
            env={**os.environ, "PATH": f"{support.BIN}:{os.environ['PATH']}", "LC_ALL": "C.UTF-8"},
            input="",
            capture_output=True,
            text=True,
        )
        self.note(f"the play with {variables} took {time.monotonic() - began:.0f} s")
        self.assertNotIn(SECRET, done.stdout + done.stderr)
        return done
