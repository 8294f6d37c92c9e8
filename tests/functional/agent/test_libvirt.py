"""Our connection to libvirt, on its own test driver, which all of a process's connections share."""

import concurrent.futures
import queue
import socket
import tempfile
import threading
import time
import unittest
from unittest import mock

import libvirt

from vnuioa_agent.host import hypervisor
from vnuioa_agent.host.hypervisor import Libvirt
from vnuioa_agent.model.errors import Busy, Refused, Unavailable
from vnuioa_demo.guest import nova_xml

URI = "test:///default"
NOVA = "http://openstack.org/xmlns/libvirt/nova/1.1"


class LibvirtTestCase(unittest.TestCase):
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


class LibvirtTest(LibvirtTestCase):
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

    def test_a_domain_that_starts_paused_shows_so_until_it_is_resumed(self):
        self.start()
        self.handle.suspend()
        self.assertTrue(self.listed().paused)
        self.handle.resume()
        deadline = time.monotonic() + 60
        while self.listed().paused:
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)

    def test_a_domain_may_be_acted_on_while_it_runs_or_its_owner_has_paused_it(self):
        self.assertRaisesRegex(Refused, "not running", self.ours.idle_domain, self.uuid)
        self.start()
        self.handle.suspend()
        # The test driver knows no jobs.
        with mock.patch("libvirt.virDomain.jobInfo", return_value=[libvirt.VIR_DOMAIN_JOB_NONE]):
            self.assertTrue(self.ours.idle_domain(self.uuid).paused)
            for why in (libvirt.VIR_DOMAIN_PAUSED_MIGRATION, libvirt.VIR_DOMAIN_PAUSED_STARTING_UP):
                state = [libvirt.VIR_DOMAIN_PAUSED, why]
                with mock.patch("libvirt.virDomain.state", return_value=state):
                    self.assertRaisesRegex(Busy, "migrating", self.ours.idle_domain, self.uuid)
        self.assertRaisesRegex(Refused, "gone", self.ours.idle_domain, self.uuid[:-12] + "0" * 12)

    def test_a_query_in_flight_does_not_make_it_busy_but_a_lasting_or_background_job_does(self):
        self.start()
        no_job, migration = libvirt.VIR_DOMAIN_JOB_NONE, libvirt.VIR_DOMAIN_JOB_UNBOUNDED
        # The test driver makes up a control state from the guest's clock, and its age in ms.
        ok, job, in_monitor, broken = 60000, 0, 10000, 30000

        def is_busy(clock, background=no_job):
            self.handle.setTime({"seconds": clock, "nseconds": 0})
            with mock.patch("libvirt.virDomain.jobInfo", return_value=[background]):
                try:
                    return not self.ours.idle_domain(self.uuid)
                except Busy:
                    return True

        self.assertEqual([False] * 3, [is_busy(c) for c in (ok, job + 40, in_monitor + 40)])
        self.assertEqual([True] * 3, [is_busy(c) for c in (job + 6000, in_monitor + 6000, broken)])
        self.assertEqual([True] * 2, [is_busy(c, migration) for c in (ok, in_monitor + 40)])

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

    def test_a_domain_that_cannot_be_read_is_skipped_named_once_and_tried_again(self):
        read = libvirt.virDomain.XMLDesc
        self.start()
        for fault in ("<domain><vcpu/>", libvirt.libvirtError("denied"), UnicodeError()):
            ours, broken = Libvirt(URI), mock.Mock(side_effect=[fault] * 3)

            def xml(handle, broken=broken):
                return broken() if handle.name() == "guest" else read(handle)

            with mock.patch.object(libvirt.virDomain, "XMLDesc", xml):
                with self.assertLogs("vnuioa_agent.host", "WARNING") as logs:
                    names = [[domain.name for domain in ours.domains()] for _ in range(2)]
                self.assertEqual(([["test"]] * 2, ["guest"]), (names, list(ours.unreadable)))
                self.assertEqual([True], ["guest" in line for line in logs.output])
                with mock.patch.object(libvirt.virDomain, "jobInfo", return_value=[0]):
                    self.assertRaises(Refused, ours.idle_domain, self.uuid)
            self.assertEqual((2, {}), (len(ours.domains()), ours.unreadable))

    def test_a_known_domain_does_not_vanish_while_it_cannot_be_read(self):
        known = self.listed()
        self.enterContext(mock.patch.object(hypervisor, "_MAX_XML_AGE_S", -1))
        with mock.patch.object(libvirt.virDomain, "XMLDesc", return_value="<"):
            self.assertEqual(known, self.listed())
            self.assertIn("guest", self.ours.unreadable)


