"""Every option of vnuioa.conf, with its help."""

import socket

from keystoneauth1 import loading
from oslo_config import cfg, types

from vnuioa_agent.model import hyperthreads
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.policies import POLICIES

_DEFAULTS = Settings()


def _fraction(name: str, default: float, help: str) -> cfg.Opt:
    return cfg.FloatOpt(name, default=default, min=0, max=1, help=help)


GENERAL = [
    cfg.StrOpt(
        "mode",
        default="observe",
        choices=[
            ("observe", "Measure and report, and change nothing about any guest."),
            ("enforce", "Also move and lease guests."),
        ],
        help="Whether the agent acts on its plans.",
    ),
    cfg.StrOpt(
        "policy",
        default="affinity",
        choices=list(POLICIES),
        help="The policy that makes plans.",
    ),
    cfg.FloatOpt("sample_interval", default=10, min=0.1, help="Seconds between samples."),
    cfg.StrOpt(
        "user",
        default="vnuioa",
        help="The account that the agent runs as.",
    ),
    cfg.StrOpt(
        "host",
        default=socket.gethostname(),
        sample_default="<this host's name>",
        help="This host's name in notifications, and for 'vnuioa --host'.",
    ),
]

HARDWARE = [
    cfg.ListOpt(
        "nics",
        default=[],
        help="Physical NICs to assume for all virtual ports, such as ens1f0,ens1f1. Set this only "
        "if tracing fails.",
    ),
    cfg.Opt(
        "nic_nodes",
        type=types.Dict(types.Integer(min=0)),
        default={},
        help="Overrides the node of a NIC, such as ens1f0:1.",
    ),
    cfg.DictOpt(
        "nic_physnets",
        default={},
        help="Overrides the physnet of a NIC, such as ens1f0:physnet1.",
    ),
    cfg.StrOpt(
        "latency_file",
        help="A file with the output of Intel's 'mlc --latency_matrix', to use instead of the "
        "probe.",
    ),
    cfg.BoolOpt(
        "probe",
        default=True,
        help="Measure the latency between nodes when the hardware is new.",
    ),
    cfg.FloatOpt(
        "sibling_worth",
        default=hyperthreads.DEFAULT_WORTH,
        min=hyperthreads.LEAST_WORTH,
        max=1,
        help="What a core's second thread adds to it, as a share of the first. 1 counts every "
        "hyper-thread as a whole CPU.",
    ),
    cfg.StrOpt(
        "root",
        default="/",
        help="The directory that holds the host's /sys, /proc and /run.",
    ),
]

LIBVIRT: list[cfg.Opt] = [
    cfg.StrOpt(
        "connection_uri",
        default="qemu:///system",
        help="libvirt's URI. The agent connects read-only.",
    ),
]

NOVA = [
    cfg.ListOpt(
        "config_files",
        sample_default="<the files and drop-in directories that nova-compute reads by default>",
        help="The paths that nova-compute is given with --config-file and --config-dir, in the "
        "same order. The agent reads cpu_shared_set, cpu_dedicated_set, device_spec, "
        "reserved_host_cpus, state_path and host.",
    ),
    cfg.StrOpt(
        "compute_uuid",
        regex=r"^([0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12})?$",
        help="The compute node's UUID. By default it comes from Nova's compute_id file, or else "
        "from the provider named after this host.",
    ),
]

