"""The host that the options describe."""

import resource
from pathlib import Path
from typing import Any

from oslo_config import cfg

from vnuioa_agent.conf.neutron import read_physnet_links
from vnuioa_agent.conf.nova import NovaFacts, read_nova_facts
from vnuioa_agent.host.machine import Machine


def add_config_argument(parser: Any) -> Any:
    """Let a command that reads this host be told of the agent's configuration."""
    parser.add_argument(
        "--config-file",
        action="append",
        metavar="FILE",
        help="the agent's configuration (default: /etc/vnuioa/vnuioa.conf, if it exists)",
    )
    return parser


def allow_many_open_files() -> None:
    """The sampler keeps a file open for each vCPU, and three more for each guest."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def nova_facts(conf: cfg.ConfigOpts) -> NovaFacts:
    """Read nova-compute's configuration."""
    return read_nova_facts(Path(conf.hardware.root), conf.nova.config_files)


def build_machine(conf: cfg.ConfigOpts) -> Machine:
    """Describe the host, without reading it yet."""
    hardware = conf.hardware
    return Machine(
        root=Path(hardware.root),
        latency_file=Path(hardware.latency_file) if hardware.latency_file else None,
        guest_nics=tuple(dict.fromkeys(filter(None, hardware.nics))),
        nic_nodes=hardware.nic_nodes,
        nic_physnets=hardware.nic_physnets,
        physnet_links=tuple(read_physnet_links(Path(hardware.root))),
        use_probe=hardware.probe,
        nova_cpus=nova_facts(conf).cpus,
    )
