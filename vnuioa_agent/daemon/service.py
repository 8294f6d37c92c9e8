"""The daemon's threads, its signals, and what it tells systemd."""

import contextlib
import gc
import logging
import os
import signal
import socket
import threading
from collections.abc import Callable

from vnuioa_agent.daemon.agent import Agent
from vnuioa_agent.daemon.task import Task
from vnuioa_agent.outage import Outage

LOG = logging.getLogger(__name__)

_TICK_S = 1
_FIRST_CYCLE_S = 20
# A cycle makes and frees thousands of objects. At Python's default, each collects garbage in vain.
_OBJECTS_PER_COLLECTION = 20_000


class Daemon:
    """Runs each of an agent's tasks on a thread of its own until stopped, whatever they raise."""

    def __init__(
        self,
        agent: Agent,
        must_end: Callable[[], bool] = lambda: False,
        reload: Callable[[], None] = lambda: None,
        between_cycles: Callable[[], None] = lambda: None,
    ) -> None:
        self._agent = agent
        self._must_end = must_end
        self._reload = reload
        self._between_cycles = between_cycles
        self._reload_wanted = False
        self._in_cycle, self._has_cycled = threading.Lock(), threading.Event()
        self._failed: list[threading.Thread] = []

    def run(self) -> None:
        """Run until SIGTERM or SIGINT, or until `must_end` says so. SIGHUP reloads."""
        stopping = self._agent.clock.stopping
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stopping.set())
        signal.signal(signal.SIGHUP, lambda *_: setattr(self, "_reload_wanted", True))
        gc.freeze()
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        # The threads must not keep the process from ending, so they are daemons.
        cycle, *others = self._agent.tasks()
        for task in (cycle._replace(run=lambda: self._cycle(cycle.run)), *others):
            threading.Thread(target=self._run, args=(task,), name=task.name, daemon=True).start()
        # nova-compute waits for this, and no guest can be placed before the first sample.
        self._has_cycled.wait(_FIRST_CYCLE_S)
        _notify_systemd("READY=1")
        while not stopping.wait(_TICK_S):
            # A cycle that hangs keeps this lock, and so starves the watchdog.
            if self._in_cycle.acquire(timeout=_TICK_S):
                try:
                    _notify_systemd("WATCHDOG=1")
                    if self._reload_wanted:
                        self._reload_wanted = False
                        self._reload()
                    self._between_cycles()
                finally:
                    self._in_cycle.release()
        _notify_systemd("STOPPING=1")
        self._agent.stop()
        for thread in self._failed:
            thread.join()  # Its exception is reported only as it ends.

    def _run(self, task: Task) -> None:
        """Leases are not safe without every task, so the end of one ends the agent."""
        try:
            self._repeat(task)
        except BaseException:
            self._failed.append(threading.current_thread())
            self._agent.clock.stopping.set()
            raise

    def _repeat(self, task: Task) -> None:
        clock = self._agent.clock
        outage = Outage(LOG, f"The {task.name}", "trying again each interval")
        while not clock.stopping.is_set():
            began = clock.now()
            try:
                task.run()
            except Exception as error:
                LOG.debug("The %s raised", task.name, exc_info=True)
                outage.failed(repr(error))
            else:
                outage.worked()
            clock.sleep(max(0, began + task.interval_s - clock.now()))

    def _cycle(self, run: Callable[[], None]) -> None:
        with self._in_cycle:
            try:
                if self._must_end():
                    self._agent.clock.stopping.set()
                else:
                    run()
            finally:
                self._has_cycled.set()
        _notify_systemd("WATCHDOG=1")


def _notify_systemd(state: str) -> None:
    """Send a state to systemd, if that started us."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out:
            abstract = address.startswith("@")
            out.sendto(
                state.encode(), socket.MSG_DONTWAIT, f"\0{address[1:]}" if abstract else address
            )
