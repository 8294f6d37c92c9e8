"""Reading configuration files, with every fault found at once and told in one line."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from oslo_config import cfg, iniparser

from vnuioa_agent.conf import options
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.model.settings import Settings

# As part of another option's value, such a line would be shown wherever that value is.
_SWALLOWED_SECRET = re.compile(r"(\n|\\n)\w*(password|secret|token|_url|connection)\w* *[=:]")


def parse(conf: cfg.ConfigOpts, args: Sequence[str], **kwargs: Any) -> None:
    """Call a ConfigOpts, and check now the values that it would check only when they are read."""
    try:
        conf(list(args), **kwargs)
        check(conf, "DEFAULT")
    except UnicodeDecodeError as error:
        wanted = error.encoding.upper()
        raise BadInput(f"a configuration file is not {wanted} text: {error.reason}") from None
    except cfg.ConfigFileParseError as error:
        raise BadInput(_without_the_line(error)) from None
    except cfg.ConfigFilesPermissionDeniedError as error:
        raise BadInput(f"{error}; run this as root") from None
    except cfg.Error as error:
        raise BadInput(str(error)) from None


def _without_the_line(error: cfg.ConfigFileParseError) -> str:
    """The library quotes the line that it cannot parse, which may hold a password."""
    cause = error.__context__
    if not isinstance(cause, iniparser.ParseError):
        return f"{error.config_file} cannot be parsed"
    mark = "; save it without a byte order mark" if "\ufeff" in (cause.line or "") else ""
    return f"cannot parse {error.config_file}:{cause.lineno}: {cause.msg}{mark}"


def agent_conf(files: Iterable[str] | None) -> cfg.ConfigOpts:
    """Return the agent's options from these files or, given None, from the usual places."""
    conf = cfg.ConfigOpts()
    options.register_opts(conf)
    # The unit names its file too, which makes that file override vnuioa.conf.d.
    names = cfg.find_config_files("vnuioa", "vnuioa") if files is None else files
    args = [f"--config-file={name}" for name in names]
    drop_ins: list[str] | None = None if files is None else []
    parse(conf, args, project="vnuioa", default_config_files=[], default_config_dirs=drop_ins)
    return conf


def settings(conf: cfg.ConfigOpts, live: bool) -> Settings:
    """Return the policy's settings. Only a live agent weighs the cost of a copy."""
    scoring = conf.scoring
    for lower, upper in (("fill_limit", "overload"), ("quiet_threshold", "io_threshold")):
        if scoring[lower] > scoring[upper]:
            raise BadInput(
                f"[scoring] {lower} ({scoring[lower]:g}) must not be above "
                f"{upper} ({scoring[upper]:g})"
            )
    if not scoring.fill_limit:
        raise BadInput("[scoring] fill_limit must be above 0")
    return Settings(
        alpha=scoring.alpha,
        beta=scoring.beta,
        io_threshold_per_s=scoring.io_threshold,
        quiet_threshold_per_s=scoring.quiet_threshold,
        overload=scoring.overload,
        fill_limit=scoring.fill_limit,
        keep_free=scoring.keep_free,
        min_gain=scoring.min_gain,
        move_pages_beside_realtime=conf.moves.pages_beside_realtime,
        payback_s=conf.moves.payback if live else None,
        trade=conf.moves.trade,
    )


def check(group: Any, section: str) -> None:
    """Read each option in a group, and raise BadInput for the first that is not valid."""
    for name in list(group):
        try:
            value = group[name]
        except (cfg.ConfigFileValueError, cfg.ConfigSourceValueError) as error:
            cause = str(error).partition("is not valid: ")[2] or str(error)
            # An indented line continues the value above it, and may hold a password.
            if "\n" in cause or "\\n" in cause:
                cause = "the indented line below it is part of its value; remove the indent"
            raise BadInput(f"[{section}] {name} is not valid: {cause}") from None
        except cfg.NoSuchOptError:
            # Its own text would show what follows the $, which may be part of a password.
            raise BadInput(f"[{section}] {name} has a $ that names no option; write $$") from None
        if _SWALLOWED_SECRET.search(str(value)):
            raise BadInput(
                f"[{section}] {name} has the indented line below it as part of its value; "
                "remove the indent"
            )
        if isinstance(value, cfg.ConfigOpts.GroupAttr):
            check(value, name)
        elif isinstance(value, float) and not math.isfinite(value):
            raise BadInput(f"[{section}] {name} is not valid: {value} is not a finite number")
