"""The physnet mappings in the configuration of Neutron's agents on this host."""

import logging
from pathlib import Path

from oslo_config import cfg

from vnuioa_agent.conf.load import parse
from vnuioa_agent.model.errors import BadInput

LOG = logging.getLogger(__name__)

_MAPPINGS = {
    "linux_bridge": "physical_interface_mappings",
    "sriov_nic": "physical_device_mappings",
    "ovs": "bridge_mappings",
}


def read_physnet_links(root: Path) -> list[tuple[str, str]]:
    """Return each physnet with a bridge or link that it is mapped to. OVN's are in OVSDB."""
    conf = cfg.ConfigOpts()
    for group, name in _MAPPINGS.items():
        conf.register_opt(cfg.ListOpt(name, default=[]), group)
    files = sorted(root.glob("etc/neutron/plugins/ml2/*.ini"))
    try:
        args = [f"--config-file={path}" for path in files]
        parse(conf, args, default_config_files=[], default_config_dirs=[], use_env=False)
    except BadInput as error:
        # These files are not ours, and only give names to what tracing finds anyway.
        LOG.warning("NICs will have no physnet names from Neutron's configuration: %s", error)
        return []
    mappings = (entry.partition(":") for g, name in _MAPPINGS.items() for entry in conf[g][name])
    return [(physnet.strip(), link.strip()) for physnet, _, link in mappings if link]
