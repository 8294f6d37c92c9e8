"""The arms, the estimate and the verdict, on simulated fleets with known effects."""

import collections
import copy
import dataclasses
import functools
import html.parser
import random
import unittest

from vnuioa_agent.trial import analysis, design
from vnuioa_agent.trial.page import render_page
from vnuioa_agent.trial.periods import does_io
from vnuioa_demo import trial_fleet
from vnuioa_demo.trial_fleet import BASELINE_DAYS, DAY_S, DAYS

HOSTILE = '<script>alert(1)</script>"$x^{$\x1b'


@functools.cache
def fleet(hosts=40):
    return trial_fleet.Fleet(hosts, trial_fleet.generated_workload, random.Random(hosts))


def trial_with(effect):
    before = fleet().periods(0, BASELINE_DAYS)
    arms = design.draw_arms(before, random.Random(1))
    during = {
        "control": fleet().periods(BASELINE_DAYS, DAYS),
        "treatment": fleet().periods(BASELINE_DAYS, DAYS, effect),
    }
    return trial_fleet.trial_of(arms), {h: [before[h], during[arm][h]] for h, arm in arms.items()}


def report(trial, hosts, now=DAYS * DAY_S):
    return analysis.analyse(trial, hosts, now, fleet().names)


def treated(trial, hosts):
    return [periods for host, periods in hosts.items() if trial.arms[host] == "treatment"]


class VerdictTest(unittest.TestCase):
    def test_it_finds_a_planted_change_of_either_sign_and_none_where_there_is_none(self):
        for effect, answer in (
            (-0.15, "better"),
            (0.15, "worse"),
            (0, "unclear"),
            (-0.8, "better"),
        ):
            document = report(*trial_with(effect))
            main = document["outcomes"][0]
            self.assertEqual(answer, document["verdict"]["answer"])
            self.assertTrue(main["low"] < effect < main["high"] < main["low"] + 0.12, main)

    def test_an_early_look_or_an_early_stop_has_a_wider_interval(self):
        trial, hosts = trial_with(0)
        stopped = dataclasses.replace(trial, stopped=trial.end - 1)
        final, *early = (
            report(trial, hosts),
            report(trial, hosts, trial.end - 1),
            report(stopped, hosts),
        )

        def width(document):
            return document["outcomes"][0]["high"] - document["outcomes"][0]["low"]

        for document in early:
            self.assertGreater(width(document), 1.6 * width(final))
        self.assertRegex(early[0]["verdict"]["text"], "^Cannot tell yet")

    def test_new_guests_in_one_arm_change_nothing_but_the_share_that_is_compared(self):
        trial, hosts = trial_with(0)
        plain = report(trial, hosts)
        for number, (_, during) in enumerate(treated(trial, hosts)):
            largest = max(during.guests.values(), key=lambda span: span.cpu_ms)
            during.guests[f"new-{number}"] = dataclasses.replace(largest, io_ms=largest.ms)
        crowded = report(trial, hosts)
        self.assertEqual(plain["outcomes"], crowded["outcomes"])
        self.assertLess(crowded["compared_cpu_share"], plain["compared_cpu_share"])

    def test_one_large_guest_that_changes_its_work_does_not_decide(self):
        trial, hosts = trial_with(0)
        spans = (s for _, during in treated(trial, hosts) for s in during.guests.values())
        max(filter(does_io, spans), key=lambda span: span.cpu_ms).requests *= 1000
        document = report(trial, hosts)
        self.assertEqual("unclear", document["verdict"]["answer"])
        self.assertLess(abs(document["outcomes"][0]["change"]), 0.05)

    def test_many_copies_of_a_guest_on_its_host_do_not_narrow_the_interval(self):
        trial, hosts = trial_with(0)
        plain = report(trial, hosts)["outcomes"][0]
        for period in (period for periods in hosts.values() for period in periods):
            period.guests.update(
                {f"{uuid}-{n}": span for uuid, span in period.guests.items() for n in range(9)}
            )
        names = collections.defaultdict(lambda: next(iter(fleet().names.values())))
        copied = analysis.analyse(trial, hosts, trial.end, names)["outcomes"][0]
        self.assertGreater(copied["high"] - copied["low"], 0.9 * (plain["high"] - plain["low"]))

    def test_a_gain_that_comes_with_more_waiting_is_mixed_and_its_cost_is_given(self):
        trial, hosts = trial_with(-0.15)
        for _, during in treated(trial, hosts):
            for span in during.guests.values():
                span.wait_ms += 0.02 * span.ms
            span.copied_mib, span.starved = 512, 1
        document = report(trial, hosts)
        self.assertEqual("mixed", document["verdict"]["answer"])
        self.assertRegex(document["verdict"]["text"], r"waited for a CPU (1\.9|2\.0)\d% more")
        costs = [(c["copied_gib"], c["starved"]) for c in document["costs"].values()]
        self.assertEqual([(0, 0), (10, 20)], costs)

    def test_too_few_hosts_cannot_tell_and_missing_ones_are_named(self):
        trial, hosts = trial_with(-0.4)
        missing = sorted(host for host, arm in trial.arms.items() if arm == "control")[2:]
        document = report(trial, {h: each for h, each in hosts.items() if h not in missing})
        self.assertEqual(missing, document["missing"])
        self.assertRegex(document["verdict"]["text"], "^Cannot tell. Each arm needs at least 3")


class DesignTest(unittest.TestCase):
    def test_hosts_that_are_alike_are_in_different_arms_and_either_may_be_treated(self):
        singles = fleet(6).periods(0, 1)
        twins = {f"{host}{twin}": copy.copy(p) for host, p in singles.items() for twin in "ab"}
        draws = [design.draw_arms(twins, random.Random(seed)) for seed in range(10)]
        for host in singles:
            pairs = {(arms[f"{host}a"], arms[f"{host}b"]) for arms in draws}
            self.assertEqual({("control", "treatment"), ("treatment", "control")}, pairs)

    def test_more_hosts_and_more_days_find_smaller_effects(self):
        def least(hosts, days):
            parts = [fleet(hosts).periods(2 * i, 2 * i + 2) for i in range(design.PARTS)]
            arms = design.draw_arms(parts[0], random.Random(1))
            by_host = {host: [part[host] for part in parts] for host in arms}
            return design.least_effect(design.expected_error(by_host, arms, days * DAY_S))

        self.assertLess(least(40, 14), least(40, 1))
        self.assertLess(least(40, 14), least(10, 14))


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = collections.Counter(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1

    def handle_data(self, data):
        self.text += data


class PageTest(unittest.TestCase):
    def test_it_has_the_verdict_and_two_charts_and_names_stay_text(self):
        document = report(*trial_with(-0.15))
        document["busiest_guests"][0]["display_name"] = document["outcomes"][1]["label"] = HOSTILE
        page = Page(render_page(document))
        self.assertEqual((2, 0), (page.tags["img"], page.tags["script"]))
        self.assertIn(document["verdict"]["text"], page.text)
        self.assertEqual(2, page.text.count(HOSTILE[:-1]))
