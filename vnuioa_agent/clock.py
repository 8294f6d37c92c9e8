"""Time as the agent spends it. The demo puts a simulated clock in its place."""

import threading
import time


class Clock:
    """Real time, with waits that end early when the agent is told to stop."""

    def __init__(self) -> None:
        self.stopping = threading.Event()

    def now(self) -> float:
        """Return seconds since some fixed moment."""
        return time.monotonic()

    def epoch_s(self) -> float:
        """Return the time of day, for what outlasts this process."""
        return time.time()

    def sleep(self, seconds: float) -> None:
        """Wait this long, or until the agent is stopping."""
        self.stopping.wait(seconds)