SCORING = [
    _fraction("alpha", _DEFAULTS.alpha, "The weight of NIC locality for an I/O guest."),
    _fraction("beta", _DEFAULTS.beta, "The weight of memory locality for a quiet guest."),
    cfg.FloatOpt(
        "io_threshold",
        default=_DEFAULTS.io_threshold_per_s,
        min=0,
        help="Packets and disk requests per second at which a guest becomes an I/O guest.",
    ),
    cfg.FloatOpt(
        "quiet_threshold",
        default=_DEFAULTS.quiet_threshold_per_s,
        min=0,
        help="The rate below which an I/O guest becomes quiet again.",
    ),
    _fraction("overload", _DEFAULTS.overload, "The load above which a node is relieved."),
    _fraction(
        "fill_limit",
        _DEFAULTS.fill_limit,
        "The highest load that a move may cause, except in a trade. Keep it below 'overload', "
        "so that guests are not moved straight off again.",
    ),
    _fraction(
        "keep_free", _DEFAULTS.keep_free, "The share of a node's memory that moves leave free."
    ),
    _fraction("min_gain", _DEFAULTS.min_gain, "The smallest gain in score that justifies a move."),
]

GUESTS: list[cfg.Opt] = [
    cfg.ListOpt(f"{verb}_{what}", default=[], help=f"{effect} {named}.")
    for verb, effect in (
        ("include", "If any include list is set, only listed guests are managed. Give"),
        ("exclude", "These guests are never managed, even if included. Give"),
    )
    for what, named in (
        ("instances", "UUIDs or domain names"),
        ("projects", "project ids or names"),
        ("flavors", "flavor ids or names"),
    )
]
GUESTS.append(
    cfg.BoolOpt(
        "manage_without_extra_specs",
        default=False,
        help="Also manage guests that Nova 31 or earlier started. The agent cannot see their extra "
        "specs, so first name each flavor that has vnuioa:locality=off in exclude_flavors.",
    )
)

MOVES = [
    cfg.FloatOpt(
        "smoothing",
        default=60,
        min=0,
        max=3600,
        help="Seconds over which load and I/O are averaged, and for which a guest is measured "
        "before it can move. Load is forgotten over ten times as long.",
    ),
    cfg.FloatOpt(
        "cooldown", default=300, min=0, help="The fewest seconds between two moves of a guest."
    ),
    cfg.FloatOpt("copy_rate", default=256, min=1, help="The most MiB copied per second."),
    cfg.FloatOpt(
        "call_rate",
        default=100,
        min=1,
        help="The most move_pages calls per second. Each 8 MiB takes two.",
    ),
    cfg.FloatOpt(
        "trial", default=120, min=0, help="Seconds after a move in which it can be rolled back."
    ),
    cfg.FloatOpt(
        "harmful_wait",
        default=0.05,
        min=0.001,
        max=1,
        help="A move is rolled back if the share of time that its guest or a new neighbour waits "
        "for a CPU rises by this much.",
    ),
    cfg.FloatOpt(
        "starved_wait",
        default=0.1,
        min=0.001,
        max=1,
        help="A leased guest is starved if a thread waits for a CPU for this share of the time, "
        "or loses as much by sharing a core. Over five minutes, leases may cost it a twentieth of "
        "that.",
    ),
    _fraction(
        "demand_per_vcpu",
        0.5,
        "The CPU use assumed for each vCPU of a starting guest.",
    ),
    cfg.BoolOpt(
        "release_on_stop",
        default=True,
        help="Release all guests when the agent stops. Set this to false only for a quick restart, "
        "because nothing releases a starved guest meanwhile.",
    ),
    cfg.FloatOpt(
        "payback",
        default=600,
        min=0,
        help="Seconds within which a move's gain must repay its copy.",
    ),
    cfg.BoolOpt(
        "trade",
        default=_DEFAULTS.trade,
        help="Allow trades on a host whose mean load is over fill_limit.",
    ),
    cfg.BoolOpt(
        "pages_beside_realtime",
        default=_DEFAULTS.move_pages_beside_realtime,
        help="Copy memory even if the host has a realtime guest. Each move_pages call interrupts "
        "every CPU.",
    ),
    cfg.BoolOpt(
        "cache_leases",
        default=False,
        help="Keep each busy guest's threads within one last-level cache, unless its flavor has "
        "vnuioa:cache=any. That also caps its cache size and memory bandwidth.",
    ),
]

