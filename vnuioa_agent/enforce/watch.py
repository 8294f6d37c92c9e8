"""The look that leases get every second. It waits for nothing else in the agent."""

import collections
import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence

from vnuioa_agent.decide import budget, outcomes
from vnuioa_agent.decide.account import IDLE_CPUS
from vnuioa_agent.decide.harm import ALLOWANCE, ALLOWANCE_S, Crowd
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
# Full CPUs are short once their leases lose this share of what they want.
_SHORT = 0.02


@dataclasses.dataclass
class _Watched:
    """A guest's last second: the CPUs that it wanted, and those and the share that it lost.

    `cost_s` is the CPU time that it has lost since it was last read, beyond its usual waits.
    """

    meter: WaitMeter
    wanted: float = 0.0
    lost: float = 0.0
    loss: float = 0.0
    earlier_loss: float = 0.0
    cost_s: float = 0.0


class _Leased:
    """The leases in some records: all, those that may end by themselves, and by their CPUs."""

    def __init__(self, records: Mapping[str, Record]) -> None:
        self.records = records
        self.all = [(record, record.lease) for record in records.values() if record.lease]
        self.ending = [(r, at) for r, at in self.all if at.until or r.state is State.RELEASING]
        together = collections.defaultdict(list)
        for record, lease in self.all:
            if record.state not in (State.STARTING, State.RELEASING):
                together[lease.nodes, lease.caches].append((record, lease))
        self.together = together.values()


