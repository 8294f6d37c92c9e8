"""Lines of vnuioa.conf that oslo.config accepts, but that do not do what was meant."""

import collections
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from oslo_config import cfg, types

from vnuioa_agent.conf import options

# nova.conf has these sections too, and other libraries read them. Any name may be right there, so
# one is a mistake only if it is close to one of ours.
_SHARED_SECTIONS = ("DEFAULT", "libvirt", "metrics")
# Operators copy these whole from nova.conf, so we cannot know their options. The first is here only
# because it looks like a misspelling of [guests].
_COPIED_SECTIONS = (
    "guestfs",
    "placement",
    "oslo_messaging_amqp",
    "oslo_messaging_kafka",
    "oslo_messaging_metrics",
    "oslo_messaging_notifications",
    "oslo_messaging_rabbit",
    "oslo_messaging_tracing",
)
# Other services' sections have options of these names too.
_COMMON_NAMES = ("connection_uri", "enabled", "heartbeat", "host", "transport_url", "user")
# One swap of two letters in a word of four gives this.
_LEAST_SIMILARITY = 0.75
_COMMENT = re.compile(r"(^|\s)[#;]")
_INDENTED_OPTION = re.compile(r"\n(\w+ *=|\[\w+\])")
_LIST_NAME = re.compile(r"(in|ex)clude|manage_without")
_INDENTED_LIST = re.compile(rf"\n(\[guests\]|({_LIST_NAME.pattern})\w* *=)", re.IGNORECASE)
_SWALLOWS = "has the indented line below it as part of its value; remove the indent"


def guest_list_slip(mistakes: Mapping[str, bool]) -> str | None:
    """Return a mistake that leaves it in doubt which guests may be touched, if there is one."""
    return next((line for line, of_guests in mistakes.items() if of_guests), None)


def find_mistakes(conf: cfg.ConfigOpts) -> dict[str, bool]:
    """Return a line for each mistake in the files, and whether it concerns the lists of guests.

    No line shows a value.
    """
    ours = {
        group or "DEFAULT": {opt.dest: opt for opt in opts}
        for group, opts in options.own_groups()
        if group not in _COPIED_SECTIONS
    }
    ours["DEFAULT"]["transport_url"] = cfg.StrOpt("transport_url")
    mistakes: dict[str, bool] = {}
    for sections in _as_written(conf):
        for section, assignments in sections.items():
            for name, values in assignments.items():
                if name in ours.get(section, ()):
                    found = _misread(ours[section][name], values)
                elif _INDENTED_LIST.search(values[-1]):
                    found = iter([_SWALLOWS])
                elif section == "DEFAULT" and name in conf:
                    continue  # A library has registered it.
                else:
                    found = _ignored(section, name, ours)
                for what in found:
                    line = f"[{section}] {name} {what}"
                    swallows = what == _SWALLOWS and _INDENTED_LIST.search(values[-1])
                    mistakes[line] = bool(swallows or "[guests]" in line)
    return mistakes


def _as_written(conf: cfg.ConfigOpts) -> Iterator[dict[str, dict[str, list[str]]]]:
    """Yield each file's sections, with every value that each option is given."""
    drop_ins = (path for name in conf.config_dirs for path in sorted(Path(name).glob("*.conf")))
    for path in dict.fromkeys((*map(Path, conf.config_file), *drop_ins)):
        sections: dict[str, dict[str, list[str]]] = {}
        cfg.ConfigParser(str(path.expanduser()), sections).parse()
        merged = collections.defaultdict[str, dict[str, list[str]]](dict)
        for section, assignments in sections.items():
            for name, values in assignments.items():
                same = merged[section if section == "DEFAULT" else section.lower()]
                same.setdefault(name, []).extend(values)
        yield merged


def _misread(opt: cfg.Opt, values: Sequence[str]) -> Iterator[str]:
    if _COMMENT.search(values[-1]):
        yield "has a comment as part of its value; put the comment on its own line, unindented"
    if _INDENTED_OPTION.search(values[-1]):
        yield _SWALLOWS
    elif opt in options.GUESTS and isinstance(opt.type, types.List):
        # The name of a project or a flavor may have a space.
        gap = r"[\s;]" if opt.dest.endswith("instances") else r"[\n;]"
        entries = (entry.strip() for entry in values[-1].split(","))
        if not _COMMENT.search(values[-1]) and any(re.search(gap, entry) for entry in entries):
            yield "has entries with no comma between them; separate the entries with commas"
    if isinstance(opt.type, types.List | types.Dict) and set(values) - {values[-1], ""}:
        yield "is set more than once, and only the last counts; join the lists with commas"


def _ignored(section: str, name: str, ours: Mapping[str, Collection[str]]) -> Iterator[str]:
    known = (*ours, *_COPIED_SECTIONS)
    meant = section if section in known else _closest(section, known)
    homes = [home for home in ours if name in ours[home]]
    is_ours_alone = meant in ours and meant not in _SHARED_SECTIONS
    if meant in homes:
        yield f"is ignored; use [{meant}] {name}"
    elif homes and (is_ours_alone or name not in _COMMON_NAMES):
        yield f"is ignored; use {' or '.join(f'[{home}] {name}' for home in homes)}"
    elif meant and meant in ours and (option := _closest(name, ours[meant])):
        yield f"is ignored; use [{meant}] {option}"
    elif _LIST_NAME.match(name) and (option := _closest(name, ours["guests"])):
        yield f"is ignored; use [guests] {option}"
    elif meant and meant != section:
        yield f"is ignored; use [{meant}]"
    elif is_ours_alone:
        yield "is ignored, as there is no such option"


def _closest(word: str, known: Collection[str]) -> str | None:
    import difflib  # Only now, for the memory that it takes.

    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.strip().lower(), by_lower, 1, _LEAST_SIMILARITY)
    return by_lower[close[0]] if close else None
