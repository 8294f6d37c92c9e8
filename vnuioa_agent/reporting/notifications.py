"""Notifications, sent from a thread of their own so that a dead bus never stalls the cycle."""

import collections
import logging
import threading
from typing import Any

import oslo_messaging

from vnuioa_agent.model.move import MoveResult, Status, Trigger
from vnuioa_agent.model.plan import Plan
from vnuioa_agent.outage import Outage

LOG = logging.getLogger(__name__)

VERSION = "1.0"
MAX_QUEUED = 200


class Notifications:
    """Queues notifications while the bus is down, and past a limit drops the oldest."""

    def __init__(self, notifier: oslo_messaging.Notifier, host: str, on_bus: bool = True) -> None:
        self._notifier = notifier
        self._on_bus = on_bus
        self.host = host
        self._queue: collections.deque[tuple[str, str, dict[str, Any]]]
        self._queue = collections.deque(maxlen=MAX_QUEUED)
        self._changed = threading.Condition()
        self._sending = False
        self.bus = Outage(LOG, "Reaching the message bus", "the agent goes on without it")
        self._bus_log = BusLog(self.bus)
        self._bus_log.install()
        threading.Thread(target=self._send_forever, name="notifications", daemon=True).start()

    def moved(self, result: MoveResult) -> None:
        """Tell how a move or a release ended."""
        priority = "info" if result.status is Status.DONE else "warn"
        self._put(priority, "vnuioa.instance.move", result.as_json())
        if result.trigger is Trigger.UNDO:
            self._put("warn", "vnuioa.instance.undo", result.as_json())

    def overloaded(self, node: int, load: float, starts: bool) -> None:
        """Tell that a node's overload starts, or ends."""
        priority, phase = ("warn", "start") if starts else ("info", "end")
        figures = {"load": round(min(1, load), 4), "home_load": round(load, 4)}
        self._put(priority, f"vnuioa.node.overload.{phase}", {"node": node, **figures})

    def measured(self, plan: Plan) -> None:
        """Tell each guest's locality."""
        instances = [decision.measured_json() for decision in plan.decisions]
        self._put("info", "vnuioa.host.locality", {"instances": instances})

    def flush(self, timeout_s: float) -> bool:
        """Wait for the queue to drain, and return whether it did."""
        with self._changed:
            return self._changed.wait_for(lambda: not (self._queue or self._sending), timeout_s)

    def _put(self, priority: str, event_type: str, fields: dict[str, Any]) -> None:
        with self._changed:
            self._queue.append(
                (priority, event_type, {"version": VERSION, "host": self.host, **fields})
            )
            self._changed.notify_all()

    def _send_forever(self) -> None:
        while True:
            with self._changed:
                self._sending = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._queue)
                priority, event_type, payload = self._queue.popleft()
                self._sending = True
            self._bus_log.gave_up = False
            getattr(self._notifier, priority)({}, event_type, payload)
            if self._on_bus and not self._bus_log.gave_up:
                self.bus.worked()


class BusLog(logging.Handler):
    """Turns oslo.messaging's errors into a single outage.

    The library raises nothing from a send. It logs an error at each attempt to connect, also
    between sends, and one from its `notify` package if it gives up on a notification.
    """

    def __init__(self, outage: Outage) -> None:
        super().__init__()
        self._outage = outage
        self.gave_up = False

    def install(self) -> None:
        """Stand between the library's loggers and the log."""
        for name in ("oslo.messaging", "oslo_messaging"):
            logger = logging.getLogger(name)
            logger.handlers = [self]
            logger.propagate = False

    def emit(self, record: logging.LogRecord) -> None:
        """Count an error, and pass on the rest, such as the `log` driver's notifications."""
        if record.levelno >= logging.ERROR:
            self.gave_up |= ".notify." in record.name
            self._outage.failed(record.exc_info[1] if record.exc_info else record.getMessage())
        elif "Reconnected to AMQP server" in str(record.msg):
            self._outage.worked()
        elif not (self._outage.ongoing and "._drivers." in record.name):
            logging.getLogger().handle(record)
