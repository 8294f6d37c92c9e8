"""The filter and the weigher in Nova's own handlers, over reports with no placement behind them."""

import dataclasses
import random
import threading
import time
import types
import unittest
import uuid
from unittest import mock

from nova import context, objects
from nova.pci import stats
from nova.scheduler import host_manager, weights

from benchmarks import fleet
from tests.hosts import host
from vnuioa_agent.host.scope import Scope, Selection
from vnuioa_agent.model import report_format
from vnuioa_agent.model.report import Report, ReportedNic, Scoring, provider_uuid
from vnuioa_demo.scheduler import CONF, request_spec
from vnuioa_nova import cache
from vnuioa_nova.filter import LocalityFilter
from vnuioa_nova.weigher import LocalityWeigher

IO = {"vnuioa:workload": "io"}


class WeigherTest(unittest.TestCase):
    def setUp(self):
        self.summaries, self.hosts = {}, []
        self.fetch = self.enterContext(mock.patch.object(cache.ReportCache, "_fetch"))
        self.fetch.return_value = self.summaries
        cache.start_afresh()
        self.addCleanup(cache.start_afresh)
        self.option("max_wait", 60)

    def option(self, name, value):
        CONF.set_override(name, value, "vnuioa")
        self.addCleanup(CONF.clear_override, name, "vnuioa")

    def add(self, full=(), enforcing=True, age_s=0, totals=None, **fields):
        state = host_manager.HostState(f"host-{len(self.hosts)}", "node", "cell")
        state.uuid = str(uuid.uuid4())
        self.hosts.append(state)
        if full is not None:
            snapshot = host(load=dict.fromkeys(full, 0.75))
            written = int(time.time()) - age_s
            report = Report(
                written, enforcing, snapshot.nodes, snapshot.latency, (ReportedNic(0),), 0
            )
            report = dataclasses.replace(report, **fields)
            totals = {**report_format.encode(report), **(totals or {})}
            resources = {name: {"capacity": total} for name, total in totals.items()}
            self.summaries[provider_uuid(state.uuid)] = {"resources": resources}
        return state

    def weights(self, spec=None):
        spec = spec or request_spec(4, 1024, IO)
        weighed = weights.HostWeightHandler().get_weighed_objects(
            [LocalityWeigher()], self.hosts, spec
        )
        return [round(entry.weight, 2) for entry in sorted(weighed, key=lambda e: e.obj.host)]

    def test_required_passes_only_a_host_whose_agent_will_place_that_guest(self):
        project, other, many = uuid.uuid4().hex, uuid.uuid4().hex, list(map(str, range(40)))
        spec = request_spec(4, 1024, {**IO, "vnuioa:locality": "required"})
        spec.project_id, spec.flavor.name = project, "IO.large"
        owner = context.RequestContext("user", project, project_name="web", is_admin=False)
        for include, exclude, version, caller, passes in (
            ({}, {}, 70, None, True),
            ({}, {}, 69, None, False),
            ({"projects": ["staging"]}, {}, 70, owner, False),
            ({"projects": ["Web"]}, {}, 70, owner, True),
            ({"projects": [str(uuid.UUID(project))]}, {}, 70, None, True),
            ({"flavors": ["io.large"]}, {"projects": [other]}, 70, None, True),
            ({}, {"flavors": ["io.large"]}, 70, None, False),
            ({}, {"projects": ["payroll"]}, 70, owner, True),
            ({}, {"projects": ["payroll"]}, 70, None, False),
            ({}, {"instances": many}, 70, None, True),
            ({}, {"flavors": [*many, "io.large"]}, 70, None, False),
        ):
            with self.subTest(include=include, exclude=exclude, version=version):
                cache.start_afresh()
                kinds = ("instances", "projects", "flavors")
                lists = (Selection.of(*(x.get(k, ()) for k in kinds)) for x in (include, exclude))
                state = self.add(managed=Scope(*lists).reported())
                state.service, spec._context = {"version": version}, caller
                self.assertEqual(passes, LocalityFilter().host_passes(state, spec))

    def test_the_scale_is_fixed_and_the_multiplier_is_2(self):
        self.add(full=(0,))
        self.add(full=(0, 1, 3))
        self.assertEqual([1.14, 0.88], self.weights())

    def test_each_host_is_weighed_by_its_own_options(self):
        for scoring in (Scoring(), Scoring(fill_limit=0.95), Scoring(alpha=0)):
            self.add(full=(0,), scoring=scoring)
        self.assertEqual([1.14, 2, 2], self.weights())

    def test_a_guest_that_asks_for_one_cache_prefers_a_host_that_has_room_in_one(self):
        for room in (4, None, 3):
            self.add(cache_room=room)
        self.assertEqual(
            [2, 1.85, 1.7], self.weights(request_spec(4, 1024, {"vnuioa:cache": "one"}))
        )
        self.assertEqual([2, 2, 2], self.weights(request_spec(4, 1024, {})))

    def test_a_host_that_we_cannot_judge_gets_the_median(self):
        for full in ((), (0,), (0, 1, 3)):
            self.add(full)
        self.add(full=None)
        self.add(enforcing=False)
        self.add(age_s=600)
        self.add(age_s=-600)
        self.add(totals={report_format.FORMAT_CLASS: 99})
        with self.assertLogs("vnuioa_nova.cache", "WARNING"):
            self.assertEqual([2, 1.14, 0.88] + [1.14] * 5, self.weights())

    def test_an_aggregates_multiplier_wins_unless_it_is_no_number(self):
        for value in ("5", "many", "nan"):
            aggregate = types.SimpleNamespace(metadata={"vnuioa_weight_multiplier": value})
            self.add().aggregates = [aggregate]
        self.assertEqual([5, 2, 2], self.weights())

    def test_in_a_soft_group_our_weight_stays_below_one_members_step(self):
        members = [str(uuid.uuid4()) for _ in range(4)]
        self.add().instances = dict.fromkeys(members)
        self.add(full=(0, 1, 3))
        spec = request_spec(4, 1024, IO)
        spec.instance_group = objects.InstanceGroup(policy="soft-anti-affinity", members=members)
        self.assertLess(max(self.weights(spec)), 1 / len(members))

    def test_reports_are_read_once_for_many_requests(self):
        self.option("refresh_interval", 3600)
        self.add()
        self.add()
        for _ in range(3):
            self.assertEqual([2, 2], self.weights())
        self.assertEqual(1, self.fetch.call_count)

    def test_a_request_goes_on_while_placement_hangs(self):
        self.option("max_wait", 0.01)
        answer = threading.Event()
        self.addCleanup(answer.set)
        self.fetch.side_effect = lambda: answer.wait() and {}
        self.add()
        self.add()
        self.assertEqual([[0, 0]] * 3, [self.weights() for _ in range(3)])
        self.assertLessEqual(self.fetch.call_count, 1)

    def test_an_sriov_port_is_scored_by_the_node_of_its_function(self):
        for number in (0, 1):  # Its functions are on node 0 and on node 1, which is full.
            self.add(full=(1,)).pci_stats = fleet.host_state(number, sriov=True).pci_stats
        self.assertEqual([2, 1.14], self.weights(fleet.request(4, 1024, {}, sriov=True)))

    def test_a_gpu_is_a_reason_to_be_on_its_node_unless_the_flavor_says_cpu(self):
        gpu = {"vendor_id": "10de", "product_id": "20b5"}
        for node in (0, 1):
            pool = objects.PciDevicePool(numa_node=node, count=1, tags={}, **gpu)
            self.add(full=(1,)).pci_stats = stats.PciDeviceStats(None, stats=[pool])
        for extra_specs, expected in (({}, [2, 1.14]), ({"vnuioa:workload": "cpu"}, [2, 2])):
            spec = request_spec(4, 1024, extra_specs)
            alias = objects.InstancePCIRequest(count=1, spec=[gpu], alias_name="gpu")
            spec.pci_requests = objects.InstancePCIRequests(requests=[alias])
            self.assertEqual(expected, self.weights(spec))

    def test_a_vgpu_is_scored_by_the_worst_node_that_may_give_it(self):
        for nodes in ((2,), (1,), (1, 2)):
            self.add(full=(1,), vgpu_nodes=nodes)
        for key in ("resources:VGPU", "resources_gpu:VGPU"):
            self.assertEqual([2, 1.14, 1.14], self.weights(request_spec(4, 1024, {key: "1"})))
        self.assertEqual([2, 2, 2], self.weights(request_spec(4, 1024, {"resources:VGPU": "0"})))

    def pinned_host(self, **fields):
        """Its NIC is on node 0, which is the emptier of its cells and has 2048 MiB really free."""
        nodes = host(nodes={0: {"free_mib": 2048}}).nodes
        state = self.add(nodes=nodes, **fields)
        state.numa_topology = fleet.host_state(0).numa_topology
        for cell in state.numa_topology.cells:
            cell.cpu_usage, cell.memory_usage = cell.id, 0
            huge = objects.NUMAPagesTopology(size_kb=2048, total=4096, used=0, reserved=0)
            cell.mempages = [*cell.mempages, huge]

    def test_the_hosts_packing_strategy_counts_and_the_schedulers_only_if_that_is_unknown(self):
        for packs in (False, True, None):
            self.pinned_host(packs_cells=packs)
        spec = fleet.request(2, 1024, {**IO, "hw:numa_nodes": "1"})
        self.assertEqual([2, 1.14, 2], self.weights(spec))

    def test_a_cell_whose_memory_floating_guests_hold_weighs_less_than_a_far_one(self):
        self.pinned_host(packs_cells=False)
        self.pinned_host(packs_cells=True)
        required = {**IO, "hw:numa_nodes": "1", "vnuioa:locality": "required"}
        spec = fleet.request(2, 4096, required)
        self.assertEqual([0.5, 1.14], self.weights(spec))
        self.assertEqual([], LocalityFilter().filter_all(self.hosts, spec))
        on_huge_pages = fleet.request(2, 4096, {**required, "hw:mem_page_size": "large"})
        self.assertEqual([2, 1.14], self.weights(on_huge_pages))

    def test_no_damaged_report_takes_a_weight_out_of_range_or_spoils_anothers(self):
        draw, names = random.Random(0), set()
        self.add()
        for summary in self.summaries.values():
            names = sorted(summary["resources"].keys() - {report_format.FORMAT_CLASS})
        for _ in range(400):
            values = (-5, 0, 1, 2, 3, 1000, 2**31 - 1)
            self.add(
                totals={n: draw.choice(values) for n in draw.sample(names, draw.randint(1, 6))}
            )
        with self.assertLogs("vnuioa_nova") as logs:
            for size, extra_specs in ((4, IO), (4, {}), (24, IO), (4, {"hw:numa_nodes": "1"})):
                weights = self.weights(fleet.request(size, 1024, extra_specs))
                self.assertTrue(0 <= min(weights) <= max(weights) <= 2, sorted(set(weights)))
        self.assertEqual(["WARNING"], [record.levelname for record in logs.records])

    def test_when_no_host_passes_one_line_counts_each_cause(self):
        for how in ({"full": (0,)}, {"full": (0,)}, {"full": None}, {"age_s": 600}):
            self.add(**how)
        required = request_spec(4, 1024, {**IO, "vnuioa:locality": "required"})
        with self.assertLogs("vnuioa_nova.filter") as logs:
            self.assertEqual([], LocalityFilter().filter_all(self.hosts, required))
        (line,) = logs.output
        self.assertIn("2 with no room on the best nodes; 1 with no report; 1 with a stale", line)

    def test_the_filter_reads_nothing_and_passes_all_unless_locality_is_required(self):
        hosts = [self.add(full=(0,)), self.add(full=None), self.add()]
        for value in ("preferred", "off", "nonsense"):
            spec = request_spec(4, 1024, {**IO, "vnuioa:locality": value})
            self.assertEqual(hosts, LocalityFilter().filter_all(iter(hosts), spec))
        self.fetch.assert_not_called()
        required = request_spec(4, 1024, {**IO, "vnuioa:locality": "required"})
        self.assertEqual(
            [False, False, True], [LocalityFilter().host_passes(h, required) for h in hosts]
        )