class HangTest(LibvirtTestCase):
    def setUp(self):
        self.enterContext(mock.patch.multiple(hypervisor, _CALL_WAIT_S=1, _POLL_WAIT_S=1))
        super().setUp()
        self.pool = self.enterContext(concurrent.futures.ThreadPoolExecutor(6))
        self.unstuck = threading.Event()
        self.addCleanup(self.unstuck.set)

    def test_a_silent_libvirtd_is_unavailable_to_every_caller_and_holds_few_threads(self):
        path = f"{self.enterContext(tempfile.TemporaryDirectory())}/libvirt.sock"
        silent = self.enterContext(socket.socket(socket.AF_UNIX))
        silent.bind(path)
        silent.listen()
        ours, before = Libvirt(f"qemu+unix:///system?socket={path}"), threading.active_count()
        calls = (ours.domains, ours.counters, lambda: ours.idle_domain(self.uuid))
        for future in [self.pool.submit(call) for call in calls * 10]:
            self.assertIsInstance(future.exception(30), Unavailable)
        self.assertLessEqual(threading.active_count() - before, 6 + 5)

    def test_a_listing_that_hangs_is_not_repeated_and_works_again_afterwards(self):
        self.listed()
        with mock.patch.object(libvirt.virConnect, "listAllDomains") as listing:
            listing.side_effect = lambda: self.unstuck.wait() and []
            for _ in range(3):
                self.assertIsInstance(self.pool.submit(self.listed).exception(30), Unavailable)
            self.assertEqual(1, listing.call_count)
        self.unstuck.set()
        deadline = time.monotonic() + 60
        while self.pool.submit(self.listed).exception(30):
            self.assertLess(time.monotonic(), deadline)

    def test_halt_polling_is_the_sum_of_both_kinds_where_libvirt_counts_it(self):
        polled = {"cpu.haltpoll.success.time": 3, "cpu.haltpoll.fail.time": 4}
        for fields, expected in ((polled, (7, 10)), ({}, None)):
            answer = [(self.handle, {"cpu.time": 10, **fields})]
            with mock.patch.object(
                libvirt.virConnect, "getAllDomainStats", return_value=answer
            ) as call:
                self.assertEqual(expected, self.ours.counters()[self.uuid].polling_ns)
            self.assertTrue(call.call_args.args[0] & libvirt.VIR_DOMAIN_STATS_CPU_TOTAL)

    def test_one_stuck_qemu_does_not_cost_the_others_their_disk_counters(self):
        """The poll that is stuck holds that domain's job, so libvirt skips it in the next."""
        job = threading.Lock()
        fields = {"count": 1, "0.name": "vda", "0.rd.reqs": 3, "0.wr.reqs": 4}

        def stats(*_):
            if job.acquire(blocking=False):
                self.unstuck.wait()
            return [(self.handle, {f"block.{name}": value for name, value in fields.items()})]

        with mock.patch.object(libvirt.virConnect, "getAllDomainStats", stats):
            self.assertEqual({}, self.ours.counters())
            for _ in range(3):
                self.assertEqual({"vda": 7}, self.ours.counters()[self.uuid].block_requests)
