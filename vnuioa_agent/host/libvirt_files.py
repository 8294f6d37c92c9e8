"""The domains as libvirt records them on disk, which only root can read or write.

These files answer while libvirtd is down, and while it holds a domain's lock to start it.
"""

import contextlib
import functools
from pathlib import Path

from vnuioa_agent.host import xml_parsing
from vnuioa_agent.host.domain import Domain, domain_of
from vnuioa_agent.model.errors import Refused, one_line

_RUNNING = "run/libvirt/qemu"
_DEFINED = "etc/libvirt/qemu"


def running_domain(root: Path, name: str) -> tuple[Domain, int]:
    """Return a started domain and its process id, which libvirt records before QEMU runs."""
    domain, pid = _read(root / _RUNNING, name)
    if pid is None or not domain.running:
        raise Refused("libvirt's record of it is damaged: it has no id, or no process id")
    return domain, pid


def domain_named(root: Path, name: str) -> Domain:
    """Return a domain as it runs or, if it does not, as it will start."""
    with contextlib.suppress(FileNotFoundError):
        return running_domain(root, name)[0]
    return _read(root / _DEFINED, name)[0]


def running_names(root: Path) -> list[str]:
    """Return the names of the started domains."""
    with contextlib.suppress(FileNotFoundError):
        return sorted(path.stem for path in (root / _RUNNING).iterdir() if path.suffix == ".xml")
    return []


def _read(directory: Path, name: str) -> tuple[Domain, int | None]:
    if "/" in name:
        raise Refused(f"{one_line(name)} is not the name of a domain")
    with xml_parsing.refusing_damage():
        domain, pid = _parse((directory / f"{name}.xml").read_bytes())
        if domain.name != name or not domain.uuid:
            raise ValueError("it has another name, or no UUID")
    return domain, pid


@functools.lru_cache(maxsize=8)
def _parse(xml: bytes) -> tuple[Domain, int | None]:
    root = xml_parsing.parse(xml)
    pid = root.get("pid")
    return domain_of(next(root.iter("domain"), root)), None if pid is None else int(pid)
