"""`vnuioa trial`, on real agents over simulated hosts. A direct call stands in for the bus."""

import json
import time
from unittest import mock

from tests import support
from tests.unit import simulated
from vnuioa_agent.model.errors import Error, Silent
from vnuioa_agent.model.record import RollbackWindow
from vnuioa_agent.trial.commands import base
from vnuioa_demo.guest import nova_xml
from vnuioa_demo.host import Hardware, SimulatedHost
from vnuioa_demo.trial_member import ALLOWED, TrialMember


class Member(TrialMember):
    """A host with one I/O guest far from its NIC."""

    def __init__(self, directory, name):
        host = SimulatedHost(directory / name, name, Hardware(cpus_per_node=4, mib_per_node=1024))
        host.stop_wandering()
        self.guest = host.boot(nova_xml(f"on-{name}", 2, 16, {}), 1, 20_000, node=1)
        super().__init__(host, f"[moves]\nsmoothing = 30\n{ALLOWED}")

    def reload(self, more):
        super().reload(f"[moves]\nsmoothing = 30\n{more}")

    def cycle(self):
        self.follow()
        simulated.cycles(self.host, self.agent)

    def options(self):
        return self.agent.controller.host.options

    def state(self):
        return self.agent.view().agent

    def is_leased(self):
        return 0 < len(self.host.tree.cpuset(self.guest)) < 8


class TrialTestCase(support.TestCase):
    def setUp(self):
        super().setUp()
        self.members = {name: Member(self.directory, name) for name in "ab"}
        self.dead = set()
        clock = self.members["a"].host.clock
        self.addCleanup(lambda: [m.agent.controller.journal.close() for m in self.members.values()])
        self.enterContext(mock.patch.object(time, "time", clock.epoch_s))
        self.enterContext(mock.patch.object(base, "over_the_bus", self.call))
        self.cycles(20)

    def call(self, args, hosts, method, arguments):
        def answer(host):
            if host in self.dead:
                return Silent("no answer")
            try:
                done = getattr(self.members[host].api, method)(**json.loads(json.dumps(arguments)))
            except (Error, OSError) as error:
                return Error(str(error))
            return json.loads(json.dumps(done))

        return {host: answer(host) for host in hosts}

    def cycles(self, count):
        for _ in range(count):
            for member in self.members.values():
                member.cycle()

    def trial(self, verb, *more):
        return self.vnuioa("trial", verb, "--hosts", "a,b", *more)

    def json(self, verb, *more):
        return self.vnuioa_json("trial", verb, "--hosts", "a", "b", *more)


