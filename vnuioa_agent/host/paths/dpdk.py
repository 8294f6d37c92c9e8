"""The CPUs that DPDK polls on. They always look busy, and no guest should be sent to them."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path

from vnuioa_agent.host.files import read, read_optional
from vnuioa_agent.model.idlist import ids_in_mask

_POLLING_THREAD = re.compile(r"pmd-c(\d+)/")


def polled_cpus(root: Path, other_config: Mapping[str, str]) -> frozenset[int]:
    """Return the CPUs of Open vSwitch's polling threads, and any that its mask keeps for them."""
    cpus: set[int] = set()
    if other_config.get("dpdk-init") in ("true", "try"):
        with contextlib.suppress(ValueError):  # Open vSwitch ignores a bad mask too.
            cpus |= ids_in_mask(other_config.get("pmd-cpu-mask", "0"))
    # With no mask it picks CPUs itself, and only its threads' names tell which.
    if pid := read_optional(root / "run/openvswitch/ovs-vswitchd.pid"):
        for comm in root.glob(f"proc/{pid}/task/*/comm"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if match := _POLLING_THREAD.match(read(comm)):
                    cpus.add(int(match[1]))
    return frozenset(cpus)
