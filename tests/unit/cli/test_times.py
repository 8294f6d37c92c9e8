"""Times as people type them, at 10:00 on a Wednesday in a zone that is an hour ahead of UTC."""

import argparse
import datetime
import os
import time
import unittest
from unittest import mock

from vnuioa_agent.cli.times import duration_s, past_time, seconds_until

NOW = datetime.datetime(2030, 1, 2, 9, tzinfo=datetime.timezone.utc).timestamp()
HOUR, DAY = 3600, 86400


class TimesTest(unittest.TestCase):
    def setUp(self):
        self.addCleanup(time.tzset)
        for patch in (
            mock.patch.dict(os.environ, TZ="CET-1"),
            mock.patch("time.time", lambda: NOW),
        ):
            patch.start()
            self.addCleanup(patch.stop)
        time.tzset()

    def test_durations(self):
        for text, seconds in (
            ("90s", 90),
            ("1H30M", 5400),
            (" 2 days ", 2 * DAY),
            ("1.5hrs", 5400),
        ):
            self.assertEqual(seconds, duration_s(text))

    def test_a_past_time_is_the_last_that_it_can_mean(self):
        for seconds_ago, texts in {
            0: ("now", "10:00", "09:00 UTC", "11:00 utc+2", "2030-01-02T09:00:00Z"),
            2 * HOUR: ("2h", "2 hours ago", "8:00", "8am", "today 08:00", "2030/01/02 8:00"),
            10 * HOUR: ("today", "2030-01-02", "Jan 2"),
            20 * HOUR: ("14:00", "2pm", "yesterday 14:00", "at 14:00 Yesterday", "tuesday 2 PM"),
            DAY + 2 * HOUR: ("yesterday 8:00", "yesterday, 8am"),
            3 * DAY: ("Sunday 10:00", "30 Dec 10:00", "3d", "2029-12-30 04:00 -05:00"),
        }.items():
            for text in texts:
                self.assertEqual(seconds_ago, NOW - past_time(text), text)

    def test_an_end_is_the_next_that_it_can_mean(self):
        for text, ahead in (("18:00", 8 * HOUR), ("9:00", 23 * HOUR), ("friday 10am", 2 * DAY)):
            self.assertEqual(ahead, seconds_until(text), text)

    def test_a_duration_is_never_taken_for_a_time_of_day(self):
        for text, seconds in (
            ("2h", 7200),
            ("30m", 1800),
            (".5h", 1800),
            ("1 hour, 30 minutes", 5400),
            ("1 hour and 30 min", 5400),
        ):
            with self.subTest(text):
                back = (NOW - past_time(form.format(text)) for form in ("{}", "-{}", "{} ago"))
                ahead = (seconds_until(form.format(text)) for form in ("{}", "+{}", "in {}"))
                self.assertEqual({seconds}, {*back, *ahead})
        for text in ("1h30", "1,5h", "1h 30", "2 h 5", "yesterday 14h", "monday 9", "at 5", "-2"):
            for read in past_time, seconds_until:
                with (
                    self.subTest(text),
                    self.assertRaisesRegex(argparse.ArgumentTypeError, "ambig"),
                ):
                    read(text)
        self.assertRaises(argparse.ArgumentTypeError, past_time, "+2h")
        self.assertRaises(argparse.ArgumentTypeError, seconds_until, "2h ago")

    def test_what_could_be_misread_is_refused_with_the_cause(self):
        for words, texts in {
            "ambiguous": (
                "01/02/2029",
                "1.2.2029 10:00",
                "14.05",
                "5",
                "1405",
                "12-01 08:00",
                "5ms ago",
            ),
            "not a time": ("", "teatime", "25:00"),
            "zone": ("14:05 EST",),
            "to come": ("tomorrow", "today 11:00"),
        }.items():
            for text in texts:
                with self.subTest(text), self.assertRaisesRegex(argparse.ArgumentTypeError, words):
                    past_time(text)
