"""The agent as an oslo.service service, whose periodic task is the cycle."""

import contextlib
import logging
import os
import signal
import socket
import threading
from collections.abc import Callable

from oslo_service import service

from vnuioa_agent.outage import Outage
from vnuioa_agent.service.agent import Agent

LOG = logging.getLogger(__name__)

# A cycle can hang in libvirt. Releasing the guests does not need it, so do not wait for ever.
_STOP_WAIT_S = 20
_TICK_S = 1


class Daemon(service.Service):
    """Runs an agent's cycle until stopped, whatever a cycle raises."""

    def __init__(
        self,
        agent: Agent,
        must_end: Callable[[], bool] = lambda: False,
        reload: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__()
        self._agent = agent
        self._must_end = must_end
        self._reload = reload
        self._reload_wanted = False
        self._in_cycle = threading.Lock()
        self._outage = Outage(LOG, "The cycle", "trying again each interval")

    def run(self) -> None:
        """Run in this process until SIGTERM or SIGINT, or until `must_end` says so. SIGHUP reloads.

        oslo.service's launchers either fork a worker, which doubles the memory, or in some
        releases handle no signal, which would leave the guests confined.
        """
        stopping = self._agent.clock.stopping
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stopping.set())
        signal.signal(signal.SIGHUP, lambda *_: setattr(self, "_reload_wanted", True))
        self.start()
        _notify_systemd("READY=1")
        while not stopping.wait(_TICK_S):
            # A cycle that hangs keeps this lock, and so starves the watchdog.
            if self._in_cycle.acquire(timeout=_TICK_S):
                try:
                    _notify_systemd("WATCHDOG=1")
                    if self._reload_wanted:
                        self._reload_wanted = False
                        self._reload()
                finally:
                    self._in_cycle.release()
        _notify_systemd("STOPPING=1")
        self.stop()

    def start(self) -> None:
        """Start the periodic task."""
        self.tg.add_timer_args(self._agent.interval_s, self._cycle)

    def stop(self, graceful: bool = False) -> None:
        """End any copy after its current batch, and release the guests."""
        self._agent.clock.stopping.set()
        cycle_ended = self._in_cycle.acquire(timeout=_STOP_WAIT_S)
        try:
            self._agent.stop()
        finally:
            if cycle_ended:
                self._in_cycle.release()
            super().stop(graceful)

    def _cycle(self) -> None:
        with self._in_cycle:
            if self._must_end():
                self._agent.clock.stopping.set()
            if self._agent.clock.stopping.is_set():
                return
            try:
                self._agent.cycle()
            except Exception as error:
                LOG.debug("The cycle raised", exc_info=True)
                self._outage.failed(repr(error))
            else:
                self._outage.worked()
        _notify_systemd("WATCHDOG=1")


def _notify_systemd(state: str) -> None:
    """oslo.service can send only READY=1."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out:
            abstract = address.startswith("@")
            out.sendto(
                state.encode(), socket.MSG_DONTWAIT, f"\0{address[1:]}" if abstract else address
            )
