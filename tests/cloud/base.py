"""A test on three hosts that Nova cannot tell apart. Only `roomy` has room beside its NIC."""

import functools
import time
import unittest

from tests.cloud.cloud import REPORT_MAX_AGE_S, shared_cloud

BUSY_NODES = {"crowded-1": 0, "crowded-2": 0, "roomy": 1}
IO = {"vnuioa:workload": "io"}


@functools.cache
def three_hosts():
    cloud = shared_cloud()
    for name, node in BUSY_NODES.items():
        cloud.add_compute(name, node)
    cloud.wait_for_computes(*BUSY_NODES)
    cloud.add_flavor("io", 4, IO)
    cloud.add_flavor("odd", 5, IO)
    cloud.add_flavor("required", 4, {**IO, "vnuioa:locality": "required"})
    return cloud


class CloudTestCase(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.cloud = three_hosts()
        self.processes, self.wait_for = self.cloud.processes, self.cloud.processes.wait_for
        self.addCleanup(self.delete_servers)
        self.wait_for("empty hosts", lambda: all(map(self.is_empty, BUSY_NODES)))
        self.let_workers_read()

    def is_empty(self, name):
        report = self.cloud.report(name)
        fresh = report and time.time() - report.timestamp < 5 and report.enforcing
        return fresh and not report.vcpus and report.nodes[1 - BUSY_NODES[name]].load < 0.05

    def let_workers_read(self):
        """An idle worker reads three times in a report's life."""
        time.sleep(REPORT_MAX_AGE_S / 3 + 1)

    def servers(self):
        return self.cloud.api("compute", "GET", "/servers/detail")["servers"]

    def delete_servers(self):
        for server in self.servers():
            self.cloud.api("compute", "DELETE", f"/servers/{server['id']}")
        self.wait_for("the servers to go", lambda: not self.servers())

    def host_of(self, server):
        self.assertEqual("ACTIVE", server["status"], server.get("fault"))
        return server["OS-EXT-SRV-ATTR:host"]

    def boot(self, flavor="io", *more):
        return self.host_of(self.cloud.boot("guest", flavor, *more))
