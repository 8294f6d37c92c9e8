"""The files of Neutron's agents on this host."""

import contextlib
from pathlib import Path

from oslo_config import cfg

from vnuioa_agent.conf.load import parse
from vnuioa_agent.model.errors import BadInput

MAPPINGS = {
    "linux_bridge": "physical_interface_mappings",
    "sriov_nic": "physical_device_mappings",
    "ovs": "bridge_mappings",
}


def read_ml2(root: Path) -> cfg.ConfigOpts:
    """Return the options that we use, or raise BadInput."""
    conf = cfg.ConfigOpts()
    for group, name in MAPPINGS.items():
        conf.register_opt(cfg.ListOpt(name, default=[]), group)
    conf.register_opt(cfg.IPOpt("local_ip"), "ovs")
    conf.register_opt(cfg.ListOpt("tunnel_types"), "agent")
    args = [f"--config-file={path}" for path in sorted(root.glob("etc/neutron/plugins/ml2/*.ini"))]
    parse(conf, args, default_config_files=[], default_config_dirs=[], use_env=False)
    return conf


def read_tunnel_ip(root: Path) -> str:
    """Return the Open vSwitch agent's address, if it makes tunnels."""
    with contextlib.suppress(BadInput):  # Reading the mappings warns of it.
        conf = read_ml2(root)
        if conf.agent.tunnel_types:
            return conf.ovs.local_ip or ""
    return ""
