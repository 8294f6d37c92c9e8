"""Noticing a thread that an exception has ended, whether it is ours or a library's."""

import logging
import threading

from vnuioa_agent.model.errors import one_line

LOG = logging.getLogger(__name__)


class EndedThreads:
    """`causes` gives the exception that ended each thread, by the thread's name."""

    def __init__(self) -> None:
        self.causes: dict[str, str] = {}

    def watch(self) -> None:
        """Take the place of Python's handler, which only prints to stderr."""
        threading.excepthook = self._ended

    def _ended(self, failure: threading.ExceptHookArgs) -> None:
        name, error = failure.thread.name if failure.thread else "unnamed", failure.exc_value
        self.causes = {**self.causes, name: one_line(repr(error))}
        LOG.error("The thread %r has ended, so restart the agent", name, exc_info=error)
