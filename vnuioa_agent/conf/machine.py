"""The host that the options describe."""

import logging
import resource
from pathlib import Path
from typing import Any

from oslo_config import cfg

from vnuioa_agent.conf.ml2 import read_tunnel_ip
from vnuioa_agent.conf.neutron import read_physnet_links
from vnuioa_agent.conf.nova import NovaFiles
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.physnets import PhysnetLinks
from vnuioa_agent.host.protected import Protected
from vnuioa_agent.host.scope import Scope, Selection

LOG = logging.getLogger(__name__)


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
    """The sampler keeps two files open for each vCPU, and three more for each guest."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def build_machine(conf: cfg.ConfigOpts) -> Machine:
    """Describe the host. Of its files, only Nova's and Neutron's are read yet."""
    hardware, root = conf.hardware, Path(conf.hardware.root)
    nova = NovaFiles(root, conf.nova.config_files)
    nova.read()
    specs, problems = nova.device_specs()
    for problem in problems:
        LOG.warning("%s", problem)
    return Machine(
        root=root,
        latency_file=Path(hardware.latency_file) if hardware.latency_file else None,
        guest_nics=tuple(dict.fromkeys(filter(None, hardware.nics))),
        nic_nodes=hardware.nic_nodes,
        nic_physnets=hardware.nic_physnets,
        physnet_links=PhysnetLinks(root, tuple(read_physnet_links(root)), specs),
        device_specs=specs,
        tunnel_ip=read_tunnel_ip(root),
        use_probe=hardware.probe,
        sibling_worth=hardware.sibling_worth,
        scope=scope_of(conf),
        reader=Protected(root, nova.read),
    )


def scope_of(conf: cfg.ConfigOpts) -> Scope:
    """Return the operator's lists of guests."""
    guests = conf.guests
    return Scope(
        Selection.of(guests.include_instances, guests.include_projects, guests.include_flavors),
        Selection.of(guests.exclude_instances, guests.exclude_projects, guests.exclude_flavors),
        guests.manage_without_extra_specs,
    )
