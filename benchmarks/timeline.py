"""The disk that 35 days of history take, and the time to ask it (measured, on generated guests)."""

import argparse
import json
import random
import tempfile
import time
import uuid
from pathlib import Path

from vnuioa_agent.api.past import explain_past
from vnuioa_agent.model.spans import MINUTE_S, QUARTER_S, GuestSpan, KnownGuest, Minute, NodeSpan
from vnuioa_agent.state.timeline import schema
from vnuioa_agent.state.timeline.reader import open_timeline
from vnuioa_agent.state.timeline.writer import write_minutes

_NO_LIMIT = 1 << 40


def _busy_span(draw: random.Random, ms: int) -> GuestSpan:
    """Every figure is large and known, so that no row could be much longer."""

    def part() -> float:
        return draw.uniform(0.1, 1) * ms

    cpu_ms = 4 * part()
    return GuestSpan(
        ms=ms,
        cpu_ms=cpu_ms,
        wait_ms=part() / 10,
        requests=50 * part(),
        io_ms=ms,
        a_m=part(),
        traced_ms=ms,
        a_n=part(),
        a_b=part(),
        counted_cpu_ms=cpu_ms,
        cpi=1.5 * cpu_ms,
        leased_ms=ms,
        leased_wait_ms=part() / 10,
        home="0",
        lease="0",
    )


def _measure(path: Path, count: int) -> dict[str, float]:
    draw, end = random.Random(0), int(time.time()) // QUARTER_S * QUARTER_S
    ids = [str(uuid.UUID(int=draw.getrandbits(128))) for _ in range(count)]
    known = {u: KnownGuest(u, f"instance-{i:08x}", f"web-{i}", u, 4) for i, u in enumerate(ids)}
    oldest, first_minute = end - schema.KEPT_S[QUARTER_S], end - schema.KEPT_S[MINUTE_S]
    # Only the quarters outlast two days, so each of the older ones is written in one piece.
    spans = [(start, QUARTER_S) for start in range(oldest, first_minute, QUARTER_S)]
    spans += ((start, MINUTE_S) for start in range(first_minute, end, MINUTE_S))
    write_s = 0.0
    for start, seconds in spans:
        ms = 1000 * seconds
        guests = {u: _busy_span(draw, ms) for u in ids}
        minute = Minute(guests, {n: NodeSpan(ms, ms / 2, ms) for n in range(4)}, known)
        began = time.process_time()
        write_minutes(path, {start: minute}, _NO_LIMIT)
        write_s += (time.process_time() - began) * (seconds == MINUTE_S)

    def ask(start: int, until: int) -> float:
        began = time.process_time()
        with open_timeline(path) as timeline:
            explain_past(timeline, [], ids[0], start, until)
        return round(time.process_time() - began, 3)

    return {
        "guests": count,
        "disk_mib": round(path.stat().st_size / 2**20, 1),
        "write_share_of_a_core": round(write_s / schema.KEPT_S[MINUTE_S], 6),
        "explain_at_s": ask(end - 3600, end - 3600),
        "explain_35_days_s": ask(oldest, end),
    }


def main() -> None:
    """Fill a timeline, and print its figures as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--guests", type=int, default=200)
    with tempfile.TemporaryDirectory() as directory:
        print(json.dumps(_measure(Path(directory, "timeline.db"), parser.parse_args().guests)))


if __name__ == "__main__":
    main()
