"""The Ansible role, run against the lab host: beside Kolla with each engine, and on its own."""

import json

from tests.lab import container_image
from tests.lab.host import NIC_NODE
from tests.lab.role import RoleTestCase
from vnuioa_agent.model.report import ReportedNic, physnet_key

# The lab has no index of packages, so the agent's libraries appear as the distribution's.
LIBRARIES_PATH = "/usr/local/lib/python3.11/dist-packages/lab.pth"
SUPPLY_LIBRARIES = f"""
cp -al /srv/aside/vnuioa/lib/python3.11/site-packages /srv/aside/libraries
rm -r /srv/aside/libraries/vnuioa*
echo /srv/aside/libraries > {LIBRARIES_PATH}
"""
# Docker's firewall rules would drop the traffic of later tests' guests.
DOCKER_OPTIONS = {"bridge": "none", "ip-forward": False, "iptables": False}


class RoleTest(RoleTestCase):
    def test_slow_beside_kolla_with_docker(self):
        self.host.put("/etc/docker/daemon.json", json.dumps(DOCKER_OPTIONS))
        self.addCleanup(self.host.run, "systemctl stop docker.socket docker containerd")
        self.host.run("systemctl start docker")
        self.lay_out_kolla("docker")
        domains = self.kolla_container("nova-libvirt", "nova_libvirt_qemu:/etc/libvirt/qemu")
        self.host.run(f"mount --bind /etc/libvirt/qemu {domains}")
        self.addCleanup(self.host.run, f"umount {domains}")

        self.assertIn("podman has no container nova_compute", self.play(method="podman").stdout)
        self.host.run("test ! -e /etc/vnuioa")
        self.assertGreater(self.changes(), 0)
        self.assertEqual("observing", self.status()["agent"])
        self.assertEqual(self.as_nova_made, self.web.cpusets())

        self.enforce()
        self.assert_sees_kollas_files()
        self.remove()
        self.assertEqual("kolla\n", self.host.run("docker images --format '{{.Repository}}'"))

    def test_slow_beside_kolla_with_podman_and_libvirt_on_the_host(self):
        self.lay_out_kolla("podman")
        self.enforce()
        self.assert_sees_kollas_files()
        self.remove()
        listed = self.host.run("podman images --format '{{.Repository}}'")
        self.assertEqual("localhost/kolla\n", listed)

    def test_slow_on_a_plain_host(self):
        self.lay_out_nova()
        self.addCleanup(self.host.run, f"rm -f {LIBRARIES_PATH}")
        self.host.run(SUPPLY_LIBRARIES)
        self.variables["pip_arguments"] = ["--no-index"]
        self.enforce()
        self.assertEqual("vnuioa\n", self.host.run(f"ps -o user= {self.agent_pid()}"))
        self.remove()

    def lay_out_kolla(self, engine):
        """Give the host the files that kolla-ansible would, and nova_compute, which never runs."""
        container_image.load(self.host, engine)
        self.variables.update(method=engine, image=container_image.NAME)
        self.addCleanup(self.host.run, "rm -r /etc/kolla")
        self.put_secret("/etc/kolla/nova-compute/nova.conf", self.nova_conf)
        self.authority = self.host.run("cat $(ls /etc/ssl/certs/*.pem | head -n 1)")
        self.authority = f"# Kolla's own\n{self.authority}"
        self.host.put("/etc/kolla/nova-compute/ca-certificates/root.crt", self.authority)
        self.put_secret(
            "/etc/kolla/neutron-openvswitch-agent/openvswitch_agent.ini",
            "[ovs]\nbridge_mappings = physnet7:br0\n",
        )
        self.host.run(f"tar -c -C /etc hostname | {engine} import - kolla")
        self.addCleanup(self.host.run, f"{engine} rmi kolla; {engine} volume prune --force")
        state = self.kolla_container("nova-compute", "nova_compute:/var/lib/nova/")
        self.host.put(f"{state}/compute_id", self.compute_uuid)

    def kolla_container(self, service, volume):
        """Return where the host keeps the volume."""
        engine, name = self.variables["method"], service.replace("-", "_")
        self.host.run(
            f"mkdir -p /etc/kolla/{service}; {engine} create --name {name} --network host "
            f"-v /etc/kolla/{service}/:/var/lib/kolla/config_files/:ro -v {volume} kolla true"
        )
        self.addCleanup(self.host.run, f"{engine} rm {name}")
        (found,) = json.loads(self.host.run(f"{engine} volume inspect {volume.split(':')[0]}"))
        return found["Mountpoint"]

    def assert_sees_kollas_files(self):
        inside = f"nsenter --target {self.agent_pid()} --mount"
        self.host.run(f"{inside} test -s /etc/libvirt/qemu/{self.web.name}.xml")
        trusted = self.host.run(f"{inside} cat /etc/pki/tls/certs/ca-bundle.crt")
        self.assertIn(self.authority, trusted)
        report = self.wait_for("a report", lambda: self.placement.report(self.compute_uuid))
        self.assertIn(ReportedNic(NIC_NODE, physnet_key("physnet7")), report.nics)