class LeaseWatch:
    """The guard on leased guests. `waited_s` has each one's wait under its leases so far."""

    def __init__(self, host: HostState, leases: Leases, machine: Machine) -> None:
        self._host, self._leases, self._machine = host, leases, machine
        self._watched: dict[str, _Watched] = {}
        self._crowding, self._sorted = Crowding(host, machine), _Leased({})
        self.waited_s: dict[str, float] = {}
        leases.on_taken = self._begin

    def check(self) -> None:
        """Widen the leases that cost too much or have run out, and all if we are blind."""
        leased = self._leased()
        self._crowding.read(bool(leased.all))
        blind, now = self._host.is_blind(), self._host.now()
        meters = self._host.seen.sample.burst_meters if self._host.seen else {}
        self._host.bursts = {uuid: meter.measure(now) for uuid, meter in meters.items()}
        for record, lease in leased.all if blind else leased.ending:
            if record.state is State.RELEASING:
                self._leases.replace(record, record.released(record.reason))
            elif blind:
                self._drop(record, "the agent cannot see the host", Trigger.UPKEEP)
            elif record.state is not State.STARTING and lease.until and now >= lease.until:
                self._drop(record, "its lease has run out")
        for holders in self._leased().together:
            self._judge(holders, self._crowding.around(holders[0][1]))

    def _leased(self) -> _Leased:
        """Return the leases as they are now, and forget the guests that have none."""
        if (records := self._host.records.all) is not self._sorted.records:
            self._sorted = _Leased(records)
            for uuid in list(self._watched):
                if not self._host.records.get(uuid, "").lease:
                    self._watched.pop(uuid, None)
        return self._sorted

    def _judge(self, holders: Sequence[tuple[Record, Lease]], crowd: Crowd) -> None:
        """Widen the leases on one set of CPUs, the cheapest first, until the rest lose nothing.

        The dearest gives way only to a bound guest, or for its own sake.
        """
        starved, now = self._host.options.starved_wait, self._host.now()
        suspect = crowd.may_cost(starved * ALLOWANCE)
        due_at = now - (_SHORTEST_S if suspect else self._host.options.interval_s)
        read = [(r, at, w) for r, at in holders if (w := self._read(r, crowd, suspect, due_at))]
        if not read:
            return
        wanted, lost = sum(w.wanted for *_, w in read), sum(w.lost for *_, w in read)
        bound_lost = self._bound_guests_lost(holders[0][1], crowd, wanted, lost)
        for record, _, watched in read:
            cost_s = watched.cost_s + bound_lost * INTERVAL_S * watched.wanted / (wanted or 1)
            cost_s *= crowd.curable(wanted, lost)
            self._host.charge(record.uuid, cost_s, watched.wanted, crowd.saturated)
        short_cpus = lost + bound_lost
        if (crowd.full or crowd.slowed) and short_cpus > _SHORT * wanted:
            account = self._host.account()
            read.sort(key=lambda each: budget.rank(account, *each[:2]))
        else:
            short_cpus = 0
        for record, lease, watched in read:
            if min(watched.loss, watched.earlier_loss) >= starved:
                reason = f"it was losing {watched.loss:.0%} of its CPU time"
            elif lease.is_for_pinning:
                continue
            elif short_cpus > 0 and (record is not read[-1][0] or bound_lost > 0):
                reason = "its CPUs were full, and others there came first"
            elif self._host.repaid_at.get(record.uuid, 0) > now + ALLOWANCE_S:
                reason = "its waits have used up its allowance"
            else:
                continue
            short_cpus -= watched.wanted
            self._widen(record, lease, reason, watched.loss >= starved)

    def _bound_guests_lost(self, lease: Lease, crowd: Crowd, wanted: float, lost: float) -> float:
        """Return the CPUs that leases cost the guests that Nova has bound beside them."""
        seen = self._host.seen
        beside = seen and crowd.full and seen.bound_nodes & set(lease.nodes)
        return min(wanted, max(0, (crowd.waiting or 0) - lost)) if beside else 0

    def _read(self, record: Record, crowd: Crowd, suspect: bool, due_at: float) -> _Watched | None:
        """Return a guest's last second, unless it has been read since `due_at`."""
        uuid = record.uuid
        try:
            watched = self._watched.get(uuid) or self._open(record)
            watched.earlier_loss, watched.loss = watched.loss, 0
            if (then := watched.meter.measured_at) > due_at:
                return None
            times = watched.meter.measure(now := self._host.now())
        except GONE:
            self._drop(record, "it is gone")
            return None
        except Exception as error:  # A fault stays with its guest.
            LOG.debug("Watching %s raised", uuid, exc_info=True)
            self._drop(record, f"it cannot be watched: {one_line(error)}", Trigger.UPKEEP)
            return None
        elapsed_s = now - then
        other_s = 0 if record.lease and record.lease.is_for_pinning else times.worst_other_s
        worst_s = max(times.worst_vcpu_s, other_s)
        self.waited_s[uuid] = self.waited_s.get(uuid, 0) + worst_s
        # The seconds in which it was not read were calm, so the waiting was in the last one.
        second = min(elapsed_s, INTERVAL_S) if suspect and crowd.waiting is not None else elapsed_s
        running, waiting = times.ran_s / elapsed_s, times.waited_s / second
        most = crowd.waiting if crowd.waiting and times.ran_s else math.inf
        watched.wanted = running + min(waiting, most)
        watched.lost = min(waiting, most) + crowd.slowed * running
        worst = min(1, worst_s / second, most)
        # On CPUs with room, a few slow wake-ups are much of an idle second, but starve nobody.
        least = IDLE_CPUS if crowd.full or crowd.slowed else 1
        watched.loss = max(worst, watched.lost / max(watched.wanted, least))
        free_wait = self._host.seen.tracker.free_waits.get(uuid, 0) if self._host.seen else 0
        usual_s = free_wait * max(1, running) * elapsed_s
        watched.cost_s = times.waited_s + crowd.slowed * running * second - usual_s
        if seconds := self._host.bursts.get(uuid):
            seconds[-1] += min(waiting, most)
        return watched

    def _begin(self, record: Record) -> None:
        """Take the first reading, so that the first second under a lease counts too."""
        self._watched.pop(record.uuid, None)
        try:
            self._open(record)
        except Exception:  # The next check tries again, and acts on it.
            LOG.debug("Watching %s raised", record.uuid, exc_info=True)

    def _open(self, record: Record) -> _Watched:
        domain = self._host.seen and self._host.seen.sample.domains.get(record.uuid)
        capped = domain.cpu_capped if domain else True
        meter = WaitMeter(self._machine.root, record.name, record.uuid, capped, self._host.now())
        watched = self._watched[record.uuid] = _Watched(meter)
        return watched

    def _widen(self, record: Record, lease: Lease, reason: str, starved: bool) -> None:
        """Take one step: from caches to their node, or from nodes to the whole host."""
        now = self._host.now()
        if not (lease.caches and self._leases.leave_caches(record, reason)):
            trigger = Trigger.STARVED if starved else Trigger.LEASE
            self._leases.release(
                record, reason, trigger, lambda r: outcomes.after_giving_way(r, now)
            )

    def _drop(self, record: Record, reason: str, trigger: Trigger | None = None) -> None:
        """If its record has changed meanwhile, as in a reboot, the next check looks again."""
        self._leases.replace(record, record.without_move(reason), trigger)
