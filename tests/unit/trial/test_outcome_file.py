"""The file of an operator's own outcome."""

import datetime
import os
import threading
from pathlib import Path

from tests import support
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.trial.outcome_file import read_csv


def local(day, hour=8, month=2):
    return datetime.datetime(2030, month, day, hour).timestamp()


START, END = local(3, 0), local(10, 0)
CLEAN = "guest,time,value\ncafé,2030-02-03 08:00,41.5\nZürich-1,2030-02-04 14:00,1234.25\n"
POINTS = [("café", local(3), 41.5), ("Zürich-1", local(4, 14), 1234.25)]


class FileTest(support.TestCase):
    def read(self, content):
        return list(read_csv(self.file(content), START, END))

    def test_columns_in_any_order_with_blanks_quotes_and_zones(self):
        text = (
            "\ufeffValue, Guest ,note,TIME\r\n\r\n1.5,web-1,x,2001-09-09T01:46:40Z\r\n,web-1,,x\r\n"
            '2e3,"a, b",,1000000000\r\n3,cafe\u0301,,2001-09-09 02:46:40+01:00\r\n,,,\r\n'
        )
        rows = [("web-1", 1e9, 1.5), ("a, b", 1e9, 2000), ("caf\xe9", 1e9, 3)]
        self.assertEqual(rows, self.read(text))

    def test_each_encoding_separator_and_title_reads_as_the_clean_file(self):
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
            for mark in ",;\t|":
                for title in ("", "sep=;\r\n", "Response times, in ms,,\n\n"):
                    text = title + CLEAN.replace(",", mark)
                    self.assertEqual(POINTS, self.read(text.encode(encoding)), (encoding, text))

    def test_each_spelling_of_dates_does_too(self):
        for first, second in (
            ("03.02.2030 08:00", "04.02.2030 14:00"),
            ("03/02/2030 08:00:00", "04/02/2030 14:00:00"),
            ("2/3/2030 8:00", "2/4/2030 14:00"),
            ("2/3/30 8:00 AM", "2/4/30 2:00 PM"),
            ("03-Feb-30 8:00", '"February 4, 2030 2:00 PM"'),
            ("2030/2/3 8:00", "2030/2/4 14:00"),
        ):
            text = CLEAN.replace("2030-02-03 08:00", first).replace("2030-02-04 14:00", second)
            self.assertEqual(POINTS, self.read(text), first)

    def test_and_each_spelling_of_numbers(self):
        for mark, first, second in (
            (";", "41,5", "1234,25"),
            (";", "41,5", "1.234,25"),
            (";", "41,5", "1\u202f234,25"),
            (",", '"41,5"', '"1234,25"'),
            (",", "41.5", '"1,234.25"'),
            (";", "41,500", "1234,250"),
        ):
            text = CLEAN.replace(",", mark).replace("41.5", first).replace("1234.25", second)
            self.assertEqual(POINTS, self.read(text), text)

    def test_a_pipe_reads_as_a_file_does(self):
        os.mkfifo(path := Path(self.directory / "pipe"))
        threading.Thread(target=path.write_text, args=(CLEAN, "utf-8"), daemon=True).start()
        self.assertEqual(POINTS, list(read_csv(path, START, END)))

    def test_what_could_be_misread_is_refused_with_its_line(self):
        header, day = "guest,time,value\n", "2030-02-03"
        for text, words in (
            ("host,time,value\n", "line 1: .*guest,time,value"),
            (f"{header}a,1000000000000,1", "line 2: the time"),
            (f"{header}a,47518.33,1", "line 2: the time"),
            (f"{header}a,3/2/2030 8:00 CET,1", "line 2: the time"),
            (f"{header}a,13/2/2030 8:00,1\na,2/13/2030 8:00,1", "line 3: the time"),
            (f"title\n{header}a,{day},1,5", "line 3: it has 4 fields"),
            (f"{header}a,{day},NaN", "line 2: the value"),
            (f"{header}a,{day},5%", "line 2: the value"),
            (f'{header}a,{day},1.5\na,{day},"2,5"', "line 3: the value '2,5'"),
            (f'{header}a,{day},987\na,{day},"1,234"', "line 3: .* could be thousands"),
            (f"guest;time;value\na;{day};987\na;{day};1.234", "line 3: .* could be thousands"),
            (f'{header}"a,{day},1\nb,{day},2', "line 3: unexpected end"),
        ):
            with self.subTest(text), self.assertRaisesRegex(BadInput, words):
                self.read(text)

    def test_dates_that_fit_the_trial_either_way_are_refused(self):
        path = self.file("guest,time,value\na,2/3/2030 8:00,1\n")
        with self.assertRaisesRegex(BadInput, "the day or the month"):
            list(read_csv(path, START, local(3, month=3)))
