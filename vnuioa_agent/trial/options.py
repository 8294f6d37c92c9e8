"""The options that a trial sets for a while, on top of those in the files."""

import math
from collections.abc import Mapping
from typing import Any

from oslo_config import cfg

from vnuioa_agent.conf import load, options
from vnuioa_agent.model.errors import BadInput, one_line

# Never [guests], whose lists say what must not be touched.
_SETTABLE = {
    opt.dest: (group, opt)
    for group, opts in options.own_groups()
    for opt in opts
    if opt.mutable and group in (None, "scoring", "moves") and opt.dest != "release_on_stop"
}


def check_options(typed: Mapping[str, str], base: cfg.ConfigOpts | None = None) -> None:
    """Raise BadInput unless these options are valid, with the others as `base` has them."""
    conf = load.agent_conf([])
    for name, (group, _) in _SETTABLE.items() if base is not None else ():
        conf.set_override(name, _value(base, group, name), group)
    TrialOptions(conf).set(typed)
    load.settings(conf, live=True)


def parsed(typed: Mapping[str, str]) -> dict[str, Any]:
    """Return the values that these options stand for, or raise BadInput."""
    return {name: _parsed(name, text) for name, text in typed.items()}


class TrialOptions:
    """It remembers the values that it replaces."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf
        self._replaced: dict[str, Any] = {}
        self.in_force: Mapping[str, str] = {}

    def own(self, name: str) -> Any:
        """Return an option as the host's own files have it."""
        return self._replaced.get(name, _value(self._conf, _SETTABLE[name][0], name))

    def set(self, typed: Mapping[str, str]) -> None:
        """Put these in place of the last ones, or raise BadInput and change nothing."""
        values = parsed(typed)
        for name in values.keys() - self._replaced.keys():
            self._replaced[name] = _value(self._conf, _SETTABLE[name][0], name)
        for name, value in {**self._replaced, **values}.items():
            self._conf.set_override(name, value, _SETTABLE[name][0])
        self._replaced = {name: self._replaced[name] for name in values}
        self.in_force = typed


def _value(conf: Any, group: str | None, name: str) -> Any:
    return (conf[group] if group else conf)[name]


def _parsed(name: str, text: str) -> Any:
    if name not in _SETTABLE:
        raise BadInput(f"a trial cannot set {one_line(name)!r}; it can set {', '.join(_SETTABLE)}")
    try:
        value = _SETTABLE[name][1].type(text)
    except (ValueError, TypeError) as error:
        raise BadInput(f"{name} is not valid: {one_line(error)}") from None
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        raise BadInput(f"{name} is not valid: {one_line(text)!r} is no value for it")
    return value
