"""The `[vnuioa]` section of nova.conf."""

from oslo_config import cfg, types

from vnuioa_agent.model.settings import Settings

GROUP = "vnuioa"
_DEFAULTS = Settings()

OPTS: list[cfg.Opt] = [
    cfg.FloatOpt(
        "weight_multiplier",
        default=2.0,
        help="How much locality counts against Nova's other weighers. An aggregate's "
        "vnuioa_weight_multiplier property overrides this for its hosts.",
    ),
    cfg.FloatOpt(
        "report_max_age",
        default=180,
        min=1,
        help="Seconds after which a host's report is ignored. It also bounds how far an agent's "
        "clock may be from the scheduler's.",
    ),
    cfg.FloatOpt(
        "refresh_interval",
        default=10,
        min=0,
        help="Seconds between a busy scheduler worker's reads of the reports. An idle worker, or "
        "one whose reads are slow, reads less often. With 0, each request reads them and waits.",
    ),
    cfg.FloatOpt(
        "max_wait",
        default=2,
        min=0,
        help="Seconds for which requests wait for a worker's first read, before going on without.",
    ),
    cfg.FloatOpt(
        "read_timeout",
        default=30,
        min=0.1,
        help="Seconds of silence from placement after which a read of the reports has failed.",
    ),
    cfg.ListOpt(
        "required_for",
        item_type=types.String(choices=["boot", "resize", "move"]),
        default=["boot", "resize"],
        help="The operations that vnuioa:locality=required may fail. 'move' is an evacuation, a "
        "live or cold migration, or an unshelve. A rebuild is never failed.",
    ),
    cfg.FloatOpt(
        "demand_per_vcpu",
        default=0.5,
        min=0,
        max=1,
        help="The share of a CPU that each vCPU of a guest is taken to use until it is measured.",
    ),
    *(
        cfg.FloatOpt(
            name,
            default=getattr(_DEFAULTS, name),
            min=0.01 if name == "fill_limit" else 0,
            max=1,
            help=f"Keep this equal to the agents' [scoring] {name}.",
        )
        for name in ("alpha", "beta", "fill_limit", "keep_free")
    ),
]

# Nova makes filters and weighers with no arguments, so they can only use its global options.
CONF = cfg.CONF
CONF.register_opts(OPTS, GROUP)


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """Return the options, for the sample file."""
    return [(GROUP, OPTS)]


def settings() -> Settings:
    """Return the model's settings."""
    group = CONF.vnuioa
    return Settings(
        alpha=group.alpha, beta=group.beta, fill_limit=group.fill_limit, keep_free=group.keep_free
    )
