"""The text of vnuioa.conf, made from nova-compute's configuration and the operator's options."""

import re
from pathlib import Path

_USUAL = ("nova.conf", "nova-compute.conf", "nova.conf.d", "nova-compute.conf.d")
_COPIED_SECTIONS = re.compile(r"placement|oslo_concurrency|oslo_messaging_\w+")
_COPIED_DEFAULTS = ("host", "transport_url")
_ASSIGNMENT = re.compile(r"([^=:]+)[=:](.*)")
_REFERENCE = re.compile(r"[$\\]\$|\$(\w+)|\$\{(?:DEFAULT\.)?(\w+)\}")
_HEADING = "# Written by the Ansible role vnuioa_agent, which will undo any change made here."


class BadConfiguration(Exception):
    """Its text never has a value in it."""


def conf_text(nova_directory, nova_config_files, mode, options):
    """Return vnuioa.conf. Each option is a list of values, as it may be set more than once."""
    nova = _read(_files(Path(nova_directory), list(map(Path, nova_config_files))))
    sections = _copied(nova)
    if "mode" in (options.get("DEFAULT") or {}):
        raise BadConfiguration("set the mode with vnuioa_agent_mode, not in vnuioa_agent_options")
    sections["DEFAULT"]["mode"] = [mode]
    if nova_config_files:
        sections["nova"] = {"config_files": [_value(nova_config_files)]}
    for section, values in options.items():
        if not isinstance(values, dict):
            raise BadConfiguration("vnuioa_agent_options must map each section to its options")
        sections.setdefault(section, {}).update((k, [_value(v)]) for k, v in values.items())
    lines = [_HEADING]
    for section, assignments in sections.items():
        lines += ["", f"[{section}]"]
        lines += (f"{k} = {v}".rstrip() for k, values in assignments.items() for v in values)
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
        section = values = None
        for number, line in enumerate(file.read_text(encoding="utf-8").split("\n"), 1):
            line = line.rstrip()
            if not line or line[0] in "#;":
                values = None
            elif line[0] in " \t" and values:
                values[-1] += f"\n{line}"
            elif line[0] == "[" and line[-1] == "]":
                section, values = sections.setdefault(_normalized(line[1:-1]), {}), None
            elif section is not None and (assignment := _ASSIGNMENT.match(line)):
                values = section.setdefault(assignment[1].strip(), [])
                values.append(assignment[2].strip())
            else:
                raise BadConfiguration(f"line {number} of {file} is not valid")
    return sections


def _normalized(section):
    return section if section == "DEFAULT" else section.lower()


def _copied(nova):
    defaults = {"state_path": ["/var/lib/nova"], **nova["DEFAULT"]}
    credentials = _normalized(_last(nova.get("placement", {}).get("auth_section", [""])))
    wanted = {"DEFAULT": {name: defaults[name] for name in _COPIED_DEFAULTS if name in defaults}}
    for name, section in nova.items():
        if _COPIED_SECTIONS.fullmatch(name) or name == credentials:
            wanted[name] = section
    return {
        name: {k: [_expanded(v, defaults, section) for v in vs] for k, vs in section.items()}
        for name, section in wanted.items()
    }


def _expanded(value, defaults, copied):
    """Fill in references to options that are not copied, such as $state_path."""

    def replacement(reference):
        name = reference[1] or reference[2]
        if name in copied or name not in defaults:
            return reference[0]
        others = {other: values for other, values in defaults.items() if other != name}
        return _expanded(_last(defaults[name]), others, {})

    return _REFERENCE.sub(replacement, value)


def _last(values):
    return values[-1].strip("\"'")


def _value(value):
    if isinstance(value, dict):
        value = [f"{key}:{item}" for key, item in value.items()]
    if isinstance(value, list):
        value = ",".join(map(str, value))
    return "" if value is None else str(value).strip().replace("\n", "\n    ")
