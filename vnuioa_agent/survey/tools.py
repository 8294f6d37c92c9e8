"""The surveys that run iperf3 and fio on each node."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import IO, Any

from vnuioa_agent.model.errors import BadInput, Error, one_line
from vnuioa_agent.model.topology import Topology
from vnuioa_agent.survey.rounds import Experiment, Unsupported

BLOCK_SIZES = tuple(512 << shift for shift in range(12))
PATTERNS = ("read", "write", "randread", "randwrite")
_GRACE_S = 120
# An iperf3 server stops listening for a moment after each run.
_RELISTEN_S = 0.2


def place_name(cpus: int, memory: int) -> str:
    """Return how tables name a place."""
    return f"node {cpus}" if cpus == memory else f"CPUs {cpus}, memory {memory}"


def network(topology: Topology, server: str, port: int, streams: int, seconds: int) -> Experiment:
    """Return the paper's experiment: CPUs on each node, with memory on each node."""
    places = _places(topology, "iperf3", apart=True)
    client = ["iperf3", "--json", f"--client={server}", f"--port={port}", f"--time={seconds}"]
    client += [f"--parallel={streams}", "--connect-timeout=10000"]

    def measure(case: str, place: str) -> float:
        time.sleep(_RELISTEN_S)
        report, cause = _run(
            [*places[place], *client, *["--reverse"] * (case == "receive")], seconds
        )
        if not report or "error" in report:
            cause = report.get("error", cause)
            raise Error(f"{one_line(cause, 200)}; run 'iperf3 --server' on {server}")
        return float(report["end"]["sum_received"]["bits_per_second"]) / 1e9

    return Experiment(("send", "receive"), list(places), measure, seconds + 0.4)


def disk(
    topology: Topology, scratch: IO[bytes], size_mib: int, sizes: Sequence[int], seconds: float
) -> Experiment:
    """Return fio's cases on each node. `scratch` has no name, so nothing else can be written."""
    places = _places(topology, "fio", apart=False)
    cases = {
        f"{pattern} {mode} {size_name(size)}": [f"--rw={pattern}", f"--{mode}=1", f"--bs={size}"]
        for pattern in PATTERNS
        for mode in ("buffered", "direct")
        for size in sizes
    }
    job = ["fio", "--output-format=json", "--name=survey", "--ioengine=psync", "--time_based"]
    job += [f"--filename=/proc/self/fd/{scratch.fileno()}", "--allow_file_create=0"]
    job += [f"--size={size_mib << 20}", f"--runtime={seconds * 1000:.0f}ms", "--end_fsync=1"]

    def measure(case: str, place: str) -> float:
        if not scratch.tell():
            for _ in range(size_mib):
                scratch.write(os.urandom(1 << 20))
            scratch.flush()
            os.fsync(scratch.fileno())
        report, cause = _run([*places[place], *job, *cases[case]], seconds, scratch.fileno())
        if not report or report["jobs"][0]["error"]:
            if " direct " in case:
                raise Unsupported("this file system takes no direct I/O of that size")
            raise Error(f"fio failed: {one_line(cause, 200)}")
        return float(report["jobs"][0]["read" if "read" in case else "write"]["bw_bytes"]) / 2**20

    return Experiment(list(cases), list(places), measure, seconds + 0.4)


def size_name(size: int) -> str:
    """Return a block size as fio writes it."""
    return f"{size >> 20}M" if size >> 20 else f"{size >> 10}k" if size >> 10 else str(size)


def _places(topology: Topology, tool: str, apart: bool) -> dict[str, list[str]]:
    """Return the start of a command line for each place."""
    nodes = topology.nodes
    needed = [tool, *["numactl"] * (len(nodes) > 1)]
    if missing := [name for name in needed if not shutil.which(name)]:
        raise BadInput(f"install {' and '.join(missing)} first")
    if len(nodes) == 1:
        return {place_name(*nodes, *nodes): []}
    with_memory = [n for n in nodes if nodes[n].memory_mib]
    return {
        place_name(cpus, memory): [
            "numactl",
            "--all",
            f"--cpunodebind={cpus}",
            f"--membind={memory}",
        ]
        for cpus in nodes
        if nodes[cpus].cpus
        for memory in (
            with_memory if apart else [min(with_memory, key=topology.latency[cpus].__getitem__)]
        )
    }


def _run(command: Sequence[str], seconds: float, *kept: int) -> tuple[Mapping[str, Any], str]:
    """Return a tool's JSON, which is empty if it gave none, and what else it said."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            pass_fds=kept,
            timeout=seconds + _GRACE_S,
        )
        return json.loads(done.stdout), done.stderr
    except subprocess.TimeoutExpired as error:
        raise Error(f"a run of {seconds:g} s had not ended after {error.timeout:g} s") from None
    except ValueError:
        return {}, done.stderr or done.stdout