class BetweenHostsTest(TrialTestCase):
    def start(self, *more):
        started = self.json("start", "--baseline", "4m", "--force", *more)
        self.cycles(2)
        return (self.members[h] for h in sorted(started["arms"], key=started["arms"].get))

    def test_only_the_treatment_enforces_through_a_restart_and_until_the_end(self):
        control, treatment = self.start("--for", "6m")
        treatment.restart()
        self.assertTrue(treatment.agent.controller.gate.enforce)
        self.cycles(18)
        self.assertEqual([{1: 16}, {0: 16}], [m.guest.resident_mib() for m in (control, treatment)])
        self.assertIn("has run for", self.trial("status")[1])
        self.cycles(20)
        self.assertEqual(
            ("observing", set(range(8))),
            (treatment.state(), treatment.host.tree.cpuset(treatment.guest)),
        )

        page = self.directory / "report.html"
        report = self.vnuioa_json("trial", "report", "--hosts", "a", "--html", page)
        self.assertEqual(("finished", 2), (report["state"], report["outcomes"][0]["guests"]))
        self.assertEqual(0, report["costs"]["control"]["enforcing_share"])
        self.assertGreater(report["costs"]["treatment"]["enforcing_share"], 0.8)
        self.assertIn("Cannot tell.", page.read_text())
        self.assertLessEqual(max(map(len, self.trial("report")[1].splitlines())), 80)
        self.assert_refused(self.trial("report", "--html", page), "exists")

    def test_a_host_that_does_not_allow_it_is_never_told_and_refuses_if_it_is(self):
        self.members["b"].reload("")
        self.assert_refused(self.trial("start"), "b: its vnuioa.conf", "allowed = true")
        with mock.patch("vnuioa_agent.trial.commands.start._willing_hosts") as willing:
            willing.return_value = {"a": {"switches": True}, "b": {"switches": True}}, {}
            self.assert_refused(self.trial("start"), "called off", "allowed = true")
        self.cycles(6)
        for member in self.members.values():
            self.assertEqual(("observing", {1: 16}), (member.state(), member.guest.resident_mib()))

    def test_a_reload_can_forbid_it_and_otherwise_leaves_the_trials_options_on_top(self):
        _, treatment = self.start()
        treatment.reload("[trial]\nallowed = true\n[DEFAULT]\npolicy = paper\n")
        self.cycles(1)
        self.assertEqual(("enforcing", "paper"), (treatment.state(), treatment.conf.policy))
        simulated.api_of(treatment.agent).pause()
        self.assertIn("it should enforce, but is paused", self.trial("status")[1])
        treatment.reload("")
        self.assertEqual("observing", treatment.state())
        code, out, _ = self.trial("status")
        self.assertEqual((1, True), (code, "allowed = true" in out))

    def test_two_settings_are_compared_and_each_hosts_own_comes_back_even_if_it_was_changed(self):
        members = list(self.start("--control", "alpha=0.5", "--treatment", "alpha = 0.9"))
        members[0].reload("[trial]\nallowed = true\n[scoring]\nalpha = 0.6\n")
        self.assertEqual([0.5, 0.9], [member.options().settings.alpha for member in members])
        self.cycles(1)
        self.assertEqual([0.6, 0.7], [member.agent.report().scoring.alpha for member in members])
        self.assertEqual({"observing"}, {member.state() for member in members})
        self.assertEqual(0, self.trial("stop")[0])
        self.cycles(1)
        self.assertEqual([0.6, 0.7], [member.options().settings.alpha for member in members])

    def test_cache_leases_can_be_compared_with_none(self):
        members = self.start("--control", "cache_leases=false", "--treatment", "cache_leases=true")
        options = [member.options() for member in members]
        self.assertEqual([False, True], [each.cache_leases for each in options])

    def test_a_host_that_missed_the_stop_is_named_until_it_is_stopped_too(self):
        _, treatment = self.start()
        self.assert_refused(self.trial("start"), "still in trial")
        self.dead = {treatment.host.name}
        code, out, _ = self.trial("stop")
        self.assertEqual((1, True), (code, "unless you stop it again" in " ".join(out.split())))
        self.dead = set()
        self.assertIn("it is still in the trial", self.trial("status")[1])
        self.assertEqual(0, self.trial("stop")[0])
        treatment.restart()
        self.assertFalse(treatment.agent.controller.gate.enforce)

    def test_a_dry_run_and_a_wrong_plan_start_nothing(self):
        self.assertIn("nothing has started", self.trial("start", "--dry-run")[1])
        for arguments, words in (
            (("--for", "4w", "--baseline", "1d"), "28 days"),
            (("--period", "90s"), "whole minutes"),
            (("--period", "50m"), "whole quarters"),
            (("--for", "3h"), "at least two periods"),
            (("--treatment", "trade=false"), "both --control and --treatment"),
            (("--control", "exclude_projects=x"), "cannot set 'exclude_projects'"),
            (("--control", "mode=observe", "--treatment", "mode=on"), "mode is not valid"),
            (("--control", "alpha=nan"), "alpha is not valid"),
            (("--control", "fill_limit=0.95"), "must not be above overload"),
        ):
            self.assert_refused(self.trial("start", *arguments), words)
        self.assert_refused(self.trial("status"), "no host that answered has had a trial")

    def test_with_a_damaged_file_a_host_keeps_its_own_options(self):
        _, treatment = self.start()
        treatment.host.tree.write("var/lib/vnuioa/trial.json", '{"format": 1, "arm": "treatment"}')
        with self.assertLogs("vnuioa_agent.trial", "WARNING"):
            treatment.restart()
        self.assertFalse(treatment.agent.controller.gate.enforce)
        self.assertIn("no longer knows", self.trial("status")[1])

    def test_the_last_releases_trial_and_agent_run_to_the_end_and_report(self):
        self.start("--for", "4m")
        for member in self.members.values():
            path = member.host.tree.root / "var/lib/vnuioa/trial.json"
            stored = json.loads(path.read_text())
            del stored["trial"]["period_s"]
            path.write_text(
                json.dumps({"format": 1, "arm": stored["arm"], "trial": stored["trial"]})
            )
            member.restart()
        self.cycles(32)
        trials, whole = self.members["b"].follower.trials, self.json("report")
        self.assertEqual(("between_hosts", 2), (whole["design"], whole["outcomes"][0]["guests"]))
        status = {key: value for key, value in trials.status().items() if key != "switches"}
        with mock.patch.multiple(trials, status=lambda: status, figures=None):
            self.assertEqual(whole, self.json("report"))
            self.assert_refused(self.trial("start"), "b: its agent is too old")


class EmptyTrialTest(TrialTestCase):
    def test_one_that_can_find_nothing_is_refused_unless_forced(self):
        same = "--control", "mode=enforce", "--treatment", "mode=enforce"
        trades = "--control", "trade=false", "--treatment", "trade=true"
        observing = "--control", "mode=observe", "--treatment", "mode=observe"
        for arguments, words in (
            (("--baseline", "4m"), "at least 3 hosts"),
            (("--for", "8h"), "6 pairs of periods"),
            ((*same, "--control", "trade=true", "--treatment", "trade=Yes"), "cannot differ"),
            ((*observing, *trades), "cannot differ"),
            (trades, "it only observes"),
        ):
            self.assert_refused(self.trial("start", *arguments), words)
        self.assert_refused(self.trial("status"), "no host that answered has had a trial")
        self.json("start", *trades, "--force", "--period", "2m", "--for", "1h")
        self.cycles(7)
        self.assertIn("it should enforce, but is observing", self.trial("status")[1])

    def test_so_is_one_on_hosts_with_no_io_guest(self):
        for member in self.members.values():
            member.guest.packets_per_s = 0
        self.cycles(100)
        self.assert_refused(self.trial("start", "--period", "2m", "--for", "12m"), "no I/O guests")

    def test_a_dry_run_gives_both_designs_and_says_how_to_count_cycles(self):
        self.cycles(90)
        dry = self.json("start", "--dry-run", "--period", "2m", "--for", "1h")
        self.assertEqual({"switchback": dry["detectable"], "between_hosts": None}, dry["designs"])
        self.assertLess(dry["detectable"], 0.01)
        self.assertIn("enabled_perf_events", " ".join(dry["warnings"]))


