"""libvirt, read-only, for finding guests. Their counters come from the kernel."""

import contextlib
import dataclasses
import functools
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

from vnuioa_agent.host.calls import LimitedCalls
from vnuioa_agent.host.domain import Domain, parse_domain
from vnuioa_agent.model.errors import Busy, Error, Refused, Unavailable, one_line
from vnuioa_agent.outage import Outage

LOG = logging.getLogger(__name__)

_T = TypeVar("_T")

# The events after which a domain's XML is read again.
_EVENTS = ("LIFECYCLE", "DEVICE_ADDED", "DEVICE_REMOVED", "TUNABLE", "METADATA_CHANGE")
# A few changes have no event, such as a volume swap, so old XML is read again too.
_MAX_XML_AGE_S = 600
_AGED_PER_LISTING = 4
# A libvirtd that hangs is given up after this many unanswered probes, this many seconds apart.
_KEEPALIVE = 5, 6
_LOCAL_QEMU = "qemu:///system"
_CALL_WAIT_S = 10
_POLL_WAIT_S = 5


@dataclasses.dataclass(frozen=True)
class Counters:
    """What only libvirt counts. `perf` is cycles and instructions, where perf events are on.

    `polling_ns` is the CPU time in which KVM polled idle vCPUs, and then all the guest's CPU time.
    """

    block_requests: Mapping[str, int]
    perf: tuple[int, int] | None = None
    polling_ns: tuple[int, int] | None = None


class Hypervisor(Protocol):
    """What the agent asks of libvirt. Each call raises Unavailable while it does not answer."""

    def domains(self) -> list[Domain]:
        """Return every domain, stopped ones included."""

    def counters(self) -> dict[str, Counters]:
        """Return the counters of each running domain that has no job in the way, by UUID."""

    def idle_domain(self, uuid: str) -> Domain:
        """Return a domain as it is now. Raise Busy if it has a job, or is starting or ending."""

    def on_start(self, listener: Callable[[str, bool], None]) -> None:
        """Have this called with a domain's name and false as it is defined, true as it starts."""


@functools.cache
def _load_libvirt() -> Any:
    """Import the binding and start its event loop, which also carries the keepalives."""
    try:
        import libvirt
    except ImportError as error:
        raise Error(f"{error}; install vnuioa with its 'agent' extra") from None

    def run_events() -> None:
        while True:
            libvirt.virEventRunDefaultImpl()

    # Otherwise libvirt prints every error to stderr, as well as raising it.
    libvirt.registerErrorHandler(lambda _context, _error: None, None)
    libvirt.virEventRegisterDefaultImpl()
    threading.Thread(target=run_events, name="libvirt", daemon=True).start()
    return libvirt


class _Gone(Refused):
    """The domain ended while we asked about it."""


@dataclasses.dataclass
class _Connection:
    """What holds only while one connection is open, as events are missed between two."""

    handle: Any
    callbacks: list[int] = dataclasses.field(default_factory=list)
    # By UUID and run id, oldest first: when the XML was read, and what it said.
    known: dict[tuple[str, int], tuple[float, Domain]] = dataclasses.field(default_factory=dict)


