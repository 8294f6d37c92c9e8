"""libvirt, read-only, for finding guests. Their counters come from the kernel."""

import contextlib
import dataclasses
import functools
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

from vnuioa_agent.host.domain import Domain, parse_domain
from vnuioa_agent.model.errors import Busy, Error, Refused, Unavailable, one_line

# The events after which a domain's XML is read again.
_EVENTS = ("LIFECYCLE", "DEVICE_ADDED", "DEVICE_REMOVED", "TUNABLE", "METADATA_CHANGE")
# A few changes have no event, such as a volume swap, so old XML is read again too.
_MAX_XML_AGE_S = 600
_AGED_PER_LISTING = 4
# A libvirtd that hangs is given up after this many unanswered probes, this many seconds apart.
_KEEPALIVE = 5, 6
_POLL_WAIT_S = 5


@dataclasses.dataclass(frozen=True)
class Counters:
    """What only libvirt counts. `perf` is cycles and instructions, where perf events are on."""

    block_requests: Mapping[str, int]
    perf: tuple[int, int] | None = None


class Hypervisor(Protocol):
    """What the agent asks of libvirt. Each call raises Unavailable while it does not answer."""

    def domains(self) -> list[Domain]:
        """Return every domain, stopped ones included."""

    def counters(self) -> dict[str, Counters]:
        """Return the counters of each running domain that has no job in the way, by UUID."""

    def idle_domain(self, uuid: str) -> Domain:
        """Return a domain as it is now. Raise Busy unless it is running and has no job."""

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


class Libvirt:
    """A connection that is opened when first needed, and again after it breaks."""

    def __init__(self, uri: str) -> None:
        self._libvirt = _load_libvirt()
        self._uri = uri
        self._connection: Any = None
        # By UUID and run id, oldest first: when the XML was read, and what it said.
        self._known: dict[tuple[str, int], tuple[float, Domain]] = {}
        self._changed: set[str] = set()
        self._poll: threading.Thread | None = None
        self._callbacks: list[int] = []
        self._start_listeners: list[Callable[[str, bool], None]] = []

    def on_start(self, listener: Callable[[str, bool], None]) -> None:
        """Have this called, in a new thread, as each domain is defined and as it starts."""
        self._start_listeners.append(listener)

    def domains(self) -> list[Domain]:
        """Return every domain, stopped ones included. XML is fetched only after a change."""
        now = time.monotonic()
        with self._connected() as connection:
            changed = {self._changed.pop() for _ in range(len(self._changed))}
            handles = {(h.UUIDString(), h.ID()): h for h in connection.listAllDomains()}
            aged = [key for key, (read, _) in self._known.items() if now - read > _MAX_XML_AGE_S]
            self._known = {
                key: entry
                for key, entry in self._known.items()
                if key in handles and key[0] not in changed and key not in aged[:_AGED_PER_LISTING]
            }
            for key in handles.keys() - self._known.keys():
                with contextlib.suppress(Refused), self._still_there():
                    self._known[key] = now, parse_domain(handles[key].XMLDesc())
        return sorted((domain for _, domain in self._known.values()), key=lambda d: d.name)

    def counters(self) -> dict[str, Counters]:
        """Return the counters of each running domain that has no job in the way, by UUID."""
        libvirt = self._libvirt
        records: list[tuple[Any, Mapping[str, Any]]] = []

        def poll(connection: Any) -> None:
            # A broken connection shows at the next listing.
            with contextlib.suppress(libvirt.libvirtError):
                records[:] = connection.getAllDomainStats(
                    libvirt.VIR_DOMAIN_STATS_BLOCK | libvirt.VIR_DOMAIN_STATS_PERF,
                    # Block statistics need a domain's job lock. Never queue for it ahead of Nova.
                    libvirt.VIR_CONNECT_GET_ALL_DOMAINS_STATS_ACTIVE
                    | libvirt.VIR_CONNECT_GET_ALL_DOMAINS_STATS_NOWAIT,
                )

        # A QEMU that is stuck on its storage never answers, and must not take the cycle with it.
        if not (self._poll and self._poll.is_alive()):
            with self._connected() as connection:
                self._poll = threading.Thread(target=poll, args=(connection,), daemon=True)
            self._poll.start()
            self._poll.join(_POLL_WAIT_S)
        return {handle.UUIDString(): _counters(fields) for handle, fields in list(records)}

    def idle_domain(self, uuid: str) -> Domain:
        """Return a domain as it is now. Raise Busy unless it is running and has no job."""
        libvirt = self._libvirt
        with self._connected() as connection, self._still_there():
            handle = connection.lookupByUUIDString(uuid)
            state = handle.state()[0]
            if state == libvirt.VIR_DOMAIN_SHUTOFF:
                raise Refused("it is not running")
            if state != libvirt.VIR_DOMAIN_RUNNING:
                raise Busy("it is not running, but paused or shutting down")
            # controlInfo takes no lock. Asking it first keeps jobInfo from waiting for one.
            busy = handle.controlInfo()[0] != libvirt.VIR_DOMAIN_CONTROL_OK
            if not busy and handle.jobInfo()[0] == libvirt.VIR_DOMAIN_JOB_NONE:
                domain = parse_domain(handle.XMLDesc())
                # Nova's live snapshot is a block job, which jobInfo does not show.
                if not domain.block_job:
                    return domain
            raise Busy("libvirt is busy with it, as in a migration or a snapshot")

    @contextlib.contextmanager
    def _connected(self) -> Iterator[Any]:
        try:
            if self._connection is None:
                self._connect()
            yield self._connection
        except self._libvirt.libvirtError as error:
            self._disconnect()
            raise Unavailable(f"libvirt at {self._uri}: {one_line(error)}") from None

    def _connect(self) -> None:
        libvirt = self._libvirt
        self._known.clear()  # Events were missed while there was no connection.
        self._connection = libvirt.openReadOnly(self._uri)
        with contextlib.suppress(libvirt.libvirtError):  # A driver in this process has none.
            self._connection.setKeepAlive(*_KEEPALIVE)
        for name in _EVENTS:
            callback = self._connection.domainEventRegisterAny(
                None,
                getattr(libvirt, f"VIR_DOMAIN_EVENT_ID_{name}"),
                self._on_lifecycle if name == "LIFECYCLE" else self._on_change,
                None,
            )
            self._callbacks.append(callback)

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

    def _disconnect(self) -> None:
        """Each registered callback holds the connection, which would otherwise never be freed."""
        while self._callbacks:
            with contextlib.suppress(self._libvirt.libvirtError):
                self._connection.domainEventDeregisterAny(self._callbacks.pop())
        self._connection = None

    @contextlib.contextmanager
    def _still_there(self) -> Iterator[None]:
        try:
            yield
        except self._libvirt.libvirtError as error:
            gone = (self._libvirt.VIR_ERR_NO_DOMAIN, self._libvirt.VIR_ERR_OPERATION_INVALID)
            if error.get_error_code() in gone:
                raise Refused("it is gone") from None
            raise


def _counters(fields: Mapping[str, Any]) -> Counters:
    disks = (f"block.{index}" for index in range(fields.get("block.count", 0)))
    perf = fields.get("perf.cpu_cycles"), fields.get("perf.instructions")
    return Counters(
        block_requests={
            fields[f"{disk}.name"]: fields[f"{disk}.rd.reqs"] + fields[f"{disk}.wr.reqs"]
            for disk in disks
            if f"{disk}.rd.reqs" in fields
        },
        perf=(perf[0], perf[1]) if perf[0] and perf[1] else None,
    )