class SwitchbackTest(TrialTestCase):
    def start(self, coins):
        """Start one on both hosts, with these coins for each, and wait for its first period."""
        with mock.patch("secrets.choice", side_effect=coins * 2):
            self.json("start", "--period", "2m", "--for", f"{4 * len(coins)}m", "--force")
        member = self.members["a"]
        while not member.follower.trials.turn():
            self.cycles(1)
        return member

    def test_a_lease_comes_and_goes_with_the_periods_through_a_restart_and_nothing_goes_back(self):
        member, seen = self.start("010"), []
        for period in range(7):
            if period == 3:
                member.restart()
            self.cycles(6)
            trial = member.api.host.status()["trial"] or {}
            self.assertEqual(member.is_leased(), trial.get("arm") == "treatment")
            seen.append((member.is_leased(), *member.guest.resident_mib()))
            self.cycles(6)
        leased = [False, True, True, False, False, True, False]
        self.assertEqual(list(zip(leased, [1, 0, 0, 0, 0, 0, 0], strict=True)), seen)
        report = self.json("report")
        self.assertEqual(("finished", 2), (report["state"], report["outcomes"][0]["guests"]))
        shares = [round(arm["enforcing_share"]) for arm in report["costs"].values()]
        self.assertEqual([0, 1], shares)
        self.assertGreater(*(report["locality"][arm]["a_b"] for arm in ("treatment", "control")))
        self.assertLessEqual(max(map(len, self.trial("report")[1].splitlines())), 80)

    def test_no_cooldown_rollback_or_debt_outlasts_its_period(self):
        member = self.start("0")
        host, uuid = member.agent.controller.host, member.guest.domain.uuid
        window = RollbackWindow((0,), {uuid: -1}, host.now() + 200)
        self.cycles(11)
        earlier = {"moved_at": (host.now(),) * 9, "failed_at": host.now(), "window": window}
        self.cycles(1)
        host.records.update(uuid, "on-a", lambda record: record.but(**earlier))
        host.owe(uuid, 1e9)
        self.cycles(3)
        self.assertEqual((True, {0: 16}), (member.is_leased(), member.guest.resident_mib()))

    def test_no_copy_begins_that_the_end_of_its_period_would_cut_short(self):
        for member in self.members.values():
            member.reload(f"copy_rate = 1\n{ALLOWED}")
            member.guest.packets_per_s = 0
        member = self.start("1")
        self.cycles(7)
        member.guest.packets_per_s = 20_000
        self.cycles(3)
        self.assertEqual({1: 16}, member.guest.resident_mib())
        self.assertIn("would not end within this period", member.agent.plan.decisions[0].reason)

    def test_a_finished_trial_reports_the_same_once_the_timelines_have_forgotten_it(self):
        self.start("01")
        self.cycles(56)
        report = self.json("report")
        self.cycles(6)
        for member in self.members.values():
            (member.host.tree.root / "var/lib/vnuioa/timeline.db").unlink()
            member.restart()
        self.cycles(8)
        self.assertEqual(report, self.json("report"))

    def test_a_start_that_is_called_off_leaves_the_last_trial_as_it_was(self):
        self.start("01")
        self.cycles(62)
        report = self.json("report")
        (self.members["b"].host.tree.root / "var/lib/vnuioa/trial.partial").symlink_to("/dev/full")
        self.assert_refused(self.trial("start"), "called off")
        self.assertEqual(report, self.json("report"))
        self.members["a"].restart()
        self.assertEqual(report, self.json("report"))


class OverruleTest(support.TestCase):
    def test_a_change_to_observe_outranks_a_trial_across_restarts_until_it_is_changed_back(self):
        member, allowed = Member(self.directory, "host"), "[trial]\nallowed = true\n"
        enforce, now = f"{allowed}[DEFAULT]\nmode = enforce\n", time.time()
        member.reload(enforce)
        modes = {"control": {"mode": "observe"}, "treatment": {"mode": "enforce"}}
        times = {"baseline_from": now - 9, "start": now, "end": now + 86400}
        member.api.trial_start({"id": "t", "options": modes, "arms": {}, **times}, "treatment")
        member.cycle()
        member.reload(allowed)
        for _ in range(2):
            self.assertFalse(member.agent.controller.gate.enforce)
            status = member.api.trial_status()
            self.assertEqual("running", status["state"])
            self.assertIn("changed to observe", status["obstacle"])
            member.restart()
        member.reload(enforce)
        self.assertEqual("t", member.follower.turn.trial.id)
