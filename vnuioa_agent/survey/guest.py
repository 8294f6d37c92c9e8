"""The survey that runs an operator's benchmark against one guest, released and placed in turn."""

import contextlib
import re
import subprocess
import time
from collections.abc import Iterator, Sequence

from vnuioa_agent.enforce.limits import HostLimits
from vnuioa_agent.enforce.page_copy import Copy
from vnuioa_agent.host.domain import Domain
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.usage import read_memory
from vnuioa_agent.model.errors import Error, Refused, one_line
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.privsep.guests import GuestControl
from vnuioa_agent.survey.rounds import Experiment

RELEASED, PLACED = "released", "placed"
_ONE_CACHE = "one cache"
_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?(?:[eE][-+]?\d+)?")
_KEEP_FREE = 0.05
_SETTLE_S = 1


class Mover:
    """Puts one guest's threads and memory on some nodes, with the agent's own checks."""

    def __init__(
        self, machine: Machine, control: GuestControl, limits: HostLimits, domain: Domain
    ) -> None:
        self._machine, self._control, self._limits, self._domain = machine, control, limits, domain

    def put(self, nodes: Nodes, confined: bool, caches: Sequence[int] = ()) -> None:
        """Move the guest. If it is then released, its threads start from there, as its pages do."""
        machine, control, domain = self._machine, self._control, self._domain
        control.confine(domain.name, self._limits.cpus_for(domain, nodes, caches))
        copy = Copy(machine.root, machine.protected, control, domain, nodes)
        while copy.step(self._spare_mib) is not None:
            pass
        if copy.stray_mib() > domain.memory_mib / 2:
            raise Refused("most of its memory would not move")
        time.sleep(_SETTLE_S)
        if not confined:
            control.release(domain.name)

    def release(self) -> None:
        """Give the guest back its CPUs."""
        self._control.release(self._domain.name)

    def _spare_mib(self, node: int) -> float:
        memory = read_memory(self._machine.root, node)
        kept_mib = self._limits.promised_mib.get(node, 0) + _KEEP_FREE * memory.total_mib
        return memory.free_mib - kept_mib


@contextlib.contextmanager
def experiment(
    mover: Mover,
    home: Nodes,
    best: Nodes,
    command: Sequence[str],
    seconds: float,
    caches: Sequence[int] = (),
) -> Iterator[Experiment]:
    """Yield the experiment. However it ends, the guest is released.

    Given `caches`, the guest is placed on only those of the best nodes.
    """

    def measure(case: str, place: str) -> float:
        if place == RELEASED:
            mover.put(home, confined=False)
        else:
            mover.put(best, confined=True, caches=caches)
        return last_number(command)

    places = RELEASED, _ONE_CACHE if caches else PLACED
    try:
        yield Experiment(("benchmark",), places, measure, seconds + _SETTLE_S)
    finally:
        mover.release()


def last_number(command: Sequence[str]) -> float:
    """Run a benchmark, and return the last number on its standard output."""
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        said = one_line((done.stderr or done.stdout)[-200:])
        raise Error(f"{command[0]} ended with status {done.returncode}: {said}")
    if not (numbers := _NUMBER.findall(done.stdout)):
        raise Error(f"{command[0]} printed no number; it must end its output with its result")
    return float(numbers[-1].replace(",", ""))
