"""The look that each leased guest gets every second. It waits for nothing else in the agent."""

import dataclasses
import logging

from vnuioa_agent.decide import outcomes, starvation
from vnuioa_agent.decide.account import IDLE_CPUS
from vnuioa_agent.enforce.crowding import Crowding
from vnuioa_agent.enforce.host_state import HostState
from vnuioa_agent.enforce.leases import Leases
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.process import GONE
from vnuioa_agent.model.errors import one_line
from vnuioa_agent.model.move import Trigger
from vnuioa_agent.model.record import Lease, Record, State
from vnuioa_agent.sampler.waits import WaitMeter

LOG = logging.getLogger(__name__)

INTERVAL_S = 1
# A wait over less time than this may be a single time slice.
_SHORTEST_S = 0.25


@dataclasses.dataclass
class _Watched:
    meter: WaitMeter
    measured_at: float
    wait: float = 0.0
    sibling_loss: float = 0.0


class LeaseWatch:
    """The guard on leased guests. `waited_s` has each one's wait under its leases so far."""

    def __init__(self, host: HostState, leases: Leases, machine: Machine) -> None:
        self._host, self._leases, self._machine = host, leases, machine
        self._watched: dict[str, _Watched] = {}
        self._crowding = Crowding(host, machine.root)
        self.waited_s: dict[str, float] = {}
        leases.on_taken = self._begin

    def check(self) -> None:
        """Drop each lease that starves its guest or has run out, and all if we are blind."""
        leased = {uuid: record for uuid, record in self._host.records.all.items() if record.lease}
        for uuid in list(self._watched):
            if not self._host.records.get(uuid, "").lease:
                self._watched.pop(uuid, None)
        blind, waits = self._host.is_blind(), {}
        for uuid, record in leased.items():
            try:
                if blind and record.state is not State.RELEASING:
                    self._drop(record, "the agent cannot see the host", Trigger.UPKEEP)
                elif last_two := self._look_at(record):
                    waits[uuid] = last_two
            except GONE:
                self._drop(record, "it is gone")
            except Exception as error:  # A fault stays with its guest.
                LOG.debug("Watching %s raised", uuid, exc_info=True)
                self._drop(record, f"it cannot be watched: {one_line(error)}", Trigger.UPKEEP)
        some_wait = any(max(last_two) >= starvation.LEAST_WAIT for last_two in waits.values())
        self._crowding.read(bool(leased), some_wait)
        for uuid, last_two in waits.items():
            lease, watched = leased[uuid].lease, self._watched.get(uuid)
            if lease and watched and (reason := self._harm(lease, watched, last_two)):
                self._release(leased[uuid], reason)

    def _harm(self, lease: Lease, watched: _Watched, waits: tuple[float, float]) -> str | None:
        """Return how a lease has hurt its guest in each of the last two seconds, if it has."""
        own, parts = self._crowding.around(lease)
        starved_wait = self._host.options.starved_wait
        if starvation.is_starved(min(waits), own, parts, starved_wait):
            return f"it waits for a CPU {waits[1]:.0%} of the time, while others are freer"
        # While QEMU pins a guest's RAM its vCPUs idle, so this never cuts that short.
        runs = (watched.meter.busy_cpus or 0) >= IDLE_CPUS
        earlier, worth = watched.sibling_loss, self._machine.sibling_worth
        loss = watched.sibling_loss = starvation.sibling_loss(own, parts, worth) if runs else 0
        if min(earlier, loss) >= starvation.bearable_loss(lease, starved_wait):
            return f"it runs {loss:.0%} slower on shared cores, while others are freer"
        return None

    def _begin(self, record: Record) -> None:
        """Take the first reading, so that the first second under a lease counts too."""
        self._watched.pop(record.uuid, None)
        try:
            self._watched[record.uuid] = self._open(record)
        except Exception:  # The next check tries again, and acts on it.
            LOG.debug("Watching %s raised", record.uuid, exc_info=True)

    def _open(self, record: Record) -> _Watched:
        now = self._host.now()
        domain = self._host.seen and self._host.seen.sample.domains.get(record.uuid)
        capped = domain.cpu_capped if domain else True
        return _Watched(WaitMeter(self._machine.root, record.name, record.uuid, capped, now), now)

    def _look_at(self, record: Record) -> tuple[float, float] | None:
        """Return its wait in the last two seconds, if it is still to be judged."""
        lease, now = record.lease, self._host.now()
        assert lease is not None
        if record.state is State.STARTING:
            return None
        if record.state is State.RELEASING:
            self._leases.replace(record, record.released(record.reason))
            if record.uuid not in self._leases.stuck:
                return None
        elif lease.until is not None and now >= lease.until:
            earned = record.state is State.LEASED
            self._drop(record, "its lease has run out", Trigger.LEASE if earned else None)
            return None
        if not (watched := self._watched.get(record.uuid)):
            self._watched[record.uuid] = self._open(record)
            return None
        if (elapsed_s := now - watched.measured_at) < _SHORTEST_S:
            return None
        vcpu_wait, other_wait = watched.meter.measure(now)
        # While QEMU pins a guest's RAM no vCPU runs, and a release would scatter that RAM for good.
        pinning = record.state is State.BOOTING and lease.until is None
        earlier, watched.wait = watched.wait, vcpu_wait if pinning else max(vcpu_wait, other_wait)
        watched.measured_at = now
        self.waited_s[record.uuid] = self.waited_s.get(record.uuid, 0) + watched.wait * elapsed_s
        return None if record.state is State.RELEASING else (earlier, watched.wait)

    def _release(self, record: Record, reason: str) -> None:
        now = self._host.now()

        def starved(current: Record) -> Record:
            return outcomes.after_starving(current, reason, now)

        self._leases.release(record, reason, Trigger.STARVED, starved)

    def _drop(self, record: Record, reason: str, trigger: Trigger | None = None) -> None:
        """If its record has changed meanwhile, as in a reboot, the next check looks again."""
        self._leases.replace(record, record.without_move(reason), trigger)
