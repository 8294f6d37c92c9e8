"""Guests in the lab, defined from the XML that Nova wrote (tests/fixtures/domains)."""

import itertools
import json
import re
import shlex
import uuid
from xml.etree import ElementTree

from tests import support
from tests.lab.host import CPUS_PER_NODE, NODES, cpus_of, wait_for

RAM_MIB = 128
# The RAM that a guest leaves untouched.
SPARE_MIB = 32
ALL_CPUS = f"0-{NODES * CPUS_PER_NODE - 1}"

ElementTree.register_namespace("nova", "http://openstack.org/xmlns/libvirt/nova/1.1")
_numbers = itertools.count(10)


def cpu_list(cpus):
    return ",".join(map(str, sorted(cpus)))


class Guest:
    """A guest whose threads and RAM start on one node. Unless confined, it may then leave."""

    def __init__(self, host, fixture, node, work="idle", confined=False, **place):
        """`place` may give `plug` (a command), `ram_mib`, `vcpus`, `disks`, an SR-IOV `function`
        and the `shared` CPUs. With no node, it starts wherever the kernel or the agent puts it.
        """
        self.host, self.node, self.work, self.confined = host, node, work, confined
        self.plug = place.get("plug", "ip link set {tap} master br0 up")
        self.ram_mib = place.get("ram_mib", RAM_MIB)
        number = next(_numbers)
        self.name, self.uuid = f"instance-{number:08x}", str(uuid.uuid4())
        self.address, self.mac = f"192.0.2.{number}", f"fa:16:3e:00:00:{number:02x}"
        self.directory = f"/var/lib/nova/instances/{self.uuid}"
        self.root = ElementTree.parse(support.FIXTURES / "domains" / f"{fixture}.xml").getroot()
        self.tap = f"tap{number}"
        self.disk = f"{place.get('disks', self.directory)}/disk"
        self._fit_to_lab(place.get("function"))
        if "vcpus" in place:
            self.root.find("vcpu").text = str(place["vcpus"])
            self.root.find("cpu/topology").set("sockets", str(place["vcpus"]))
        if "shared" in place:
            self.root.find("vcpu").set("cpuset", cpu_list(place["shared"]))

    def make_disk(self, host):
        host.run(f"mkdir -p {self.directory}; head -c 1M /dev/zero > {self.disk}")

    def write_files(self):
        self.make_disk(self.host)
        self.host.put(f"{self.directory}/domain.xml", ElementTree.tostring(self.root))

    def start(self):
        host, name = self.host, self.name
        self.write_files()
        # On one connection, so that the start follows the definition at once, as under Nova.
        host.run(
            f"""
            ip -n outside neighbour replace {self.address} lladdr {self.mac} dev peer
            virsh -q 'define {self.directory}/domain.xml; start --paused {name}'
            """
        )
        host.run(self.plug.format(tap=self.tap))
        floating = self.root.find("cputune") is None and self.node is not None
        self._cpuset = shlex.quote(f"{self.view()['cgroup']}/cpuset.cpus")
        if floating:
            host.run(f"echo {cpu_list(cpus_of(self.node))} > {self._cpuset}")
        host.run(f"virsh -q resume {name}")
        wait_for(f"{name} to fill its RAM", lambda: "READY" in self.console())
        if floating and not self.confined:
            self.free()

    def free(self):
        """From now on, the kernel's balancing may move its pages after its threads."""
        self.host.run(f"echo {ALL_CPUS} > {self._cpuset}")

    def remove(self):
        self.stop_traffic()
        self.host.run(
            f"virsh -q destroy {self.name} || true; virsh -q undefine {self.name} || true"
        )

    def start_traffic(self):
        """Ping it from outside, through the NIC, 500 times a second."""
        self.host.run(
            f"systemd-run -q --unit=ping-{self.name} -p KillSignal=INT -p RuntimeMaxSec=1800 "
            f"-p StandardOutput=file:{self.directory}/ping "
            f"ip netns exec outside ping -q -n -l 64 -i 0.002 {self.address}"
        )

    def stop_traffic(self):
        self.host.run(f"systemctl -q stop ping-{self.name} || true")

    def pings(self):
        """Return how many pings were sent and how many answered, once the traffic has stopped."""
        summary = self.host.run(f"cat {self.directory}/ping")
        return map(int, re.search(r"(\d+) packets transmitted, (\d+) received", summary).groups())

    def packets_sent(self):
        return int(self.host.run(f"cat /sys/class/net/{self.tap}/statistics/rx_packets"))

    def console(self):
        return self.host.run(f"cat {self.directory}/console.log")

    def migratable_xml(self):
        return self.host.run(f"virsh dumpxml --migratable {self.name}")

    def view(self):
        return json.loads(
            self.host.run(f"python3 -S /opt/kernel_view.py {self.name} {self.ram_mib}")
        )

    def allowed_cpus(self):
        return {cpu for thread in self.view()["threads"] for cpu in thread["allowed"]}

    def cpusets(self):
        """Return the CPUs that its threads may use, and the sets that libvirt made for them."""
        files = self.host.run(f"cd {shlex.quote(self.view()['cgroup'])}; grep '' */cpuset.cpus*")
        return self.allowed_cpus(), files

    def ram_share(self, node):
        pages = self.view()["ram_pages"]
        return pages.get(str(node), 0) / sum(pages.values())

    def _fit_to_lab(self, function):
        """Change only identity, size, the boot image, and the CPU and node numbers."""
        root, nova_uuid = self.root, self.root.findtext("uuid")
        for element in root.iter():
            element.text = element.text and element.text.replace(nova_uuid, self.uuid)
            element.attrib = {k: v.replace(nova_uuid, self.uuid) for k, v in element.items()}
        if not self.host.layout.has_kvm:
            root.set("type", "qemu")
            root.find("cpu").attrib.clear()
        root.find("name").text = self.name
        root.find("memory").text = str(self.ram_mib << 10)
        root.find(".//interface/mac").set("address", self.mac)
        root.find(".//disk/source").set("file", self.disk)
        if function:
            parts = zip(
                ("domain", "bus", "slot", "function"), re.split("[:.]", function), strict=True
            )
            root.find(".//interface/source/address").attrib.update((k, f"0x{v}") for k, v in parts)
        else:
            root.find(".//interface/target").set("dev", self.tap)
        os = root.find("os")
        ElementTree.SubElement(os, "kernel").text = "/opt/guest.elf"
        ElementTree.SubElement(os, "cmdline").text = f"{self.ram_mib - SPARE_MIB} {self.work}"

        for pin in root.iterfind("cputune/*[@cpuset]"):
            pin.set("cpuset", cpu_list(cpus_of(self.node)))
        for binding in root.iterfind("numatune/*"):
            binding.set("nodeset", str(self.node))
        for cell in root.iterfind("cpu/numa/cell"):
            cell.set("memory", str(self.ram_mib << 10))
