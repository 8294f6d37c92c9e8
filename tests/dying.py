"""Ends the agent at one step of a move, with no chance to clean up.

Usage, on the lab host: dying.py STEP [ARGUMENT OF vnuioa-agent...]
"""

import os
import signal
import sys
from unittest import mock

from vnuioa_agent.applier.applier import Applier
from vnuioa_agent.applier.copy import Copy
from vnuioa_agent.state.journal import Journal

# Each step's method, and how many of its calls end before it.
STEPS = {
    "journalled": (Journal, "begin", 1),
    "re-pinned": (Copy, "step", 0),
    "copying": (Copy, "step", 6),
    "copied": (Applier, "_finish", 0),
}


def dying_at(step, die):
    """Return a patch under which `die` is called at a step."""
    owner, name, calls_left = STEPS[step]
    original = getattr(owner, name)

    def method(*args, **kwargs):
        nonlocal calls_left
        if calls_left:
            result = original(*args, **kwargs)
            calls_left -= 1
        if not calls_left:
            die()
        return result

    return mock.patch.object(owner, name, method)


if __name__ == "__main__":
    from vnuioa_agent.cmd.agent import main

    with dying_at(sys.argv.pop(1), lambda: os.kill(os.getpid(), signal.SIGKILL)):
        sys.exit(main())
