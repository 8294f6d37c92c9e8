"""Run-queue delay: whether a move has hurt anyone, and whether a confined guest is starved."""

import collections
import dataclasses
import statistics
from collections.abc import Collection, Iterator

from vnuioa_agent.clock import Clock
from vnuioa_agent.model.errors import one_line
from vnuioa_agent.model.plan import Decision
from vnuioa_agent.model.snapshot import Instance, Snapshot

# The samples from before a move that those after it are compared with.
_BASELINE_SAMPLES = 6


@dataclasses.dataclass
class _Trial:
    decision: Decision
    until: float
    wait_before: dict[str, float]
    times_worse: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)


@dataclasses.dataclass
class Watch:
    """Something lasts when it shows in `samples` samples in a row. A trial lasts `trial_s`."""

    clock: Clock
    samples: int
    trial_s: float
    harmful_wait: float
    starved_wait: float

    def __post_init__(self) -> None:
        self._waits: collections.deque[dict[str, float]]
        self._waits = collections.deque(maxlen=max(self.samples, _BASELINE_SAMPLES))
        self._trials: dict[str, _Trial] = {}

    def add(self, snapshot: Snapshot) -> None:
        """Take a sample."""
        self._waits.append(
            {i.uuid: i.cpu_wait for i in snapshot.instances if i.cpu_wait is not None}
        )

    def begin_trial(self, decision: Decision, snapshot: Snapshot) -> None:
        """Note how long a guest that has just moved, and its new neighbours, had been waiting."""
        uuid = decision.instance.uuid
        joined = {n for n, added in decision.outcome.added_load.items() if added > 0}
        watched = (i.uuid for i in snapshot.instances if i.uuid == uuid or joined & {*i.run_share})
        before = {u: statistics.median(waits) for u in watched if (waits := self._of(u))}
        self.forget(uuid)
        self._trials[uuid] = _Trial(decision, self.clock.now() + self.trial_s, before)

    def trading(self) -> frozenset[str]:
        """Return the guests whose trade is on trial."""
        return frozenset(uuid for uuid, trial in self._trials.items() if trial.decision.trade)

    def forget(self, uuid: str) -> None:
        """Drop what is known of a guest whose CPUs have changed."""
        self._trials.pop(uuid, None)
        for waits in (*self._waits, *(trial.wait_before for trial in self._trials.values())):
            waits.pop(uuid, None)

    def harmful(self, snapshot: Snapshot, copying: Collection[str]) -> list[tuple[Decision, str]]:
        """Judge the last sample. End the trials of moves that have hurt, and say how each has."""
        now, latest, found = self.clock.now(), self._waits[-1], []
        present = {i.uuid: i for i in snapshot.instances} if self._trials else {}
        for uuid, trial in list(self._trials.items()):
            if uuid in copying:
                trial.until = now + self.trial_s
            as_moved = uuid in present and present[uuid].confined_to
            if now > trial.until or not as_moved:
                del self._trials[uuid]
                continue
            for watched, before in trial.wait_before.items():
                worse = latest.get(watched, 0) >= before + self.harmful_wait
                trial.times_worse[watched] = trial.times_worse[watched] + 1 if worse else 0
                if trial.times_worse[watched] >= self.samples:
                    who = "it" if watched == uuid else one_line(present[watched].name)
                    how = f"{latest[watched]:.0%} of the time, up from {before:.0%}"
                    found.append((trial.decision, f"since its move, {who} waits for a CPU {how}"))
                    del self._trials[uuid]
                    break
        return found

    def starved(self, snapshot: Snapshot) -> Iterator[Instance]:
        """Yield the confined guests that have been waiting for CPUs for long enough."""
        for instance in snapshot.instances:
            if instance.confined_to and (instance.cpu_wait or 0) >= self.starved_wait:
                waits = self._of(instance.uuid)[-self.samples :]
                if len(waits) == self.samples and min(waits) >= self.starved_wait:
                    yield instance

    def _of(self, uuid: str) -> list[float]:
        return [waits[uuid] for waits in self._waits if uuid in waits]