REPORTING: list[cfg.Opt] = [
    cfg.FloatOpt(
        "heartbeat",
        default=60,
        min=0,
        help="The most seconds between reports. Keep this well below the scheduler's "
        "report_max_age.",
    ),
    cfg.FloatOpt(
        "locality_interval",
        default=300,
        min=0,
        help="Seconds between locality notifications. 0 disables them.",
    ),
]

_TIMELINE: list[cfg.Opt] = [
    cfg.IntOpt(
        "max_size",
        default=200,
        min=0,
        help="The most MiB of disk for the guests' history, which is enough for 35 days of 200 "
        "guests. Past that, the oldest goes first. 0 keeps none.",
    ),
]

INTERRUPTS: list[cfg.Opt] = [
    cfg.BoolOpt(
        "steer",
        default=False,
        mutable=True,
        help="While enforcing, send each NIC's interrupts to its node, and those of a device that "
        "is passed through to its guest's. The unit needs the drop-in etc/steer-interrupts.conf.",
    ),
]

_TRIAL: list[cfg.Opt] = [
    cfg.BoolOpt(
        "allowed",
        default=False,
        mutable=True,
        help="Let 'vnuioa trial' set this host's mode, policy, scoring and pace of moves for a "
        "while. Anyone who can write to the message bus can then make it enforce.",
    ),
]

RPC: list[cfg.Opt] = [
    cfg.BoolOpt(
        "enabled",
        default=True,
        help="Answer 'vnuioa --host' on the message bus, if [DEFAULT] transport_url is set.",
    ),
]

METRICS: list[cfg.Opt] = [
    cfg.BoolOpt("enabled", default=False, help="Serve Prometheus metrics over HTTP."),
    cfg.HostAddressOpt(
        "bind_host",
        default="127.0.0.1",
        help="The address to listen on. Metrics include guests' names, and need no password.",
    ),
    cfg.PortOpt("bind_port", default=9797, min=1, help="The port to listen on."),
]

# SIGHUP reloads these. daemon/wiring.py hands each to the parts that use it.
_MUTABLE = ("mode", "policy", "cooldown", "copy_rate", "call_rate", "payback")
_MUTABLE_TOO = (
    "release_on_stop",
    "trade",
    "pages_beside_realtime",
    "cache_leases",
    "locality_interval",
)
for _opt in (*GENERAL, *SCORING, *GUESTS, *MOVES, *REPORTING):
    _opt.mutable = _opt in (*SCORING, *GUESTS) or _opt.name in (*_MUTABLE, *_MUTABLE_TOO)


def list_opts() -> list[tuple[str | None, list[cfg.Opt]]]:
    """Return the options by group, for the sample file."""
    credentials = loading.get_auth_plugin_conf_options("password")
    return [*own_groups(), ("placement", sorted(credentials, key=lambda opt: opt.name))]


def register_opts(conf: cfg.ConfigOpts) -> None:
    """Register every option. Those of an auth plugin are added when it is loaded."""
    for group, opts in own_groups():
        conf.register_opts(opts, group)


def own_groups() -> list[tuple[str | None, list[cfg.Opt]]]:
    """Return the options that are registered before any file is read, by group."""
    placement = [
        *loading.get_auth_common_conf_options(),
        *loading.get_session_conf_options(),
        *loading.get_adapter_conf_options(include_deprecated=False),
    ]
    cfg.set_defaults(
        placement, service_type="placement", valid_interfaces=["internal", "public"], timeout=5
    )
    return [
        (None, GENERAL),
        ("hardware", HARDWARE),
        ("libvirt", LIBVIRT),
        ("nova", NOVA),
        ("scoring", SCORING),
        ("guests", GUESTS),
        ("moves", MOVES),
        ("interrupts", INTERRUPTS),
        ("reporting", REPORTING),
        ("timeline", _TIMELINE),
        ("trial", _TRIAL),
        ("rpc", RPC),
        ("metrics", METRICS),
        ("placement", placement),
    ]
