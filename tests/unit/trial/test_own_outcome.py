"""An outcome that the operator brings in a file."""

from tests import support
from tests.unit.trial.test_analysis import fleet, trial_with
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.trial import analysis
from vnuioa_agent.trial.own_outcome import Point, read_csv, with_own_outcome


class FileTest(support.TestCase):
    def test_a_file_as_a_spreadsheet_saves_it(self):
        text = (
            "\ufeffValue, Guest ,note,TIME\r\n\r\n1.5,web-1,x,2001-09-09T01:46:40Z\r\n,web-1,,x\r\n"
            '2e3,"a, b",,1000000000\r\n3,c,,2001-09-09 02:46:40+01:00\r\n,,,\r\n'
        )
        rows = [("web-1", 1e9, 1.5), ("a, b", 1e9, 2000), ("c", 1e9, 3)]
        self.assertEqual(rows, list(read_csv(self.file(text))))

    def test_semicolons_tabs_and_either_form_of_an_accent(self):
        for mark in ";\t":
            text = "guest|time|value\ncafe\u0301, 2|1000000000|1.5".replace("|", mark)
            self.assertEqual([("caf\xe9, 2", 1e9, 1.5)], list(read_csv(self.file(text))))

    def test_what_could_be_misread_is_refused_with_its_line(self):
        header = "guest,time,value\n"
        for text, words in (
            ("guest|time|value\n", "line 1: .*guest,time,value"),
            ("guest;time;value\na;2030-01-01;1,5", "line 2: the value '1,5'"),
            (f"{header}a,01/02/2030 08:00,1", "line 2: the time '01/02/2030 08:00'"),
            (f"{header}a,1000000000000,1", "line 2: the time"),
            (f"{header}a,2030-01-01,1,5", "line 2: it has 4 fields"),
            (f'{header}a,2030-01-01,"1,5"', "line 2: the value '1,5'"),
            (f"{header}a,2030-01-01,NaN", "line 2: the value"),
            (header.encode("utf-16"), "not UTF-8"),
        ):
            with self.subTest(text), self.assertRaisesRegex(BadInput, words):
                list(read_csv(self.file(text)))


class ComparisonTest(support.TestCase):
    def own(self, before, treated, higher_is_better):
        (trial, hosts), names = trial_with(0), fleet().names
        points = [Point("nobody", trial.start, 1)]
        for host, (period, _) in hosts.items():
            during = treated if trial.arms[host] == "treatment" else before
            for index, uuid in enumerate(period.guests):
                name = (uuid.upper(), names[uuid].name, names[uuid].display_name)[index % 3]
                points += [Point(name, trial.start - 1, before), Point(name, trial.start, during)]
                points.append(Point(name, trial.end, 1e9))
        hosts, outcome, unknown = with_own_outcome(
            trial, hosts, names, points, "Mine", higher_is_better
        )
        self.assertEqual(["nobody"], unknown)
        result = analysis.analyse(trial, hosts, trial.end, names, outcome)["outcomes"][-1]
        return result["relative"], round(result["change"], 4), result["finding"]

    def test_positive_values_are_compared_by_ratio_and_others_by_difference(self):
        self.assertEqual((True, 0.1, "better"), self.own(200, 220, higher_is_better=True))
        self.assertEqual((False, 3, "worse"), self.own(0, 3, higher_is_better=False))

    def test_values_that_match_no_guest_are_refused(self):
        trial, hosts = trial_with(0)
        with self.assertRaisesRegex(BadInput, "no guest is called 'wbe'"):
            with_own_outcome(trial, hosts, fleet().names, [Point("wbe", 0, 1)], "Mine", False)
