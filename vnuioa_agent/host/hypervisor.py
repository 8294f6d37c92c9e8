"""libvirt, read-only, for finding guests. Their counters come from the kernel."""

import contextlib
from collections.abc import Iterator
from typing import Any, Protocol

from vnuioa_agent.host.domain import Domain, parse_domain
from vnuioa_agent.model.errors import Error, Refused, Unavailable, one_line


class Hypervisor(Protocol):
    """What the agent asks of libvirt. Both calls raise Unavailable while it does not answer."""

    def domains(self) -> list[Domain]:
        """Return every domain, stopped ones included."""

    def idle_domain(self, uuid: str) -> Domain:
        """Return a domain as it is now. Raise Refused unless it is running and has no job."""


class Libvirt:
    """A connection that is opened when first needed, and again after it breaks."""

    def __init__(self, uri: str) -> None:
        try:
            import libvirt
        except ImportError as error:
            raise Error(f"{error}; install vnuioa with its 'agent' extra") from None
        # Otherwise libvirt prints every error to stderr, as well as raising it.
        libvirt.registerErrorHandler(lambda _context, _error: None, None)
        self._libvirt = libvirt
        self._uri = uri
        self._connection: Any = None

    def domains(self) -> list[Domain]:
        """Return every domain, stopped ones included."""
        domains = []
        with self._connected() as connection:
            for handle in connection.listAllDomains():
                with contextlib.suppress(Refused), self._still_there():
                    domains.append(parse_domain(handle.XMLDesc()))
        return sorted(domains, key=lambda domain: domain.name)

    def idle_domain(self, uuid: str) -> Domain:
        """Return a domain as it is now. Raise Refused unless it is running and has no job."""
        libvirt = self._libvirt
        with self._connected() as connection, self._still_there():
            handle = connection.lookupByUUIDString(uuid)
            if handle.state()[0] != libvirt.VIR_DOMAIN_RUNNING:
                raise Refused("it is not running")
            # controlInfo takes no lock. Asking it first keeps jobInfo from waiting for one.
            busy = handle.controlInfo()[0] != libvirt.VIR_DOMAIN_CONTROL_OK
            if busy or handle.jobInfo()[0] != libvirt.VIR_DOMAIN_JOB_NONE:
                raise Refused("libvirt is busy with it, as in a migration or a snapshot")
            return parse_domain(handle.XMLDesc())

    @contextlib.contextmanager
    def _connected(self) -> Iterator[Any]:
        try:
            if self._connection is None:
                self._connection = self._libvirt.openReadOnly(self._uri)
            yield self._connection
        except self._libvirt.libvirtError as error:
            self._connection = None
            raise Unavailable(f"libvirt at {self._uri}: {one_line(error)}") from None

    @contextlib.contextmanager
    def _still_there(self) -> Iterator[None]:
        try:
            yield
        except self._libvirt.libvirtError as error:
            gone = (self._libvirt.VIR_ERR_NO_DOMAIN, self._libvirt.VIR_ERR_OPERATION_INVALID)
            if error.get_error_code() in gone:
                raise Refused("it is gone") from None
            raise
