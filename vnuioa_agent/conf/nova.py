"""The few facts that the agent takes from nova-compute's own configuration."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from oslo_config import cfg

from vnuioa_agent.conf.device_spec import parse_device_specs
from vnuioa_agent.conf.load import parse
from vnuioa_agent.conf.nova_layout import Layout, find_layout
from vnuioa_agent.host.cpus import NovaCpus
from vnuioa_agent.host.physnets import DeviceSpec
from vnuioa_agent.host.protected import NovaFacts
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.model.idlist import parse_ids

# device_spec's two older names are options of their own here, as their warning is Nova's to log.
_GENERAL = [
    cfg.StrOpt("host"),
    cfg.StrOpt("state_path", default="/var/lib/nova"),
    cfg.IntOpt("reserved_host_cpus", default=0, min=0),
    cfg.StrOpt("vcpu_pin_set"),
    cfg.FloatOpt("cpu_allocation_ratio"),
    cfg.FloatOpt("ram_allocation_ratio"),
    cfg.FloatOpt("initial_cpu_allocation_ratio", default=4.0),
    cfg.FloatOpt("initial_ram_allocation_ratio", default=1.0),
    cfg.MultiStrOpt("pci_passthrough_whitelist", default=[]),
]
_COMPUTE = [
    cfg.StrOpt("cpu_shared_set"),
    cfg.StrOpt("cpu_dedicated_set"),
    cfg.BoolOpt("packing_host_numa_cells_allocation_strategy", default=False),
]
_PCI = [cfg.MultiStrOpt(name, default=[]) for name in ("device_spec", "passthrough_whitelist")]


class _Parsed(NamedTuple):
    """`id_files` are the places where Nova looks for its `compute_id`."""

    facts: NovaFacts
    id_files: list[Path]
    device_specs: tuple[DeviceSpec, ...]
    bad_device_specs: tuple[str, ...]


class NovaFiles:
    """The named files and directories or, given None, the usual ones under `root`."""

    def __init__(self, root: Path, names: Sequence[str] | None) -> None:
        self._root = root
        self._names = names
        self._parsed: tuple[object, _Parsed] | None = None

    def read(self) -> NovaFacts:
        """Return what they say now. They are parsed again only after a change."""
        parsed = self._current()
        found = ((path, path.read_bytes()) for path in parsed.id_files if path.exists())
        return dataclasses.replace(parsed.facts, compute_id=next(found, None))

    def device_specs(self) -> tuple[tuple[DeviceSpec, ...], tuple[str, ...]]:
        """Return the entries of `[pci] device_spec`, and what is wrong with any left out."""
        parsed = self._current()
        return parsed.device_specs, parsed.bad_device_specs

    def _current(self) -> _Parsed:
        layout = find_layout(self._root, self._names)
        stamps = layout, list(map(_stamp, layout.files))
        if self._parsed is None or self._parsed[0] != stamps:
            self._parsed = stamps, _parse(self._root, layout)
        return self._parsed[1]


def _stamp(file: Path) -> tuple[int, int, int] | None:
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size


def _parse(root: Path, layout: Layout) -> _Parsed:
    conf = cfg.ConfigOpts()
    conf.register_opts(_GENERAL)
    conf.register_opts(_COMPUTE, "compute")
    conf.register_opts(_PCI, "pci")
    # Other values may refer to these two, which Nova works out for itself.
    conf.register_opts([cfg.StrOpt(name, default="") for name in ("pybasedir", "my_ip")])
    try:
        args = [f"--config-file={path}" for path in layout.files]
        parse(conf, args, default_config_files=[], default_config_dirs=[], use_env=False)
        # Where the deprecated vcpu_pin_set is given, it is what floating guests get.
        shared = conf.vcpu_pin_set or conf.compute.cpu_shared_set
        cpus = NovaCpus(
            shared=parse_ids(shared) if shared else None,
            dedicated=parse_ids(conf.compute.cpu_dedicated_set or ""),
            reserved=conf.reserved_host_cpus,
        )
        packs = conf.compute.packing_host_numa_cells_allocation_strategy
    except BadInput as error:
        raise BadInput(f"in Nova's configuration ([nova] config_files): {error}") from None
    directories = [*(path.parent for path in layout.main), root / conf.state_path.lstrip("/")]
    specs = *conf.pci_passthrough_whitelist, *conf.pci.passthrough_whitelist, *conf.pci.device_spec
    ratios = (
        conf.cpu_allocation_ratio or conf.initial_cpu_allocation_ratio,
        conf.ram_allocation_ratio or conf.initial_ram_allocation_ratio,
    )
    return _Parsed(
        NovaFacts(cpus, conf.host, packs_cells=packs if layout.files else None, ratios=ratios),
        [path / "compute_id" for path in directories],
        *parse_device_specs(specs),
    )