class Libvirt:
    """A connection that is opened when first needed, and again after it breaks.

    Any thread may call it, and no call takes over ten seconds. `unreadable` gives the cause, by
    name, for each domain that the last listing could not read.
    """

    def __init__(self, uri: str) -> None:
        self._libvirt = _load_libvirt()
        self._uri = uri
        self._connection: _Connection | None = None
        self._connecting = threading.Lock()
        self._changed: set[str] = set()
        self._start_listeners: list[Callable[[str, bool], None]] = []
        # libvirtd serves five calls of a client at once. Polls and checks can hang on a stuck QEMU,
        # so each has a thread to spare, and they never take the listing's.
        self._listings = LimitedCalls(1, _CALL_WAIT_S)
        self._polls = LimitedCalls(2, _POLL_WAIT_S)
        self._checks = LimitedCalls(2, _CALL_WAIT_S)
        self._poll_outage = Outage(LOG, "Polling disk counters", "using the last rates")
        self.unreadable: Mapping[str, str] = {}

    def on_start(self, listener: Callable[[str, bool], None]) -> None:
        """Have this called, in a new thread, as each domain is defined and as it starts."""
        self._start_listeners.append(listener)

    def domains(self) -> list[Domain]:
        """Return every domain, stopped ones included. XML is fetched only after a change.

        One that cannot be read keeps the definition that it had in this run, or else is left out.
        """
        return self._ask(self._listings, self._list)

    def counters(self) -> dict[str, Counters]:
        """Return the counters of each running domain that has no job in the way, by UUID.

        A poll that hangs on a QEMU gives none. It holds that domain's job, so the next skips it.
        """
        try:
            counters = self._ask(self._polls, self._poll)
        except (Unavailable, Refused) as error:
            if self._connection is None:
                raise
            self._poll_outage.failed(error)
            return {}
        self._poll_outage.worked()
        return counters

    def idle_domain(self, uuid: str) -> Domain:
        """Return a domain as it is now. Raise Busy if it has a job, or is starting or ending."""
        return self._ask(self._checks, functools.partial(self._check_idle, uuid))

    def _list(self, connection: _Connection) -> list[Domain]:
        now, known = time.monotonic(), connection.known
        changed = {self._changed.pop() for _ in range(len(self._changed))}
        handles = {(h.UUIDString(), h.ID()): h for h in connection.handle.listAllDomains()}
        for key in known.keys() - handles.keys():
            del known[key]
        aged = [key for key, (read, _) in known.items() if now - read > _MAX_XML_AGE_S]
        unreadable = {}
        for key, handle in handles.items():
            if key in known and key[0] not in changed and key not in aged[:_AGED_PER_LISTING]:
                continue
            try:
                with self._refusing(connection):
                    paused = handle.state()[0] == self._libvirt.VIR_DOMAIN_PAUSED
                    domain = dataclasses.replace(parse_domain(handle.XMLDesc()), paused=paused)
            except _Gone:
                known.pop(key, None)
            except Refused as error:
                unreadable[handle.name()] = str(error)
                self._changed.add(key[0])
            else:
                known.pop(key, None)
                known[key] = now, domain
        for name in unreadable.keys() - self.unreadable.keys():
            LOG.warning("Cannot read the domain %s: %s", one_line(name), unreadable[name])
        self.unreadable = unreadable
        return sorted((domain for _, domain in known.values()), key=lambda d: d.name)

    def _poll(self, connection: _Connection) -> dict[str, Counters]:
        libvirt = self._libvirt
        with self._refusing(connection):
            records = connection.handle.getAllDomainStats(
                libvirt.VIR_DOMAIN_STATS_BLOCK
                | libvirt.VIR_DOMAIN_STATS_PERF
                | libvirt.VIR_DOMAIN_STATS_CPU_TOTAL,
                # Block statistics need a domain's job lock. Never queue for it ahead of Nova.
                libvirt.VIR_CONNECT_GET_ALL_DOMAINS_STATS_ACTIVE
                | libvirt.VIR_CONNECT_GET_ALL_DOMAINS_STATS_NOWAIT,
            )
        return {handle.UUIDString(): _counters(fields) for handle, fields in records}

    def _check_idle(self, uuid: str, connection: _Connection) -> Domain:
        libvirt = self._libvirt
        with self._refusing(connection):
            handle = connection.handle.lookupByUUIDString(uuid)
            state, why = handle.state()
            if state == libvirt.VIR_DOMAIN_SHUTOFF:
                raise Refused("it is not running")
            # The kernel moves the pages of a guest that stands still like any other's.
            paused = state == libvirt.VIR_DOMAIN_PAUSED and why in (
                libvirt.VIR_DOMAIN_PAUSED_USER,
                libvirt.VIR_DOMAIN_PAUSED_IOERROR,
                libvirt.VIR_DOMAIN_PAUSED_WATCHDOG,
            )
            if not paused and state not in (
                libvirt.VIR_DOMAIN_RUNNING,
                libvirt.VIR_DOMAIN_PMSUSPENDED,
            ):
                raise Busy("it is starting, migrating or shutting down")
            # controlInfo takes no lock. Asking it first keeps jobInfo from waiting long for one.
            # Any query holds the lock for a moment, our own poll too, and jobInfo sits that out.
            control, _, held_ms = handle.controlInfo()
            busy = control == libvirt.VIR_DOMAIN_CONTROL_ERROR or held_ms > 1000 * _POLL_WAIT_S
            if not busy and handle.jobInfo()[0] == libvirt.VIR_DOMAIN_JOB_NONE:
                domain = dataclasses.replace(parse_domain(handle.XMLDesc()), paused=paused)
                # Nova's live snapshot is a block job, which jobInfo does not show.
                if not domain.block_job:
                    return domain
            raise Busy("libvirt is busy with it, as in a migration or a snapshot")

    def _ask(self, calls: LimitedCalls, question: Callable[[_Connection], _T]) -> _T:
        """Opening and closing can hang too, so they also happen within the time limit."""

        def connected() -> _T:
            connection = self._connect()
            try:
                return question(connection)
            except self._libvirt.libvirtError:
                self._disconnect(connection)
                raise

        try:
            return calls.run(connected)
        except TimeoutError:
            cause = f"no answer within {calls.wait_s:g} s"
        except self._libvirt.libvirtError as error:
            cause = one_line(error)
        raise Unavailable(f"libvirt at {self._uri}: {cause}")

    def _connect(self) -> _Connection:
        with self._connecting:
            connection = self._connection = self._connection or self._open()
        return connection

    def _open(self) -> _Connection:
        libvirt = self._libvirt
        connection = _Connection(self._open_either_daemon())
        with contextlib.suppress(libvirt.libvirtError):  # A driver in this process has none.
            connection.handle.setKeepAlive(*_KEEPALIVE)
        try:
            for name in _EVENTS:
                callback = connection.handle.domainEventRegisterAny(
                    None,
                    getattr(libvirt, f"VIR_DOMAIN_EVENT_ID_{name}"),
                    self._on_lifecycle if name == "LIFECYCLE" else self._on_change,
                    None,
                )
                connection.callbacks.append(callback)
        except libvirt.libvirtError:
            self._deregister(connection)
            raise
        return connection

    def _open_either_daemon(self) -> Any:
        """Debian's library, as in our image, looks for virtqemud's socket only when told to."""
        try:
            return self._libvirt.openReadOnly(self._uri)
        except self._libvirt.libvirtError:
            if self._uri == _LOCAL_QEMU:
                with contextlib.suppress(self._libvirt.libvirtError):
                    return self._libvirt.openReadOnly(f"{_LOCAL_QEMU}?mode=direct")
            raise

    def _on_change(self, _connection: Any, handle: Any, *_: object) -> None:
        self._changed.add(handle.UUIDString())

    def _on_lifecycle(self, connection: Any, handle: Any, event: int, *_: object) -> None:
        """This runs in libvirt's event loop, so it asks libvirt nothing and waits for nothing."""
        self._on_change(connection, handle)
        libvirt = self._libvirt
        # Nova also defines a running domain again, as when it attaches a volume.
        defined = event == libvirt.VIR_DOMAIN_EVENT_DEFINED and handle.ID() == -1
        started = event == libvirt.VIR_DOMAIN_EVENT_STARTED
        if defined or started:
            for listener in self._start_listeners:
                threading.Thread(
                    target=listener, args=(handle.name(), started), daemon=True
                ).start()

    def _disconnect(self, connection: _Connection) -> None:
        with self._connecting:
            if self._connection is not connection:  # Another call has found it broken first.
                return
            self._connection = None
        self._deregister(connection)

    def _deregister(self, connection: _Connection) -> None:
        """Each registered callback holds the connection, which would otherwise never be freed."""
        for callback in connection.callbacks:
            with contextlib.suppress(self._libvirt.libvirtError):
                connection.handle.domainEventDeregisterAny(callback)

    @contextlib.contextmanager
    def _refusing(self, connection: _Connection) -> Iterator[None]:
        """Raise Refused for an error that leaves the connection working, as it is a domain's."""
        libvirt = self._libvirt
        try:
            yield
        except UnicodeError as error:
            raise Refused(f"libvirt's answer is not text: {one_line(error)}") from None
        except libvirt.libvirtError as error:
            gone = (libvirt.VIR_ERR_NO_DOMAIN, libvirt.VIR_ERR_OPERATION_INVALID)
            if error.get_error_code() in gone:
                raise _Gone("it is gone") from None
            if connection.handle.isAlive():
                raise Refused(f"libvirt says: {one_line(error)}") from None
            raise


def _counters(fields: Mapping[str, Any]) -> Counters:
    disks = (f"block.{index}" for index in range(fields.get("block.count", 0)))
    perf = fields.get("perf.cpu_cycles"), fields.get("perf.instructions")
    polled = [fields.get(f"cpu.haltpoll.{how}.time", 0) for how in ("success", "fail")]
    counted = "cpu.haltpoll.fail.time" in fields and "cpu.time" in fields
    return Counters(
        block_requests={
            fields[f"{disk}.name"]: fields[f"{disk}.rd.reqs"] + fields[f"{disk}.wr.reqs"]
            for disk in disks
            if all(f"{disk}.{field}" in fields for field in ("name", "rd.reqs", "wr.reqs"))
        },
        perf=(perf[0], perf[1]) if perf[0] and perf[1] else None,
        polling_ns=(sum(polled), fields["cpu.time"]) if counted else None,
    )
