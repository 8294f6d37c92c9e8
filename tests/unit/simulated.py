"""A base for tests that run the real agent over a simulated host's directory tree."""

import json
import socket

from tests import support
from vnuioa_agent.api import unix_socket
from vnuioa_agent.api.by_hand import ByHand
from vnuioa_agent.api.methods import Api
from vnuioa_demo.agent import advance, start_agent
from vnuioa_demo.guest import nova_xml
from vnuioa_demo.host import FOUR_SOCKET_RING, Hardware, SimulatedHost

TRAFFIC = 20_000
ALL_CPUS, NIC_CPUS = set(range(16)), set(range(4))
IO_FLAVOR = {"vnuioa:workload": "io"}
# 4 MiB a second, so that a copy of 128 MiB needs several cycles.
SLOW_COPY = "[moves]\ncopy_rate = 4\n"
PINNED = '<numatune><memory mode="strict" nodeset="{}"/></numatune>'


def cycles(host, agent, count=1):
    """Let sampling intervals pass in which the agent does nothing, with a cycle after each."""
    for _ in range(count):
        host.run(agent.interval_s)
        agent.cycle()


def api_of(agent):
    control, switches = agent.controller.leases.control, agent.controller.gate.switches
    return Api(
        agent.machine,
        control,
        switches,
        agent.view,
        agent.steerer.control,
        ByHand(agent.controller),
    )


class SimulatedTestCase(support.TestCase):
    """Four nodes of four CPUs and 4 GiB, in a ring, with the NIC on node 0."""

    hardware = Hardware(FOUR_SOCKET_RING, cpus_per_node=4, mib_per_node=4096)

    def setUp(self):
        super().setUp()
        self.host = SimulatedHost(self.directory, "host", self.hardware)
        self.host.stop_wandering()
        self.host.stop_bursts()
        self.tree = self.host.tree
        self.results = []

    def boot(
        self, node, name="guest", demand=1.0, io=0, vcpus=2, mib=128, specs=None, xml="", title=""
    ):
        domain = nova_xml(name, vcpus, mib, specs or {}, xml, title=title)
        return self.host.boot(domain, demand, io, node)

    def start(self, mode="enforce", conf="", smoothing_s=30):
        """Start an agent. Unless told otherwise it smooths briefly, to move at the third cycle."""
        more = f"[moves]\nsmoothing = {smoothing_s}\n{conf}"
        self.agent = start_agent(self.host, mode, more_conf=more, on_result=self.results.append)
        self.addCleanup(self.agent.controller.journal.close)

    def answer(self):
        """Have the agent answer on its socket, as the daemon does."""
        path = unix_socket.socket_path(self.tree.root)
        path.parent.mkdir(parents=True, exist_ok=True)
        server = unix_socket.Server(path)
        self.addCleanup(server.server_close)
        self.api = api_of(self.agent)
        server.answer_with(self.api)
        # Its thread would otherwise spin on the closed socket, and slow every later test.
        self.addCleanup(server.shutdown)
        self.addCleanup(server.socket.shutdown, socket.SHUT_RDWR)

    def document(self, *args):
        code, out, err = self.command(*args, "-f", "json")
        self.assertEqual(0, code, err)
        return json.loads(out)

    def moved_guest(self, name="guest", conf="", **how):
        """Start an agent, and return a guest that it has moved to its NIC's node and leased."""
        guest = self.boot(2, name, io=TRAFFIC, **how)
        self.start(conf=conf)
        self.cycles(4)
        self.assertEqual(NIC_CPUS, self.tree.cpuset(guest))
        return guest

    def command(self, *args):
        return self.vnuioa(*args, "--config-file", self.tree.root / "etc/vnuioa/vnuioa.conf")

    def cycles(self, count):
        cycles(self.host, self.agent, count)

    def wait(self, seconds):
        advance(self.host, self.agent, seconds)

    def wait_until(self, holds, limit_s):
        """Return the seconds that it took."""
        for second in range(limit_s + 1):
            if holds():
                return second
            self.wait(1)
        return self.fail(f"it did not happen in {limit_s} s")

    def lease(self, guest):
        """Return the nodes that its cpuset holds it to, which are none if it may use all."""
        size = self.host.hardware.cpus_per_node
        nodes = sorted({cpu // size for cpu in self.tree.cpuset(guest)})
        return nodes if len(nodes) < len(self.host.cpus) else []

    def record(self, guest):
        return self.agent.controller.journal.records.get(guest.domain.uuid, guest.domain.name)

    def leased_on_record(self):
        return [r.name for r in self.agent.controller.journal.records.all.values() if r.lease]

    def confine(self, guest, cpus):
        self.tree.write(f"sys/fs/cgroup/{guest.cgroup}/cpuset.cpus", cpus)

    def snapshot(self):
        self.cycles(1)
        return self.agent.sample.snapshot

    def outcomes(self):
        return [(r.decision.instance.name, r.status.value) for r in self.results]

    def history(self):
        return [(r.trigger, r.decision.outcome.action, r.status) for r in self.results]

    def moves(self):
        """Return the history without the leases that gave way."""
        return [each for each in self.history() if each[0] != "starved"]

    def assert_stayed(self, guest, node):
        self.assertIn(self.lease(guest), ([], [node]))
        self.assertEqual([node], list(guest.resident_mib()))

    def assert_untouched(self, guest, node):
        self.assertEqual(set(), self.tree.cpuset(guest))
        self.assertEqual([node], list(guest.resident_mib()))
