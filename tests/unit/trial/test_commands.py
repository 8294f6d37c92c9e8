"""`vnuioa trial`, on real agents over simulated hosts. A direct call stands in for the bus."""

import json
import time
from unittest import mock

from tests import support
from tests.unit import simulated
from vnuioa_agent.conf import load
from vnuioa_agent.conf.machine import build_machine
from vnuioa_agent.conf.reload import Files, daemon_conf
from vnuioa_agent.daemon import servers
from vnuioa_agent.daemon.wiring import build_agent
from vnuioa_agent.model.errors import Error, Silent
from vnuioa_agent.privsep.guests import GuestControl
from vnuioa_agent.trial.api import TrialApi
from vnuioa_agent.trial.commands import base
from vnuioa_agent.trial.follower import TrialFollower
from vnuioa_demo.agent import configuration
from vnuioa_demo.guest import nova_xml
from vnuioa_demo.host import Hardware, SimulatedHost


class Member:
    """A host with one I/O guest far from its NIC, and an agent wired as the daemon's is."""

    def __init__(self, directory, name):
        self.host = SimulatedHost(
            directory / name, name, Hardware(cpus_per_node=4, mib_per_node=1024)
        )
        self.host.stop_wandering()
        self.guest = self.host.boot(nova_xml(f"on-{name}", 2, 16, {}), 1, 20_000, node=1)
        self.path = directory / f"{name}.conf"
        self.configure()
        self.restart()

    def configure(self, more="[trial]\nallowed = true\n"):
        self.path.write_text(
            f"{configuration(self.host, 'observe', None)}[moves]\nsmoothing = 30\n{more}"
        )

    def restart(self):
        self.conf, args = daemon_conf(), [f"--config-file={self.path}"]
        load.parse(self.conf, args, project="vnuioa")
        self.files, self.machine = Files(self.conf, args), build_machine(self.conf)
        control = GuestControl(self.machine.root, self.machine.protected, lambda: self.host)
        self.follower = TrialFollower(self.conf, self.machine, self.host.clock)
        self.follower.follow()
        agent = self.agent = build_agent(
            self.conf, self.machine, self.host, control, self.host.clock
        )
        self.api = TrialApi(simulated.api_of(agent), self.follower.trials)

    def reload(self, more):
        self.configure(more)
        servers.reload(self.conf, self.agent, self.machine, self.files, self.follower)

    def cycle(self):
        servers.follow_trial(self.conf, self.agent, self.machine, self.follower)
        simulated.cycles(self.host, self.agent)

    def options(self):
        return self.agent.controller.host.options

    def state(self):
        return self.agent.view().agent


class TrialTest(support.TestCase):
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

    def start(self, *more):
        started = self.vnuioa_json("trial", "start", "--hosts", "a", "b", "--baseline", "4m", *more)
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
            willing.return_value = ["a", "b"], {}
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
            (("--for", "4w"), "28 days"),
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
        self.assertEqual("t", member.follower.trial.id)
