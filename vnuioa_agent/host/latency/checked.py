"""A probe whose result is saved only if it can be believed. Otherwise the cause is saved."""

import contextlib
import statistics
from collections.abc import Callable
from pathlib import Path

from vnuioa_agent.host.files import read_optional
from vnuioa_agent.host.latency import doubts, probe, store
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.model.errors import Error, one_line
from vnuioa_agent.model.topology import Latency, Topology


def probe_and_save(
    machine: Machine,
    topology: Topology,
    cpus: frozenset[int],
    give_up: Callable[[], bool] = lambda: False,
) -> Latency:
    """Save and return the mean of two passes, or raise Error and keep any earlier result."""
    cause_file = _cause_file(machine)
    try:
        latency = _mean_of_two(lambda: probe.probe(machine.root, topology, cpus, give_up))
    except Error as error:
        if not give_up():
            with contextlib.suppress(OSError):
                cause_file.parent.mkdir(parents=True, exist_ok=True)
                cause_file.unlink(missing_ok=True)  # It may be root's, from `vnuioa probe`.
                cause_file.write_text(f"{error}\n")
        raise
    store.save(machine.probe_file, topology, latency)
    cause_file.unlink(missing_ok=True)
    return latency


def why_unmeasured(machine: Machine, topology: Topology) -> str | None:
    """Return what went wrong with the last probe or with the saved matrix, if anything did."""
    if cause := read_optional(_cause_file(machine)):
        return one_line(cause)
    saved = store.read(machine.probe_file, topology)
    doubt = saved and doubts.implausible(saved)
    return f"the saved matrix is implausible: {doubt}" if doubt else None


def _mean_of_two(measure: Callable[[], Latency]) -> Latency:
    def plausible() -> Latency:
        latency = measure()
        if doubt := doubts.implausible(latency):
            raise Error(f"the probe's result was implausible: {doubt}")
        return latency

    first, second = plausible(), plausible()
    if doubt := doubts.noisy(first, second):
        raise Error(f"the probe's result was noisy: {doubt}")
    return {
        i: {j: round(statistics.fmean((ns, second[i][j])), 1) for j, ns in row.items()}
        for i, row in first.items()
    }


def _cause_file(machine: Machine) -> Path:
    return machine.probe_file.with_suffix(".failed")
