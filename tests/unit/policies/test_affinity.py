import unittest

from tests.hosts import guest, host
from vnuioa_agent.model.plan import History
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Kind
from vnuioa_agent.policies import POLICIES
from vnuioa_demo.host import TWO_SOCKETS


def decide(snapshot, history=None, **settings):
    plan = POLICIES["affinity"](snapshot, history or History(), Settings(**settings))
    return {decision.instance.uuid: decision.as_json() for decision in plan.decisions}


def where(decision):
    return decision["action"], decision["cpu_nodes"], decision["memory_nodes"]


STAY = ("stay", [], [])


class SingleGuestTest(unittest.TestCase):
    def test_an_io_guest_moves_whole_to_its_nic(self):
        decision = decide(host(guest(on=2, io=True)))["guest"]
        self.assertEqual(("move", [0], [0]), where(decision))
        figures = [decision[key] for key in ("a_m", "a_n", "a_b", "score", "score_after")]
        self.assertEqual([1, 0.3226, 0.3226, 0.4421, 1], figures)

    def test_a_quiet_guest_is_pinned_to_its_memory_with_no_copy(self):
        self.assertEqual(("move", [2], []), where(decide(host(guest(on=1, memory_on=2)))["guest"]))

    def test_the_guests_own_demand_counts_against_the_fill_limit(self):
        for load, nodes in ((0.625, [0]), (0.63, [1])):
            decision = decide(host(guest(on=2, io=True), load={0: load}))["guest"]
            self.assertEqual(nodes, decision["cpu_nodes"])

    def test_the_reason_names_the_limit_in_the_way(self):
        remote = guest(on=1, io=True)
        for obstacle, words in (
            ({"load": {0: 0.7}}, "node 0 would have 82% load"),
            ({"nodes": {0: {"free_mib": 7000}}}, "node 0 has too little free memory"),
        ):
            decision = decide(host(remote, latency=TWO_SOCKETS, **obstacle))["guest"]
            self.assertEqual(STAY, where(decision))
            self.assertIn(words, decision["reason"])

    def test_a_wide_guest_gets_the_nics_node_and_a_neighbour(self):
        spread = dict.fromkeys(range(4), 0.25)
        wide = guest(
            io=True, vcpus=20, demand=8, run_share=spread, resident_mib=dict.fromkeys(spread, 1024)
        )
        self.assertIn(decide(host(wide))["guest"]["cpu_nodes"], ([0, 1], [0, 3]))

    def test_under_kernel_balancing_a_wide_guests_pages_go_to_all_of_its_nodes(self):
        wide = guest(io=True, vcpus=20, demand=8, run_share={1: 0.5, 2: 0.5}, memory_on=2)
        for balancing, nodes in ((False, 1), (True, 2)):
            decision = decide(host(wide, numa_balancing=balancing))["guest"]
            self.assertEqual((2, nodes), tuple(map(len, where(decision)[1:])))

    def test_with_room_on_the_host_but_not_on_the_target_it_stays_and_says_so(self):
        snapshot = host(guest(on=1, io=True), latency=TWO_SOCKETS, nodes={0: {"free_mib": 5000}})
        self.assertEqual(
            "better on node 0, but node 0 has too little free memory: "
            "2373 MiB short of keeping 5% free",
            decide(snapshot)["guest"]["reason"],
        )

    def test_memory_goes_to_the_nearest_node_that_has_some(self):
        memoryless = {n: {"memory_mib": 0, "free_mib": 0} for n in (0, 3)}
        snapshot = host(
            guest(on=0, memory_on=2, io=True), nodes=memoryless, load={1: 0.75, 2: 0.75}
        )
        self.assertEqual(("move", [0], [1]), where(decide(snapshot)["guest"]))

    def test_with_its_nics_node_full_a_guest_stays_on_that_socket(self):
        clusters = [
            [10 if i == j else 12 if i // 4 == j // 4 else 21 for j in range(8)] for i in range(8)
        ]
        snapshot = host(
            guest(on=6, io=True), load={0: 0.74, 1: 0.74, 2: 0.5, 3: 0.74}, latency=clusters
        )
        self.assertEqual(("move", [2], [2]), where(decide(snapshot)["guest"]))

    def test_a_node_without_cpus_is_never_a_target_even_with_the_nic(self):
        snapshot = host(guest(on=2, io=True), nodes={0: {"cpus": 0}})
        self.assertEqual(("move", [1], [1]), where(decide(snapshot)["guest"]))

    def test_a_passthrough_guest_goes_only_to_its_memory(self):
        snapshot = host(
            guest("whole", on=2, io=True, kind=Kind.PASSTHROUGH),
            guest("parted", on=1, memory_on=3, io=True, kind=Kind.PASSTHROUGH),
        )
        self.assertEqual([STAY, ("move", [3], [])], [where(d) for d in decide(snapshot).values()])

    def test_no_page_moves_beside_a_realtime_guest_unless_allowed(self):
        snapshot = host(guest(on=2, io=True), guest("rt", on=3, kind=Kind.NOVA_NUMA, realtime=True))
        self.assertIn("realtime", decide(snapshot)["guest"]["reason"])
        self.assertEqual(
            [0], decide(snapshot, move_pages_beside_realtime=True)["guest"]["memory_nodes"]
        )

    def test_nothing_moves_where_the_firmware_is_broken(self):
        confined = guest(on=2, io=True, confined_to=(2,))
        snapshot = host(confined, load={2: 1.0}, nodes_trustworthy=False)
        self.assertEqual(STAY, where(decide(snapshot)["guest"]))

    def test_live_a_large_idle_guest_is_not_copied(self):
        for demand, action in ((0.01, "stay"), (1, "move")):
            snapshot = host(guest(on=2, io=True, demand=demand, memory_mib=32768))
            self.assertEqual(action, decide(snapshot, payback_s=600)["guest"]["action"])

    def test_a_guest_turns_quiet_only_well_below_the_threshold(self):
        was_io = History(io_intensive=frozenset({"guest"}))
        for rate, history, workload in (
            (499, None, "cpu"),
            (500, None, "io"),
            (250, was_io, "io"),
            (249, was_io, "cpu"),
        ):
            self.assertEqual(
                workload, decide(host(guest(io_per_s=rate)), history)["guest"]["workload"]
            )


class WholeHostTest(unittest.TestCase):
    def test_a_quiet_guest_makes_room_for_an_io_guest(self):
        decisions = decide(host(guest("io", on=2, io=True), guest("quiet"), load={0: 0.7}))
        self.assertEqual(("move", [0], [0]), where(decisions["io"]))
        self.assertEqual("makes room on node 0 for io", decisions["quiet"]["reason"])

    def test_room_is_made_in_memory_too(self):
        snapshot = host(guest("io", on=2, io=True), guest("quiet"), nodes={0: {"free_mib": 4000}})
        self.assertEqual(("move", [0], [0]), where(decide(snapshot)["io"]))

    def test_guests_swap_memory_in_a_lasting_state_but_not_live_where_neither_copy_fits(self):
        snapshot = host(
            guest("a", on=1, io=True, nic=0),
            guest("b", on=0, io=True, nic=1),
            latency=TWO_SOCKETS,
            nodes={n: {"free_mib": 4000} for n in (0, 1)},
        )
        swap = [("move", [0], [0]), ("move", [1], [1])]
        self.assertEqual(swap, list(map(where, decide(snapshot).values())))
        self.assertEqual([STAY, STAY], list(map(where, decide(snapshot, payback_s=600).values())))

    def test_an_overload_is_relieved_by_the_guest_that_loses_least(self):
        decisions = decide(host(guest("io", io=True), guest("quiet"), load={0: 0.9}))
        self.assertEqual(STAY, where(decisions["io"]))
        self.assertEqual(
            ("node 0 has 90% load", 1),
            (decisions["quiet"]["reason"], decisions["quiet"]["score_after"]),
        )

    def test_live_idle_guests_are_not_moved_off_an_overloaded_node(self):
        idle = guest("idle", demand=0.01, memory_mib=32768)
        decisions = decide(host(idle, guest("busy", demand=1), load={0: 1.0}), payback_s=600)
        self.assertEqual(["stay", "move"], [d["action"] for d in decisions.values()])

    def test_a_node_at_exactly_the_threshold_is_left_alone(self):
        self.assertEqual(STAY, where(decide(host(guest(), load={0: 0.8}))["guest"]))

    def test_a_confined_guest_is_let_out_when_no_node_has_room(self):
        full = {0: 1.0, 1: 0.74, 2: 0.74, 3: 0.74}
        self.assertEqual(
            "release", decide(host(guest(confined_to=(0,)), load=full))["guest"]["action"]
        )
        self.assertEqual(STAY, where(decide(host(guest(), load=full))["guest"]))

    def test_a_held_guest_is_not_moved_but_can_be_released(self):
        held = History(held={"guest": "it is in its cooldown"})
        self.assertEqual(
            "it is in its cooldown", decide(host(guest(on=2, io=True)), held)["guest"]["reason"]
        )
        starved = host(guest(confined_to=(0,)), load={0: 1.0})
        self.assertEqual("release", decide(starved, held)["guest"]["action"])
