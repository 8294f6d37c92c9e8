"""Argument types for times as people type them."""

import argparse
import datetime
import re
import time
import warnings

_UNIT_S = {
    name + plural: seconds
    for names, seconds in (
        ("s sec second", 1),
        ("m min minute", 60),
        ("h hr hour", 3600),
        ("d day", 86400),
        ("w week", 604800),
    )
    for name in names.split()
    for plural in ("", "s" if name[1:] else "")
}
_PART = re.compile(r"(\d+(?:\.\d+)?) *([a-z]+) *")
_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_NAMED_DAY = re.compile(rf"\b({'|'.join(_DAYS)})\b", re.IGNORECASE)
# A date that may have its day or its month first, and a number that may be anything.
_AMBIGUOUS = re.compile(r"(^|[ ,])\d\d?[/.-]\d|^\d{1,7}$")
# A time with no day, weekday or year is the nearest one, which lies within these many days.
_REACH_DAYS = (0, 1, -1, 7, -7, 365, -365)
_EXAMPLES = "such as 14:05, 'yesterday 2pm', '2030-01-31 08:00' or '2h ago'"


def duration_s(text: str) -> float:
    """Return the seconds in a text such as `90m`, `1h30m` or `2 days`."""
    typed = text.strip().lower()
    parts = _PART.findall(typed)
    if not parts or _PART.sub("", typed) or any(unit not in _UNIT_S for _, unit in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration, such as 45m, 2h or 1d")
    return sum(float(number) * _UNIT_S[unit] for number, unit in parts)


def seconds_until(text: str) -> float:
    """Return the seconds until the next time that a text can mean."""
    now = time.time()
    if not (ahead := [moment for moment in _moments(text) if moment > now]):
        raise argparse.ArgumentTypeError(f"{text!r} has passed")
    return min(ahead) - now


def past_time(text: str) -> float:
    """Return the last time that a text can mean, in seconds since the epoch."""
    now, typed = time.time(), text.strip().lower()
    if typed == "now":
        return now
    try:
        return max(0, now - duration_s(typed.removesuffix("ago")))
    except argparse.ArgumentTypeError:
        behind = [moment for moment in _moments(text) if moment <= now]
    if not behind:
        raise argparse.ArgumentTypeError(f"{text!r} is still to come")
    return max(behind)


def _moments(text: str) -> list[float]:
    """Return the times near now that a text can mean. One with no zone is local."""
    # Only here, so that the other commands start quickly.
    from dateutil import parser

    named = _NAMED_DAY.search(text)
    typed = _NAMED_DAY.sub("", text).strip() or ("00:00" if named else "")
    if _AMBIGUOUS.search(typed):
        raise argparse.ArgumentTypeError(f"{text!r} is ambiguous; give a time {_EXAMPLES}")
    midnight = datetime.datetime.combine(datetime.date.fromtimestamp(time.time()), datetime.time())
    days = [_DAYS[named[1].lower()]] if named else _REACH_DAYS
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", parser.UnknownTimezoneWarning)
            # dateutil takes UTC+2 as POSIX does, for two hours behind, which no person means.
            typed = re.sub(r"(UTC|GMT)(?=[+-])", "", typed.upper())
            return [
                parser.parse(typed, default=midnight + datetime.timedelta(n)).timestamp()
                for n in days
            ]
    except parser.UnknownTimezoneWarning:
        raise argparse.ArgumentTypeError(f"give the zone in {text!r} as +01:00 or UTC") from None
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time, {_EXAMPLES}") from None
