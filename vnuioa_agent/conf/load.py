"""Reading configuration files, with every fault found at once and told in one line."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from oslo_config import cfg

from vnuioa_agent.conf import options
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.model.settings import Settings


def parse(conf: cfg.ConfigOpts, args: Sequence[str], **kwargs: Any) -> None:
    """Call a ConfigOpts, and check now the values that it would check only when they are read."""
    try:
        conf(list(args), **kwargs)
        check(conf, "DEFAULT")
    except UnicodeDecodeError as error:
        wanted = error.encoding.upper()
        raise BadInput(f"a configuration file is not {wanted} text: {error}") from None
    except cfg.ConfigFileParseError as error:
        mark = "; save it without a byte order mark" if "\\ufeff" in str(error) else ""
        raise BadInput(f"{error}{mark}") from None
    except cfg.ConfigFilesPermissionDeniedError as error:
        raise BadInput(f"{error}; run this as root") from None
    except cfg.Error as error:
        raise BadInput(str(error)) from None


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
            cause = str(error).partition("is not valid: ")[2] or error
            raise BadInput(f"[{section}] {name} is not valid: {cause}") from None
        except cfg.NoSuchOptError:
            # Its own text would show what follows the $, which may be part of a password.
            raise BadInput(f"[{section}] {name} has a $ that names no option; write $$") from None
        if isinstance(value, cfg.ConfigOpts.GroupAttr):
            check(value, name)
        elif isinstance(value, float) and not math.isfinite(value):
            raise BadInput(f"[{section}] {name} is not valid: {value} is not a finite number")
