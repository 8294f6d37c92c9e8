"""The few facts that the agent takes from nova-compute's own configuration."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from oslo_config import cfg

from vnuioa_agent.conf.load import parse
from vnuioa_agent.host.cpus import NovaCpus
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.model.idlist import parse_ids

_USUAL_FILES = ("etc/nova/nova.conf", "etc/nova/nova-compute.conf")
_GENERAL = [
    cfg.StrOpt("host"),
    cfg.StrOpt("state_path", default="/var/lib/nova"),
    cfg.IntOpt("reserved_host_cpus", default=0, min=0),
    cfg.StrOpt("vcpu_pin_set"),
]
_COMPUTE = [cfg.StrOpt("cpu_shared_set"), cfg.StrOpt("cpu_dedicated_set")]


@dataclasses.dataclass(frozen=True)
class NovaFacts:
    """`id_files` are the places where Nova looks for its `compute_id`."""

    cpus: NovaCpus
    host: str | None
    id_files: tuple[Path, ...]


def read_nova_facts(root: Path, names: Sequence[str] | None) -> NovaFacts:
    """Read the named files or, given None, those of the usual ones under `root` that exist."""
    files = [Path(name) for name in names or ()]
    if names is None:
        files = [root / name for name in _USUAL_FILES if (root / name).exists()]
    conf = cfg.ConfigOpts()
    conf.register_opts(_GENERAL)
    conf.register_opts(_COMPUTE, "compute")
    # Other values may refer to these two, which Nova works out for itself.
    conf.register_opts([cfg.StrOpt(name, default="") for name in ("pybasedir", "my_ip")])
    try:
        args = [f"--config-file={path}" for path in files]
        parse(conf, args, default_config_files=[], default_config_dirs=[], use_env=False)
        # Where the deprecated vcpu_pin_set is given, it is what floating guests get.
        shared = conf.vcpu_pin_set or conf.compute.cpu_shared_set
        cpus = NovaCpus(
            shared=parse_ids(shared) if shared else None,
            dedicated=parse_ids(conf.compute.cpu_dedicated_set or ""),
            reserved=conf.reserved_host_cpus,
        )
    except BadInput as error:
        raise BadInput(f"in Nova's configuration ([nova] config_files): {error}") from None
    directories = [*(path.parent for path in files), root / conf.state_path.lstrip("/")]
    return NovaFacts(cpus, conf.host, tuple(path / "compute_id" for path in directories))
