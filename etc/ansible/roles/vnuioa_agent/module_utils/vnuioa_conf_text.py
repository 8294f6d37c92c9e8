"""The text of vnuioa.conf, made from nova-compute's configuration and the operator's options."""

import configparser
import re
from pathlib import Path

_USUAL = ("nova.conf", "nova-compute.conf", "nova.conf.d", "nova-compute.conf.d")
_COPIED_SECTIONS = re.compile(r"placement|oslo_concurrency|oslo_messaging_\w+")
_COPIED_DEFAULTS = ("host", "transport_url")
# With these, the agent would fill queues that are meant for Nova's listeners, or that nobody reads.
_NOT_COPIED = {"oslo_messaging_notifications": ("driver", "topics")}
_REFERENCE = re.compile(r"[$\\]\$|\$(\w+)|\$\{(?:DEFAULT\.)?(\w+)\}")
_HEADING = "# Written by the Ansible role vnuioa_agent, which will undo any change made here."


class BadConfiguration(Exception):
    """Its text never has a value in it."""


def conf_text(nova_directory, nova_config_files, mode, options):
    """Return vnuioa.conf."""
    nova = _read(_files(Path(nova_directory), list(map(Path, nova_config_files))))
    sections = _copied(nova)
    if "mode" in (options.get("DEFAULT") or {}):
        raise BadConfiguration("set the mode with vnuioa_agent_mode, not in vnuioa_agent_options")
    sections["DEFAULT"]["mode"] = mode
    if nova_config_files:
        sections["nova"] = {"config_files": _value(nova_config_files)}
    for section, values in options.items():
        if not isinstance(values, dict):
            raise BadConfiguration("vnuioa_agent_options must map each section to its options")
        sections.setdefault(section, {}).update((k, _value(v)) for k, v in values.items())
    lines = [_HEADING]
    for section, assignments in sections.items():
        lines += ["", f"[{section}]"]
        lines += (f"{k} = {v}".rstrip().replace("\n", "\n    ") for k, v in assignments.items())
    return "\n".join(lines) + "\n"


def _files(directory, named):
    """Return the files in the order in which oslo.config reads them."""
    if missing := [path for path in named if not path.exists()]:
        raise BadConfiguration(f"there is no {missing[0]}")
    usual = [directory / name for name in _USUAL if (directory / name).exists()]
    # A named file replaces the usual files, and a named directory the usual directories.
    kinds = {path.is_dir() for path in named}
    paths = [path for path in usual if path.is_dir() not in kinds] + named
    if not paths:
        raise BadConfiguration(f"there is no nova.conf in {directory}; is this a compute host?")
    return [f for p in paths for f in (sorted(p.glob("[!.]*.conf")) if p.is_dir() else [p])]


def _read(files):
    """Return each value as it is written, with its quotes and its further lines."""
    sections = {"DEFAULT": {}}
    for file in files:
        parser = configparser.RawConfigParser(strict=False, default_section=None)
        parser.optionxform = str
        try:
            parser.read_string(file.read_text(encoding="utf-8"))
        except configparser.ParsingError as error:  # Its text has the line.
            number = getattr(error, "lineno", None) or error.errors[0][0]
            raise BadConfiguration(f"line {number} of {file} is not valid") from None
        for name in parser.sections():
            sections.setdefault(_normalized(name), {}).update(parser[name])
    return sections


def _normalized(section):
    return section if section == "DEFAULT" else section.lower()


def _copied(nova):
    defaults = {"state_path": "/var/lib/nova", **nova["DEFAULT"]}
    credentials = _normalized(_unquoted(nova.get("placement", {}).get("auth_section", "")))
    wanted = {"DEFAULT": {name: defaults[name] for name in _COPIED_DEFAULTS if name in defaults}}
    for name, section in nova.items():
        if _COPIED_SECTIONS.fullmatch(name) or name == credentials:
            wanted[name] = {k: v for k, v in section.items() if k not in _NOT_COPIED.get(name, ())}
    return {
        name: {k: _expanded(v, defaults, section) for k, v in section.items()}
        for name, section in wanted.items()
    }


def _expanded(value, defaults, copied):
    """Fill in references to options that are not copied, such as $state_path."""

    def replacement(reference):
        name = reference[1] or reference[2]
        if name in copied or name not in defaults:
            return reference[0]
        others = {other: values for other, values in defaults.items() if other != name}
        return _expanded(_unquoted(defaults[name]), others, {})

    return _REFERENCE.sub(replacement, value)


def _unquoted(value):
    return value.strip("\"'")


def _value(value):
    if isinstance(value, dict):
        value = [f"{key}:{item}" for key, item in value.items()]
    if isinstance(value, list):
        value = ",".join(map(str, value))
    return "" if value is None else str(value).strip()
