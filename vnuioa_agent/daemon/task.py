"""One of the things that the agent does again and again."""

from collections.abc import Callable
from typing import NamedTuple


class Task(NamedTuple):
    """No task waits for another. One that `fills_its_interval` may work until it is due again."""

    name: str
    interval_s: float
    run: Callable[[], None]
    fills_its_interval: bool = False
