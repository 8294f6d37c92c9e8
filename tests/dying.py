"""Ends the agent at one step of a move, with no chance to clean up.

Usage, on the lab host: dying.py STEP [ARGUMENT OF vnuioa-agent...]
"""

import os
import signal
import sys
from unittest import mock

from vnuioa_agent.enforce.copier import Copier
from vnuioa_agent.enforce.page_copy import Copy
from vnuioa_agent.state.journal import Journal

# Each step's method, and whether the agent dies after a call, given its object. None is before.
STEPS = {
    "journalled": (
        Journal,
        "begin",
        lambda journal: any(r.move for r in journal.records.all.values()),
    ),
    "re-pinned": (Copy, "step", None),
    "copying": (Copy, "step", lambda copy: copy.stray_mib() <= 0.6 * copy.total_mib),
    "copied": (Copier, "_finish", None),
}


def dying_at(step, die):
    """Return a patch under which `die` is called at a step."""
    owner, name, is_due = STEPS[step]
    original = getattr(owner, name)

    def method(self, *args, **kwargs):
        if is_due:
            result = original(self, *args, **kwargs)
            if not is_due(self):
                return result
        return die()

    return mock.patch.object(owner, name, method)


if __name__ == "__main__":
    from vnuioa_agent.daemon.main import main

    with dying_at(sys.argv.pop(1), lambda: os.kill(os.getpid(), signal.SIGKILL)):
        sys.exit(main())
