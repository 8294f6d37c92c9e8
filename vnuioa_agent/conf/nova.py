"""The few facts that the agent takes from nova-compute's own configuration."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from oslo_config import cfg

from vnuioa_agent.conf.load import parse
from vnuioa_agent.host.cpus import NovaCpus
from vnuioa_agent.host.protected import NovaFacts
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


class NovaFiles:
    """The named files or, given None, those of the usual ones under `root` that exist."""

    def __init__(self, root: Path, names: Sequence[str] | None) -> None:
        self._root = root
        self._names = names
        self._parsed: tuple[object, NovaFacts, list[Path]] | None = None

    def read(self) -> NovaFacts:
        """Return what they say now. They are parsed again only after a change."""
        files = [Path(name) for name in self._names or ()]
        if self._names is None:
            files = [self._root / name for name in _USUAL_FILES if (self._root / name).exists()]
        stamps = [(f, f.exists() and (f.stat().st_ctime_ns, f.stat().st_size)) for f in files]
        if self._parsed is None or self._parsed[0] != stamps:
            self._parsed = stamps, *_parse(self._root, files)
        _, facts, id_files = self._parsed
        found = ((path, path.read_bytes()) for path in id_files if path.exists())
        return dataclasses.replace(facts, compute_id=next(found, None))


def _parse(root: Path, files: Sequence[Path]) -> tuple[NovaFacts, list[Path]]:
    """Also return the places where Nova looks for its `compute_id`."""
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
    return NovaFacts(cpus, conf.host), [path / "compute_id" for path in directories]
