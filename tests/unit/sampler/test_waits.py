"""Which of a leased guest's threads are watched, beside its vCPUs."""

from unittest import mock

from tests.unit.simulated import SimulatedTestCase
from vnuioa_agent.host.cgroup import Cgroup
from vnuioa_agent.sampler.waits import WaitMeter

WORKER = 99_999


class WorkersTest(SimulatedTestCase):
    def setUp(self):
        super().setUp()
        self.guest, self.now, self.worked_s = self.boot(0), 0, 0
        self.group = f"sys/fs/cgroup/{self.guest.cgroup}"
        domain = self.guest.domain
        self.meter = WaitMeter(self.tree.root, domain.name, domain.uuid, False, self.now)

    def second(self, worker=None):
        """Return the worst wait of a thread that is no vCPU. A `worker` runs and waits so long."""
        self.host.run(1)
        self.now += 1
        if worker:
            self.worked_s += worker
            ns = round(self.worked_s * 1e9)
            self.tree.write(f"proc/{WORKER}/task/{WORKER}/schedstat", f"{ns} {ns} 0")
            self.tree.write(f"{self.group}/emulator/cgroup.threads", f"{self.guest.pid} {WORKER}")
        used_us = round((self.guest.cpu_s + self.worked_s) * 1e6)
        self.tree.write(f"{self.group}/cpu.stat", f"usage_usec {used_us}\n")
        return self.meter.measure(self.now).worst_other_s

    def searches_in(self, seconds, worker=None):
        with mock.patch.object(
            Cgroup, "thread_ids", autospec=True, side_effect=Cgroup.thread_ids
        ) as search:
            for _ in range(seconds):
                self.second(worker)
        return search.call_count

    def test_a_new_guests_threads_are_looked_for_and_then_no_more_while_no_other_works(self):
        self.assertGreater(self.searches_in(40), 3)
        self.assertEqual(0, self.searches_in(100))

    def test_one_that_begins_to_work_later_is_watched_within_half_a_minute(self):
        self.searches_in(100)
        self.searches_in(30, worker=0.25)
        self.assertAlmostEqual(0.25, self.second(worker=0.25))
        self.assertEqual(0, self.searches_in(100, worker=0.25))

    def test_one_that_ends_is_forgotten_and_its_successor_found(self):
        self.searches_in(100, worker=0.25)
        (self.tree.root / f"proc/{WORKER}/task/{WORKER}/schedstat").write_text("")
        self.assertEqual(0, self.second())
        self.searches_in(31, worker=0.5)
        self.assertAlmostEqual(0.5, self.second(worker=0.5))
