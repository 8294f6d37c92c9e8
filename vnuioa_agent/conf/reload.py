"""Reading the daemon's configuration files again."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from oslo_config import cfg
from oslo_log import log

from vnuioa_agent.conf import load, options
from vnuioa_agent.conf.mistakes import find_mistakes, guest_list_slip

_FAILED = "the last reload failed, and may have been meant to change the mode or [guests]"


class Change(NamedTuple):
    """An option's new value. One that is not mutable has none here, as it may be a secret."""

    group: str | None
    name: str
    mutable: bool
    value: Any = None

    def __str__(self) -> str:
        return f"[{self.group or 'DEFAULT'}] {self.name}"


def daemon_conf() -> cfg.ConfigOpts:
    """Return the daemon's options, with no file read yet."""
    conf = cfg.ConfigOpts()
    options.register_opts(conf)
    log.register_options(conf)
    return conf


class Files:
    """The files that the daemon was started with. Only root, and so its helper, may read them."""

    def __init__(self, conf: cfg.ConfigOpts, args: Sequence[str]) -> None:
        self._args = args
        self._in_force = _values(conf)
        self._last_read, self._taken = conf, True

    def changes(self) -> list[Change]:
        """Return what differs from the options in force, or raise BadInput and change nothing."""
        conf = self._last_read = daemon_conf()
        self._taken = False
        load.parse(conf, self._args, project="vnuioa")
        load.settings(conf, live=True)
        self._taken = True
        changed = {key: new for key, new in _values(conf).items() if new != self._in_force[key]}
        self._in_force.update((key, new) for key, new in changed.items() if key.mutable)
        return [key._replace(value=new) if key.mutable else key for key, new in changed.items()]

    def mistakes(self) -> dict[str, bool]:
        """Return the lines that do not do what was meant, as of the last call of `changes`."""
        return find_mistakes(self._last_read)

    def doubt(self) -> str | None:
        """Return why the guests that may be touched are in doubt, as of that call too.

        A reload that failed may have been meant to stop the agent, or to keep a guest out.
        """
        conf, same = self._last_read, False
        with contextlib.suppress(cfg.Error):
            in_force = {(key.group, key.name): value for key, value in self._in_force.items()}
            same = bool(conf.config_file or conf.config_dir) and conf.mode == in_force[None, "mode"]
            same = same and all(conf.guests[n] == in_force["guests", n] for n in conf.guests)
        return guest_list_slip(find_mistakes(conf)) if same or self._taken else _FAILED


def _values(conf: cfg.ConfigOpts) -> dict[Change, Any]:
    values = {
        Change(group, opt.dest, opt.mutable): (conf[group] if group else conf)[opt.dest]
        for group, opts in options.own_groups()
        for opt in opts
    }
    return {**values, Change(None, "debug", mutable=True): conf.debug}
