"""Plans over what real agents say of simulated hosts."""

import dataclasses
import json

from tests import support
from tests.unit import simulated
from vnuioa_agent.host.domain import parse_domain
from vnuioa_agent.model.errors import Silent
from vnuioa_agent.model.scheduling.nova_claim import GuestCell
from vnuioa_agent.rebalance.cloud import Compute, Group, Server
from vnuioa_agent.rebalance.command import Rebalance
from vnuioa_agent.rebalance.gather import gather
from vnuioa_agent.rebalance.offer import OfferApi
from vnuioa_agent.rebalance.planner import Limits, plan
from vnuioa_demo.agent import start_agent
from vnuioa_demo.guest import nova_xml
from vnuioa_demo.host import Hardware, SimulatedHost

IO = {"vnuioa:workload": "io"}
NOVA_CONF = "[compute]\ncpu_shared_set = 0-7,16-23\ncpu_dedicated_set = 8-15,24-31\n"
NO_BETTER = "no host with the same aggregate metadata would serve it better"
RULED_OUT = "placement or its server group rules out the better hosts"
GPU = "<hostdev type='pci'><source><address bus='0x17'/></source></hostdev>"


def pinned_xml(name, node, cpus, more=""):
    pins = "".join(f"<vcpupin vcpu='{v}' cpuset='{cpu}'/>" for v, cpu in enumerate(cpus))
    numa = f"""
        <numatune><memnode cellid="0" mode="strict" nodeset="{node}"/></numatune>
        <cputune>{pins}</cputune>
        <cpu><numa><cell id="0" cpus="0-{len(cpus) - 1}" memory="131072"/></numa></cpu>"""
    return nova_xml(name, len(cpus), 128, IO, numa + more)


