"""Argument types for times as people type them. What could mean two things is refused."""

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
_PART = re.compile(rf"(\d*\.?\d+) *({'|'.join(_UNIT_S)})(?![a-z])(?:,? and |, |,? *$| *)")
_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_NAMED_DAY = re.compile(rf"\b({'|'.join(_DAYS)})\b")
# The only forms in which a number is plainly part of a time. dateutil would guess at any other.
_PLAIN = re.compile(
    r"""\d{4}(?P<dash>[-/.])\d\d?(?P=dash)\d\d?t?  |  \b\d{8}(t\d{4,6})?
    | (?<![\d.,:/-])\d\d?(:\d\d(:\d\d([.,]\d+)?)?(\ ?[ap]\.?m\.?)? | \ ?[ap]\.?m\.?)
      (\ ?(utc|gmt)?[+-]\d\d?(:?\d\d)?)?
    | (?P<day>\b\d\d?(st|nd|rd|th)?\ )?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*
      (?(day)|\.?\ \d\d?(st|nd|rd|th)?\b(?!:))(,?\ \d{4})?""",
    re.VERBOSE,
)
# A time with no day, weekday or year is the nearest one, which lies within these many days.
_REACH_DAYS = (0, 1, -1, 7, -7, 365, -365)
_EXAMPLES = "such as 14:05, 'yesterday 2pm', '2030-01-31 08:00' or 1h30m"


def duration_s(text: str) -> float:
    """Return the seconds in a text such as `90m`, `1h30m` or `2 days`."""
    if (seconds := _duration_s(text)) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration, such as 45m, 1h30m or 1d")
    return seconds


def seconds_until(text: str) -> float:
    """Return the seconds until the next time that a text can mean."""
    now, typed = time.time(), text.strip().lower()
    if (seconds := _duration_s(typed.removeprefix("in ").removeprefix("+"))) is not None:
        return seconds
    if not (ahead := [moment for moment in _moments(text) if moment > now]):
        raise argparse.ArgumentTypeError(f"{text!r} has passed")
    return min(ahead) - now


def past_time(text: str) -> float:
    """Return the last time that a text can mean, in seconds since the epoch."""
    now, typed = time.time(), text.strip().lower()
    if typed == "now":
        return now
    if (seconds := _duration_s(typed.removesuffix("ago").removeprefix("-"))) is not None:
        return max(0, now - seconds)
    if not (behind := [moment for moment in _moments(text) if moment <= now]):
        raise argparse.ArgumentTypeError(f"{text!r} is still to come")
    return max(behind)


def _duration_s(text: str) -> float | None:
    typed = text.strip().lower()
    if not typed or _PART.sub("", typed):
        return None
    return sum(float(number) * _UNIT_S[unit] for number, unit in _PART.findall(typed))


def _moments(text: str) -> list[float]:
    """Return the times near now that a text can mean. One with no zone is local."""
    # Only here, so that the other commands start quickly.
    from dateutil import parser

    named = _NAMED_DAY.search(text.lower())
    typed = " ".join(_NAMED_DAY.sub("", text.lower()).split()) or ("00:00" if named else "")
    if re.search(r"\d", _PLAIN.sub("", typed)):
        raise argparse.ArgumentTypeError(f"{text!r} is ambiguous; give a time {_EXAMPLES}")
    midnight = datetime.datetime.combine(datetime.date.fromtimestamp(time.time()), datetime.time())
    days = [_DAYS[named[1]]] if named else _REACH_DAYS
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
