"""The `[vnuioa]` section of nova.conf."""

from oslo_config import cfg, types

GROUP = "vnuioa"

OPTS: list[cfg.Opt] = [
    cfg.FloatOpt(
        "weight_multiplier",
        default=2.0,
        help="The weigher's multiplier. The aggregate property vnuioa_weight_multiplier overrides "
        "it.",
    ),
    cfg.FloatOpt(
        "report_max_age",
        default=180,
        min=1,
        help="A report is ignored if its time is more than this many seconds from the scheduler's "
        "clock.",
    ),
    cfg.FloatOpt(
        "refresh_interval",
        default=10,
        min=0,
        help="Seconds between a worker's background reads of the reports. Idle workers read less "
        "often, as do those whose reads are slow. With 0, each request reads them.",
    ),
    cfg.FloatOpt(
        "max_wait",
        default=2,
        min=0,
        help="Seconds for which requests wait for a worker's first read.",
    ),
    cfg.FloatOpt(
        "read_timeout",
        default=30,
        min=0.1,
        help="The timeout for reading reports, in seconds.",
    ),
    cfg.ListOpt(
        "required_for",
        item_type=types.String(choices=["boot", "resize", "move"]),
        default=["boot", "resize"],
        help="The operations that vnuioa:locality=required applies to: boot, resize and move. "
        "'move' covers evacuations, migrations and unshelves. Rebuilds are never rejected.",
    ),
    cfg.FloatOpt(
        "demand_per_vcpu",
        default=0.5,
        min=0,
        max=1,
        help="The CPU use assumed for each vCPU of a new guest.",
    ),
]

# Nova makes filters and weighers with no arguments, so they can only use its global options.
CONF = cfg.CONF
CONF.register_opts(OPTS, GROUP)


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """Return the options, for the sample file."""
    return [(GROUP, OPTS)]
