"""Leases on caches, on a host with hyper-threads and two caches to a node."""

import json
import shlex

from tests.lab import images
from tests.lab.base import LabTestCase
from tests.lab.host import CHIPLETS, booted_host
from tests.lab.test_leases import LET_GO_S

CACHES = [[0, 1], [2, 3], [4, 5], [6, 7]]
# Two busy guests all but fill a node, and would otherwise be given one each.
ON_ONE_NODE = "[scoring]\noverload = 1\nmin_gain = 0.5\n"
# This host emulates its guests too, and their threads' own waits would use up the usual allowance.
CACHE_LEASES = "[moves]\ncache_leases = true\nstarved_wait = 0.3\n"


class CachesTest(LabTestCase):
    def lab_host(self):
        return self.enterContext(booted_host(layout=CHIPLETS))

    def vnuioa(self, command):
        return json.loads(self.host.run(f"/opt/vnuioa/bin/vnuioa {command} -f json"))

    def caches_of(self, *guests):
        return sorted(sorted(guest.allowed_cpus()) for guest in guests)

    def disturb(self, guest, processes, what):
        """Its first step is to its node. The lease soon comes back, so this looks at once."""
        self.wait_for("a lease", lambda: sorted(guest.allowed_cpus()) in CACHES)
        cgroup = shlex.quote(guest.view()["cgroup"])
        script = f"python3 -S /opt/starver.py {cgroup} {processes}; cat {cgroup}/cpuset.cpus"
        *seconds, cpus = self.host.run(script).split()
        self.assertTrue(seconds, f"not let go {what}")
        self.note(f"widened to CPUs {cpus} {float(seconds[0]):.1f} s {what}")
        self.assertLessEqual(float(seconds[0]), LET_GO_S)
        self.assertEqual("0-3", cpus)

    def test_slow_busy_guests_get_a_cache_each_and_are_given_their_node_when_it_is_crowded(self):
        topology = self.vnuioa("topology")
        self.assertEqual(CACHES, topology["cores"])
        self.assertEqual(CACHES, [cache["cpus"] for cache in topology["caches"]])
        self.assertEqual([0, 0, 1, 1], [cache["node"] for cache in topology["caches"]])
        self.host.put("/opt/starver.py", (images.HERE / "starver.py").read_text())
        first = self.guest("floating", 0, work="spin", vcpus=1)
        pid = first.view()["pid"]
        self.check_the_survey_compares_a_cache_with_none(first)

        second = self.guest("floating", 0, work="spin", vcpus=1)
        for guest in (first, second):
            self.host.run(f"migratepages {guest.view()['pid']} 1 0 || true")
        self.start_agent("enforce", ON_ONE_NODE + CACHE_LEASES)
        self.wait_for("a cache each", lambda: self.caches_of(first, second) == CACHES[:2])
        self.wait_for_cycles(2)
        shown, cache = self.vnuioa(f"explain {first.name}")["instance"], min(first.allowed_cpus())
        self.assertEqual(([cache], {str(cache): 1}), (shown["cache_lease"], shown["cache_share"]))
        self.assertEqual([], [move for move in self.moves(first) if move["memory_nodes"]])

        self.disturb(second, 4, "into a burst in its cache")
        second.remove()
        self.disturb(first, 1, "after its sibling got busy")
        self.assert_ran_throughout(first, pid)

    def check_the_survey_compares_a_cache_with_none(self, guest):
        """The benchmark's figure is the number of CPUs that the guest may use."""
        threads = f"/proc/{guest.view()['pid']}/task"
        count = (
            f"import os; print(len(os.sched_getaffinity(max(map(int, os.listdir({threads!r}))))))"
        )
        options = "--cache --force --rounds 2 --output /tmp/cache.json -f json"
        printed = self.host.run(
            f"/opt/vnuioa/bin/vnuioa survey guest {guest.name} {options} -- "
            f"python3 -Sc {shlex.quote(count)}"
        )
        figures = json.loads(printed)["figures"]["benchmark"]
        self.assertEqual({"released": [8, 8], "one cache": [2, 2]}, figures)
        self.assertEqual(8, len(guest.allowed_cpus()))
