"""Argument types for times as people type them."""

import argparse
import datetime
import re

_UNIT_S = {
    name: seconds
    for names, seconds in (
        ("s sec second", 1),
        ("m min minute", 60),
        ("h hr hour", 3600),
        ("d day", 86400),
        ("w week", 604800),
    )
    for name in names.split()
}
_PART = re.compile(r"(\d+(?:\.\d+)?) *([a-z]+?)s?(?![a-z]) *")


def duration_s(text: str) -> float:
    """Return the seconds in a text such as `90m`, `1h30m` or `2 days`."""
    typed = text.strip().lower()
    parts = _PART.findall(typed)
    # Not "ms", which would otherwise be the plural of minutes.
    if (
        not parts
        or _PART.sub("", typed)
        or "ms" in typed
        or any(u not in _UNIT_S for _, u in parts)
    ):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration, such as 45m, 2h or 1d")
    return sum(float(number) * _UNIT_S[unit] for number, unit in parts)


def seconds_until(text: str) -> float:
    """Return the seconds until a date and time, or until the next such time of day."""
    now = datetime.datetime.now().astimezone()
    typed = re.sub(r" *(Z|UTC)$", "+00:00", text.strip().upper())
    typed = re.sub(r"(^|[ T])(\d:)", r"\g<1>0\2", typed)
    daily = re.match(r"\d\d:", typed)
    days = (now.date() + datetime.timedelta(n) for n in range(-1, 3))
    try:
        texts = [f"{day} {typed}" for day in days] if daily else [typed]
        moments = [datetime.datetime.fromisoformat(each).astimezone() for each in texts]
    except (ValueError, OverflowError):
        example = "such as 18:00 or '2030-01-31 08:00'"
        raise argparse.ArgumentTypeError(f"{text!r} is not a time, {example}") from None
    if not (ahead := [moment for moment in moments if moment > now]):
        raise argparse.ArgumentTypeError(f"{text!r} has passed")
    return (ahead[0] - now).total_seconds()
