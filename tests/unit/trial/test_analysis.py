"""The arms, the estimate and the verdict, on simulated fleets with known effects."""

import collections
import copy
import dataclasses
import html.parser
import random
import unittest

from tests.unit.trial.fleets import END_S, comparison, figures_in, fleet, report, switchback
from vnuioa_agent.model.spans import GuestSpan
from vnuioa_agent.trial import design, figures, host_figures
from vnuioa_agent.trial.fleet_trial import Schedule
from vnuioa_agent.trial.page import render_page
from vnuioa_agent.trial.periods import Period
from vnuioa_demo.trial_fleet import DAY_S, generated_workload

HOSTILE = '<script>alert(1)</script>"$x^{$\x1b'


def treated(trial, answers):
    """Return the guests' sums in the trial, for each treated host."""
    hosts = (host for host, arm in trial.arms.items() if arm == "treatment")
    return [answers[host]["periods"][1]["guests"] for host in hosts]


def width(document):
    return document["outcomes"][0]["high"] - document["outcomes"][0]["low"]


class VerdictTest(unittest.TestCase):
    def test_it_finds_a_planted_change_of_either_sign_and_none_where_there_is_none(self):
        for trial_with in comparison, switchback:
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
        trial, answers = comparison(0)
        stopped = dataclasses.replace(trial, stopped=trial.end - 1)
        early = report(trial, answers, trial.end - 1), report(stopped, answers)
        for document in early:
            self.assertGreater(width(document), 1.6 * width(report(trial, answers)))
        self.assertRegex(early[0]["verdict"]["text"], "^Cannot tell yet")


class BetweenHostsTest(unittest.TestCase):
    def test_new_guests_in_one_arm_change_nothing_but_the_share_that_is_compared(self):
        trial, answers = comparison(0)
        plain = report(trial, answers)
        for number, guests in enumerate(treated(trial, answers)):
            largest = max(guests.values(), key=lambda span: span["cpu_ms"])
            guests[f"new-{number}"] = {**largest, "io_ms": largest["ms"]}
        crowded = report(trial, answers)
        self.assertEqual(plain["outcomes"], crowded["outcomes"])
        self.assertLess(crowded["compared_cpu_share"], plain["compared_cpu_share"])

    def test_one_large_guest_that_changes_its_work_does_not_decide(self):
        trial, answers = comparison(0)
        spans = (s for guests in treated(trial, answers) for s in guests.values() if s["io_ms"])
        max(spans, key=lambda span: span["cpu_ms"])["requests"] *= 1000
        document = report(trial, answers)
        self.assertEqual("unclear", document["verdict"]["answer"])
        self.assertLess(abs(document["outcomes"][0]["change"]), 0.05)

    def test_many_copies_of_a_guest_on_its_host_do_not_narrow_the_interval(self):
        trial, answers = comparison(0)
        plain = report(trial, answers)
        for answer in answers.values():
            for guests in (period["guests"] for period in answer["periods"]):
                guests.update({f"{u}-{n}": span for u, span in guests.items() for n in range(9)})
            answer["guests"] += [
                {**g, "uuid": f"{g['uuid']}-{n}"} for g in answer["guests"] for n in range(9)
            ]
        self.assertGreater(width(report(trial, answers)), 0.9 * width(plain))

    def test_a_gain_that_comes_with_more_waiting_is_mixed_and_its_cost_is_given(self):
        trial, answers = comparison(-0.15)
        for guests in treated(trial, answers):
            for span in guests.values():
                span["wait_ms"] += 0.02 * span["ms"]
            span.update(copied_mib=512, starved=1)
        document = report(trial, answers)
        self.assertEqual("mixed", document["verdict"]["answer"])
        self.assertRegex(document["verdict"]["text"], r"waited for a CPU (1\.9|2\.0)\d% more")
        costs = [(c["copied_gib"], c["starved"]) for c in document["costs"].values()]
        self.assertEqual([(0, 0), (10, 20)], costs)

    def test_too_few_hosts_cannot_tell_and_missing_ones_are_named(self):
        trial, answers = comparison(-0.4)
        missing = sorted(host for host, arm in trial.arms.items() if arm == "control")[2:]
        document = report(trial, {h: each for h, each in answers.items() if h not in missing})
        self.assertEqual(missing, document["missing"])
        self.assertRegex(document["verdict"]["text"], "^Cannot tell. Each arm needs at least 3")


