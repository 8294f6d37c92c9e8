"""The host that the options describe."""

from pathlib import Path

from oslo_config import cfg

from vnuioa_agent.conf.nova import NovaFacts, read_nova_facts
from vnuioa_agent.host.machine import Machine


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
        nova_cpus=nova_facts(conf).cpus,
    )
