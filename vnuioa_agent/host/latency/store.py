"""The probe's result on disk, which holds for as long as the hardware is the same."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vnuioa_agent.host.latency.doubts import implausible
from vnuioa_agent.model.topology import Latency, Topology

FORMAT = 1


def save(
    path: Path, topology: Topology, latency: Latency, cores: Mapping[str, float] | None = None
) -> None:
    """Replace the file in one step, so that a reader never sees half of it."""
    document = {"format": FORMAT, "hardware": hardware_of(topology), "latency_ns": latency}
    document |= {"core_latency_ns": cores} if cores else {}
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(document, indent=1) + "\n")
    partial.replace(path)


def load(path: Path, topology: Topology) -> Latency | None:
    """Return the saved matrix if it is fit to use."""
    latency = read(path, topology)
    return None if latency is None or implausible(latency) else latency


def read(path: Path, topology: Topology) -> Latency | None:
    """Return the saved matrix, or None if it is absent, damaged or from other hardware."""
    try:
        document = json.loads(path.read_bytes())
        if (document["format"], document["hardware"]) != (FORMAT, hardware_of(topology)):
            return None
        latency = {
            int(i): {int(j): float(ns) for j, ns in row.items()}
            for i, row in document["latency_ns"].items()
        }
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
    return latency if any(latency.values()) else None


def read_cores(path: Path, topology: Topology) -> dict[str, float]:
    """Return the saved latencies between cores, which only `vnuioa probe` measures."""
    try:
        saved = json.loads(path.read_bytes())["core_latency_ns"] if read(path, topology) else {}
        return {name: float(ns) for name, ns in saved.items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}


def hardware_of(topology: Topology) -> dict[str, Any]:
    """Return what new hardware changes, and an offline CPU or a new kernel does not."""
    return {
        str(n): {
            "memory_gib": round(node.memory_mib / 4096) * 4,
            "distance": [*node.distance.values()],
        }
        for n, node in topology.nodes.items()
    }