class SwitchbackTest(unittest.TestCase):
    def test_one_host_is_enough_and_twenty_noisy_ones_see_five_percent(self):
        for effect, hosts in ((-0.15, (1,)), (-0.05, (20, generated_workload))):
            document = report(*switchback(effect, *hosts))
            self.assertEqual("better", document["verdict"]["answer"], document["verdict"])

    def test_it_shows_how_far_the_arms_differed(self):
        expected = {
            "control": {"a_m": 0.75, "a_n": 0.75, "a_b": 0.95},
            "treatment": {"a_m": 0.95, "a_n": 0.95, "a_b": 0.95},
        }
        self.assertEqual(expected, report(*switchback(0))["locality"])

    def test_a_gain_that_the_settling_time_more_than_undoes_is_mixed(self):
        trial, answers = switchback(-0.1)
        for answer in answers.values():
            whole = answer["columns"].index("cpu_per_request whole")
            for row in (row for row in answer["changes"] if row[whole] is not None):
                row[whole] += 0.2 * figures.dose_of(answer["coins"][row[0]])
        verdict = report(trial, answers)["verdict"]
        self.assertEqual("mixed", verdict["answer"])
        self.assertRegex(verdict["text"], r"settling time left in, they used (9|10|11)\.\d% more")

    def test_the_period_before_a_pair_says_which_guests_count_and_which_do_io(self):
        def sums(start, end):
            """`late` starts in the first pair, and `turning` does I/O from then on."""
            spans = {"turning": GuestSpan(ms=1000, cpu_ms=9, requests=9, io_ms=1000 * (start >= 0))}
            return Period(1000, 0, 2, spans | ({"late": spans["turning"]} if start >= 0 else {}))

        rows = host_figures.pair_figures(sums, Schedule(0, 7200), "01")["changes"]
        expected = [[0, "turning", False], [1, "late", True], [1, "turning", True]]
        self.assertEqual(expected, [row[:3] for row in rows])

    def test_with_no_pair_yet_or_no_host_it_cannot_tell(self):
        trial, answers = switchback(0, 1)
        empty = host_figures.pair_figures(lambda *_: Period(0, 0, 1, {}), trial.schedule, "")
        for some in {}, {host: {**empty, "guests": []} for host in answers}:
            document = report(trial, some, now=60)
            self.assertRegex(document["verdict"]["text"], "^Cannot tell yet. Each order")
            self.assertIn("Cannot tell yet", render_page(document))


class DesignTest(unittest.TestCase):
    def test_hosts_that_are_alike_are_in_different_arms_and_either_may_be_treated(self):
        singles = {host: fleet(4).period(host, 0, DAY_S) for host in fleet(4).hosts}
        twins = {f"{host}{twin}": copy.copy(p) for host, p in singles.items() for twin in "ab"}
        draws = [design.draw_arms(twins, random.Random(seed)) for seed in range(10)]
        for host in singles:
            pairs = {(arms[f"{host}a"], arms[f"{host}b"]) for arms in draws}
            self.assertEqual({("control", "treatment"), ("treatment", "control")}, pairs)

    def test_more_hosts_and_more_days_find_smaller_effects(self):
        def least(count, days):
            edges = [part * END_S / design.PARTS for part in range(design.PARTS + 1)]
            parts = {
                host: [fleet(40).period(host, *edges[n : n + 2]) for n in range(design.PARTS)]
                for host in list(fleet(40).hosts)[:count]
            }
            arms = design.draw_arms({h: each[0] for h, each in parts.items()}, random.Random(1))
            return design.least_effect(design.error_between_hosts(parts, arms, days * DAY_S))

        self.assertLess(least(40, 14), least(40, 1))
        self.assertLess(least(40, 14), least(10, 14))

    def test_a_switchback_is_predicted_to_be_as_sharp_as_it_is_and_twice_so_in_four_times_as_long(
        self,
    ):
        trial, answers = switchback(0)
        week, month = (
            design.switchback_error(figures_in(trial, answers), pairs, random.Random(1))
            for pairs in (42, 168)
        )
        low, high = week.interval(0.95)
        self.assertAlmostEqual(1, (high - low) / width(report(trial, answers)), delta=0.1)
        self.assertAlmostEqual(2, week.standard_error / month.standard_error)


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
        for trial_with in comparison, switchback:
            self.check(report(*trial_with(-0.15)))

    def check(self, document):
        document["busiest_guests"][0]["display_name"] = document["outcomes"][1]["label"] = HOSTILE
        page = Page(render_page(document))
        self.assertEqual((2, 0), (page.tags["img"], page.tags["script"]))
        self.assertIn(document["verdict"]["text"], page.text)
        self.assertEqual(3 if document["period_s"] else 2, page.text.count(HOSTILE[:-1]))
