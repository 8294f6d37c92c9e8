"""How long the timeline keeps each row, and how large it grows."""

import collections
from unittest import mock

from tests import support
from vnuioa_agent.model.spans import GuestSpan, KnownGuest, Minute, NodeSpan
from vnuioa_agent.state.timeline.reader import open_timeline
from vnuioa_agent.state.timeline.writer import write_minutes

DAY, MIB = 86400, 1 << 20
Usage = collections.namedtuple("Usage", "free")


def minute(*uuids):
    return Minute(
        {uuid: GuestSpan(ms=60_000, cpu_ms=30_000, home="0") for uuid in uuids},
        {0: NodeSpan(ms=60_000)},
        {uuid: KnownGuest(uuid, uuid, "", "", 1) for uuid in uuids},
    )


class TimelineTest(support.TestCase):
    def write(self, starts, *uuids, max_bytes=200 * MIB):
        self.path = self.directory / "timeline.db"
        write_minutes(self.path, {start: minute(*uuids) for start in starts}, max_bytes)

    def read(self, uuid, at):
        """Return the step of the row that holds a time, and the seconds measured in it."""
        with open_timeline(self.path) as timeline:
            window = timeline.window(at, at)
            return window.step, sum(s.ms for s in timeline.spans_of(uuid, window).values()) / 1000

    def test_minutes_last_two_days_and_quarters_of_an_hour_thirty_five(self):
        self.write(range(0, 900, 60), "gone")
        for starts, row in (
            (range(900, 2 * DAY, 60), (60, 60)),
            (range(2 * DAY, 3 * DAY, 60), (900, 900)),
            (range(3 * DAY, 35 * DAY, 900), (900, 900)),
        ):
            self.write(starts, "other")
            self.assertEqual(row, self.read("gone", 30))
        self.write(range(35 * DAY, 36 * DAY, 900), "other")
        self.assertEqual(0, self.read("gone", 30)[1])
        with open_timeline(self.path) as timeline:
            self.assertEqual(["other"], [guest.uuid for guest in timeline.guests()])

    def test_a_clock_that_steps_either_way_costs_nothing_from_before_or_after(self):
        now = 1000 * DAY
        self.write(range(now - 2 * DAY, now, 60), "web")
        for wrong in (now + 400 * DAY, 0):
            self.write(range(wrong, wrong + 3 * DAY, 60) if wrong == 0 else [wrong], "web")
            self.write([now := now + 60], "web")
            for at in (now - DAY, now):
                self.assertEqual((60, 60), self.read("web", at))

    def fill(self, hours, **limit):
        for hour in hours:
            self.write(range(hour * 3600, (hour + 1) * 3600, 60), *map(str, range(20)), **limit)

    def test_past_its_size_the_oldest_goes_and_a_lower_limit_shrinks_the_file(self):
        self.fill(range(8))
        self.assertGreater(self.path.stat().st_size, MIB // 4)
        for hour in range(8, 12):
            self.fill([hour], max_bytes=MIB // 4)
            self.assertLessEqual(self.path.stat().st_size, MIB // 4)
        self.assertEqual((60, 60), self.read("1", 11 * 3600))
        self.assertEqual(900, self.read("1", 3600)[0])

    def test_on_a_nearly_full_disk_it_reuses_its_own_room(self):
        self.fill(range(4))
        with mock.patch("shutil.disk_usage", return_value=Usage(100 * MIB)):
            size = self.path.stat().st_size
            for start in range(4 * 3600, 7 * 3600, 60):
                self.write([start], *map(str, range(20)))
        self.assertLess(self.path.stat().st_size, 1.2 * size)
        self.assertEqual((60, 60), self.read("1", 5 * 3600))
