"""A time limit for calls into a C library, which nothing can interrupt."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

_T = TypeVar("_T")


class LimitedCalls:
    """Runs each call on a thread of its own, of which at most `threads` exist at once.

    An executor would not do: it queues work behind a stuck call, and waits for that call at exit.
    """

    def __init__(self, threads: int, wait_s: float) -> None:
        self.wait_s = wait_s
        self._threads = threads
        self._deadlines: list[float] = []
        self._ended = threading.Condition()

    def run(self, call: Callable[[], _T]) -> _T:
        """Return the result, or raise TimeoutError: at once, if every thread is already late."""
        deadline = time.monotonic() + self.wait_s
        result: Future[_T] = Future()
        with self._ended:
            while len(self._deadlines) >= self._threads:
                left_s = min(deadline, max(self._deadlines)) - time.monotonic()
                if left_s <= 0:
                    raise TimeoutError
                self._ended.wait(left_s)
            threading.Thread(target=self._call, args=(call, result, deadline), daemon=True).start()
            self._deadlines.append(deadline)
        if not wait([result], deadline - time.monotonic()).done:
            raise TimeoutError
        return result.result()

    def _call(self, call: Callable[[], _T], result: Future[_T], deadline: float) -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)
        finally:
            with self._ended:
                self._deadlines.remove(deadline)
                self._ended.notify_all()