class RebalanceTestCase(support.TestCase):
    """Each host has two nodes of 8 shared and 8 dedicated CPUs."""

    def setUp(self):
        super().setUp()
        self.hosts, self.confs, self.agents, self.changes, self.servers = {}, {}, {}, {}, {}

    def add(self, name, nic=0, busy=None, nova="", conf="", **changes):
        host = SimulatedHost(self.directory / name, name, Hardware(nics={"eth0": nic}))
        host.stop_wandering()
        host.tree.write("etc/nova/nova.conf", NOVA_CONF + nova)
        if busy is not None:
            host.start_hog(host.cpus[busy][:6])
        self.hosts[name], self.confs[name], self.changes[name] = host, conf, changes
        return host

    def floating(self, host, name, demand=2.0, node=1, more=""):
        xml = nova_xml(name, 4, 128, IO, more)
        xml = xml.replace("<vcpu>", "<vcpu cpuset='0-7,16-23'>")
        return host.boot(xml, demand, 20_000, node)

    def pinned(self, host, name, cpus, more=""):
        return host.boot(pinned_xml(name, cpus[0] // 16, cpus, more), 1, 20_000, cpus[0] // 16)

    def run_agents(self, cycles=5):
        for name, host in self.hosts.items():
            if name not in self.agents:
                conf = f"[moves]\nsmoothing = 30\n{self.confs[name]}"
                self.agents[name] = start_agent(host, "enforce", more_conf=conf)
                self.addCleanup(self.agents[name].controller.journal.close)
            simulated.cycles(host, self.agents[name], cycles)

    def api(self, name):
        return simulated.api_of(self.agents[name])

    def compute(self, name):
        report = self.agents[name].report()
        room = {"VCPU": 64, "MEMORY_MB": 1 << 16}
        compute = Compute(name, name, report, 9, frozenset(), room, frozenset())
        return dataclasses.replace(compute, **self.changes[name])

    def ask(self, names, method, arguments):
        answers = {n: getattr(OfferApi(self.api(n)), method)(**arguments) for n in names}
        return json.loads(json.dumps(answers))

    def server(self, uuid):
        ((host, guest),) = (
            (name, guest.domain)
            for name, host in self.hosts.items()
            for guest in host.guests.values()
            if guest.domain.uuid == uuid
        )
        fields = {
            "resources": {"VCPU": guest.vcpus, "DISK_GB": 1},
            **self.servers.get(guest.name, {}),
        }
        return Server(host, **fields)

    def planned(self, **limits):
        """Return each misplaced guest's destination, or why it has none."""
        self.run_agents()
        limits = Limits(**{"minutes": 0, **limits})
        hosts, self.left_out = gather(list(map(self.compute, self.hosts)), self.ask, limits)
        migrations, left = plan(hosts, self.server, limits)
        moved = {m.guest.name: m.destination + ("" if m.live else ", cold") for m in migrations}
        return {**moved, **{guest.name: reason for guest, _, reason in left}}


class FloatingTest(RebalanceTestCase):
    def setUp(self):
        super().setUp()
        self.full = self.add("full", busy=0)

    def test_only_a_busy_guest_that_its_host_cannot_help_is_moved(self):
        self.floating(self.full, "stuck")
        self.floating(self.full, "idle", demand=0.01)
        self.floating(self.add("roomy"), "helped")
        self.add("also-full", busy=0)
        self.assertEqual({"stuck": "roomy"}, self.planned())

    def test_the_guests_that_lose_most_get_the_room_and_then_nothing_more_is_proposed(self):
        guests = {f"g{n}": self.floating(self.full, f"g{n}", 1 + n / 8) for n in range(4)}
        roomy = self.add("roomy")
        roomy.start_hog([0])
        expected = {"g3": "roomy", "g2": "roomy", "g1": NO_BETTER, "g0": NO_BETTER}
        self.assertEqual(expected, self.planned())
        self.assertEqual(
            ["roomy", *["the plan is full"] * 3], [*self.planned(max_migrations=1).values()]
        )
        for name in ("g3", "g2"):
            self.full.destroy(guests[name])
            self.floating(roomy, name, 2, node=None)
        self.assertEqual({"g1": NO_BETTER, "g0": NO_BETTER}, self.planned())

    def test_a_guest_must_have_sat_there_for_the_time_asked(self):
        self.floating(self.full, "stuck")
        self.add("roomy")
        for host in self.hosts.values():
            host.clock._began -= 240  # So that the simulated minutes reach past now.
        self.run_agents(35)
        self.assertEqual({"stuck": "roomy"}, self.planned(minutes=3))
        self.assertEqual({}, self.planned(minutes=30))

    def test_guests_that_the_operator_keeps_out_are_not_named(self):
        self.confs["full"] = "[guests]\nexclude_instances = listed,listed-pinned\n"
        self.floating(self.full, "listed")
        self.pinned(self.full, "listed-pinned", [24, 25])
        self.floating(self.full, "released")
        self.run_agents()
        self.api("full").release("released")
        self.assertEqual({}, self.planned())

    def test_each_of_novas_and_placements_rules_keeps_a_guest_from_a_host(self):
        self.floating(self.full, "guest")
        self.add("roomy")
        for host, server, expected in (
            ({"metadata": frozenset({("availability_zone", "b")})}, {}, NO_BETTER),
            ({"room": {"VCPU": 3, "MEMORY_MB": 9999}}, {}, RULED_OUT),
            ({"room": {"VCPU": 4, "MEMORY_MB": 9999, "DISK_GB": 0}}, {}, RULED_OUT),
            ({"room": {}}, {}, RULED_OUT),
            ({}, {"required_traits": {"CUSTOM_A"}}, RULED_OUT),
            ({"traits": {"CUSTOM_A"}}, {"forbidden_traits": {"CUSTOM_A"}}, RULED_OUT),
            ({}, {"groups": [Group("g", ("roomy",), 1)]}, RULED_OUT),
            ({}, {"groups": [Group("g", ("roomy",), 2)]}, "roomy"),
            ({}, {"obstacle": "it is locked"}, "it is locked"),
        ):
            self.changes["roomy"], self.servers["guest"] = host, server
            self.assertEqual({"guest": expected}, self.planned(), (host, server))

    def test_a_target_must_have_its_physnets_and_its_routed_segments(self):
        physnet = "[hardware]\nnic_physnets = eth0:rack{}\n".format
        self.confs["full"], self.changes["full"] = physnet(1), {"segments": frozenset("a")}
        self.floating(self.full, "guest")
        self.add("other-physnet", conf=physnet(2), segments=frozenset("a"))
        self.add("other-segment", conf=physnet(1), segments=frozenset("b"))
        self.assertIn("lack its physnets", self.planned()["guest"])
        self.add("both", conf=physnet(1), segments=frozenset("ab"))
        self.assertEqual({"guest": "both"}, self.planned())

    def test_earlier_migrations_count_in_placement_and_in_a_group(self):
        for name, demand in (("first", 2), ("second", 1.9)):
            self.floating(self.full, name, demand)
        self.add("roomy", room={"VCPU": 7, "MEMORY_MB": 9999})
        self.assertEqual({"first": "roomy", "second": RULED_OUT}, self.planned())
        self.changes["roomy"] = {}
        self.assertEqual({"first": "roomy", "second": "roomy"}, self.planned())
        self.servers = {name: {"groups": [Group("g", (), 1)]} for name in ("first", "second")}
        self.assertEqual({"first": "roomy", "second": RULED_OUT}, self.planned())

    def test_a_migration_is_cold_only_by_leave_and_only_where_it_cannot_be_live(self):
        self.floating(self.full, "plain", 2)
        self.floating(self.full, "tpm", 1.9, more="<devices><tpm/></devices>")
        self.floating(self.full, "share", 1, more="<devices><filesystem/></devices>")
        self.add("older", hypervisor_version=8)
        self.add("plainer").tree.write("proc/cpuinfo", "flags\t: sse2")
        for name in ("full", "older"):
            self.hosts[name].tree.write("proc/cpuinfo", "processor: 0\nflags\t: avx2 sse2")
        self.assertNotIn("older", self.planned().values())
        self.assertNotIn("plainer", self.planned().values())
        self.assertEqual(
            {True}, {w.endswith(", cold") for w in self.planned(allow_cold=True).values()}
        )
        self.changes["older"] = {}
        only_cold = "it can be migrated only cold, as it has a TPM or encrypted memory"
        self.assertEqual({"plain": "older", "tpm": only_cold}, self.planned())
        self.assertEqual("older", self.planned(allow_cold=True)["plain"])

    def test_a_paused_or_silent_host_is_left_out(self):
        self.floating(self.full, "guest")
        self.add("paused")
        self.run_agents(1)
        self.api("paused").pause()
        self.assertEqual({"guest": NO_BETTER}, self.planned())
        self.assertEqual({"paused": "it is paused"}, self.left_out)
        self.ask = lambda names, *_: dict.fromkeys(names, Silent("no answer"))
        self.assertEqual(({}, "no answer"), (self.planned(), self.left_out["full"]))


class PinnedTest(RebalanceTestCase):
    def setUp(self):
        super().setUp()
        self.pinned(self.add("source", nic=0), "guest", [24, 25])
        self.pinned(self.hosts["source"], "well-placed", [8, 9, 10, 11])

    def test_it_goes_where_novas_claim_will_pick_the_nics_node(self):
        for name, nic in (("far", 1), ("near", 0)):
            self.add(name, nic)
        self.assertEqual({"guest": "near"}, self.planned())

    def test_dedicated_cpus_that_nova_has_powered_down_count(self):
        tree = self.add("empty").tree
        tree.write("sys/devices/system/cpu/online", "0-7,16-23")
        for cpu in range(32):
            (tree.root / f"sys/devices/system/node/node{cpu // 16}/cpu{cpu}").symlink_to("cpu")
        self.assertEqual({"guest": "empty"}, self.planned())

    def test_the_targets_packing_and_its_stopped_guests_count(self):
        packing = "packing_host_numa_cells_allocation_strategy = true\n"
        stopped = parse_domain(pinned_xml("stopped", 0, [8]).replace(' id="1"', ""))
        for name, nova in (("spreads", ""), ("packs", packing)):
            host = self.add(name, nova=nova, room={"VCPU": 9, "MEMORY_MB": 99 + (not nova)})
            host.domains = lambda: [stopped]
        self.assertEqual({"guest": "packs"}, self.planned())

    def test_a_second_guest_is_not_sent_after_the_first_if_nova_would_spread_them(self):
        self.pinned(self.hosts["source"], "larger", [26, 27]).cpu_demand = 2
        self.add("near")
        self.assertEqual({"larger": "near", "guest": NO_BETTER}, self.planned())

    def test_novas_own_domains_give_their_cells(self):
        for name, cell, pinned in (
            ("dedicated", GuestCell(0, 2, 1024, "dedicated"), 2),
            ("numa_shared", GuestCell(2, 0, 1024), 0),
            ("hugepages", GuestCell(2, 0, 1024, pagesize=2048), 0),
        ):
            claim = parse_domain((support.FIXTURES / f"domains/{name}.xml").read_text()).claim
            self.assertEqual((cell, pinned), (claim.cells[0][1], len(claim.pinned_cpus)), name)


class DeviceTest(RebalanceTestCase):
    def with_gpus(self, name, *nodes, **how):
        host = self.add(name, nova='[pci]\ndevice_spec = {"vendor_id": "10de"}\n', **how)
        for bus, node in enumerate(nodes, 0x17):
            for key, value in (("numa_node", node), ("vendor", "0x10de"), ("device", "0x20b5")):
                host.tree.write(f"sys/bus/pci/devices/0000:{bus:02x}:00.0/{key}", value)
        return host

    def test_a_guest_goes_cold_to_where_any_free_device_of_its_kind_has_room_beside_it(self):
        source = self.with_gpus("source", 0, conf="[hardware]\nnics = eth0\n")
        self.floating(source, "guest", more=f"<devices>{GPU}</devices>")
        self.add("none")
        self.floating(self.with_gpus("taken", 0), "owner", node=0, more=f"<devices>{GPU}</devices>")
        self.with_gpus("either", 0, 1, busy=1)
        self.assertEqual({"guest": NO_BETTER}, self.planned(allow_cold=True))
        self.with_gpus("free", 0)
        self.assertEqual({"guest": "free, cold"}, self.planned(allow_cold=True))
        self.assertIn("only cold", self.planned()["guest"])

    def test_a_pinned_guest_stays_where_releases_of_nova_differ_over_the_targets_pools(self):
        self.pinned(self.add("source"), "guest", [24, 25])
        self.with_gpus("pools-on-the-nics-node", 0)
        self.assertEqual({"guest": NO_BETTER}, self.planned())
        self.with_gpus("pools-elsewhere", 1)
        self.assertEqual({"guest": "pools-elsewhere"}, self.planned())


class ScriptTest(support.TestCase):
    def test_only_the_commands_are_outside_comments(self):
        guest = {
            "uuid": "u",
            "name": "web\nreboot; $(a) `b` \\ |&<>*'\"",
            "host": "a",
            "cause": "why",
            "score": 0.5,
        }
        document = {
            "hosts": 2,
            "migrations": [
                {**guest, "destination": "b c", "type": kind, "score_after": 1}
                for kind in ("live", "cold")
            ],
            "left": [{"reason": "it is locked"}],
            "hosts_left_out": {"c": "no\nanswer"},
        }
        lines = "\n".join(Rebalance(None, None).render(document)).splitlines()
        for line in lines:
            self.assertRegex(line, r"^(openstack .*|#[\w .,:-]*|)$")
        start = "openstack --os-compute-api-version 2.56 server"
        self.assertEqual(
            [
                f"{start} migrate --live-migration '--host=b c' --wait u",
                f"{start} migrate '--host=b c' --wait u",
                f"{start} migration confirm u",
            ],
            [line for line in lines if not line.startswith("#")],
        )
