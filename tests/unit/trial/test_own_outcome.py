"""An outcome that the operator brings."""

import unittest

from tests.unit.trial.fleets import comparison, figures_in, switchback
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.trial import analysis
from vnuioa_agent.trial.outcome_file import Point
from vnuioa_agent.trial.own_outcome import with_own_outcome
from vnuioa_agent.trial.part_file import arm_in


def result_of(trial, answers, points, higher_is_better=False):
    found, outcome, unknown = with_own_outcome(
        trial, figures_in(trial, answers), points, "Mine", higher_is_better
    )
    return analysis.analyse(trial, found, trial.end, outcome)["outcomes"][-1], unknown


class ComparisonTest(unittest.TestCase):
    def own(self, before, treated, higher_is_better):
        trial, answers = comparison(0)
        points = [Point("guest1", trial.start, 1)]
        for host, answer in answers.items():
            during = treated if trial.arms[host] == "treatment" else before
            for index, guest in enumerate(answer["guests"]):
                bare = guest["uuid"].upper().replace("-", "")
                name = (bare, guest["name"], guest["display_name"])[index % 3]
                points += [Point(name, trial.start - 1, before), Point(name, trial.start, during)]
                points.append(Point(name, trial.end, 1e9))
        result, unknown = result_of(trial, answers, points, higher_is_better)
        self.assertEqual(["guest1"], unknown)
        return result["relative"], round(result["change"], 4), result["finding"]

    def test_positive_values_are_compared_by_ratio_and_others_by_difference(self):
        self.assertEqual((True, 0.1, "better"), self.own(200, 220, higher_is_better=True))
        self.assertEqual((False, 3, "worse"), self.own(0, 3, higher_is_better=False))

    def test_values_are_taken_before_the_hosts_have_any_figure_of_the_trial(self):
        trial, answers = comparison(0)
        for answer in answers.values():
            answer["periods"][1]["guests"] = {}
        points = [Point("guest-1", at, 1) for at in (0, trial.start)]
        self.assertEqual("unclear", result_of(trial, answers, points)[0]["finding"])

    def test_a_name_is_no_other_guests_for_its_hyphens_or_capitals(self):
        trial, answers = comparison(0)
        for answer in answers.values():
            for guest in answer["guests"]:
                guest["display_name"] = guest["display_name"].replace("-", "")
        points = [Point(name, at, 1) for name in ("guest-1", "Guest2") for at in (0, trial.start)]
        with self.assertRaisesRegex(BadInput, "no guest is called 'Guest2'"):
            result_of(trial, answers, points)

    def test_in_a_switchback_each_value_counts_in_its_period_and_settling_is_told_apart(self):
        trial, answers = switchback(0)
        points = []
        for answer in answers.values():
            for period in range(2 * len(answer["coins"])):
                treated, begins = arm_in(answer["coins"], period) == "treatment", 7200 * period
                for guest in answer["guests"]:
                    points.append(Point(guest["name"], begins + 1799, 150 if treated else 100))
                    points.append(Point(guest["name"], begins + 1800, 90 if treated else 100))
        result, _ = result_of(trial, answers, points)
        changes = round(result["change"], 4), round(result["with_settling"]["change"], 4)
        self.assertEqual((-0.1, 0.2), changes)
