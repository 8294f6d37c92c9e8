"""Our connection to libvirt, on its own test driver, which all of a process's connections share."""

import queue
import time
import unittest

import libvirt

from vnuioa_agent.host.hypervisor import Libvirt
from vnuioa_agent.model.errors import Busy, Refused
from vnuioa_demo.guest import nova_xml

URI = "test:///default"
NOVA = "http://openstack.org/xmlns/libvirt/nova/1.1"


class LibvirtTest(unittest.TestCase):
    def setUp(self):
        self.ours = Libvirt(URI)
        self.novas = libvirt.open(URI)
        xml = nova_xml("guest", 2, 128, {}, "<os><type>hvm</type></os>").replace("kvm", "test")
        self.handle = self.novas.defineXML(xml)
        self.addCleanup(self.handle.undefine)
        self.uuid = self.handle.UUIDString()

    def listed(self):
        return next(domain for domain in self.ours.domains() if domain.uuid == self.uuid)

    def start(self):
        self.handle.create()
        self.addCleanup(self.handle.destroy)

    def test_a_start_is_seen_at_once_and_a_live_change_by_its_event(self):
        self.assertFalse(self.listed().running)
        self.start()
        self.assertEqual((True, "floating"), (self.listed().running, self.listed().kind))
        self.handle.setMetadata(
            libvirt.VIR_DOMAIN_METADATA_ELEMENT, None, None, NOVA, libvirt.VIR_DOMAIN_AFFECT_LIVE
        )
        deadline = time.monotonic() + 60
        while self.listed().kind != "foreign":
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)

    def test_only_a_running_domain_may_be_acted_on(self):
        self.assertRaisesRegex(Refused, "not running", self.ours.idle_domain, self.uuid)
        self.start()
        self.handle.suspend()
        self.assertRaisesRegex(Busy, "not running", self.ours.idle_domain, self.uuid)
        self.assertRaisesRegex(Refused, "gone", self.ours.idle_domain, self.uuid[:-12] + "0" * 12)

    def test_a_boot_is_told_of_as_the_domain_is_defined_and_as_it_starts(self):
        told = queue.Queue()
        self.ours.on_start(lambda *event: told.put(event))
        self.ours.domains()
        xml = nova_xml("new", 2, 128, {}, "<os><type>hvm</type></os>").replace("kvm", "test")
        handle = self.novas.defineXML(xml)
        self.addCleanup(handle.undefine)
        while told.get(timeout=60) != ("new", False):
            pass
        handle.create()
        self.addCleanup(handle.destroy)
        self.assertEqual(("new", True), told.get(timeout=60))
