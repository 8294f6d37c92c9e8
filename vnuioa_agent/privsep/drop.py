"""The daemon giving up root."""

import contextlib
import logging
import os
import pwd
from pathlib import Path

from oslo_privsep import capabilities

LOG = logging.getLogger(__name__)


def become(user: str, state_directory: Path) -> None:
    """Hand the state directory to an account, and go on as that account with no capability."""
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        LOG.warning(
            "There is no account %(user)s, so the agent keeps uid 0, though with no capability. "
            "Run 'useradd --system %(user)s'",
            {"user": user},
        )
    else:
        # On a full disk the agent must still start, to release guests.
        with contextlib.suppress(OSError):
            state_directory.mkdir(parents=True, exist_ok=True)
            for path in (state_directory.resolve(), *state_directory.iterdir()):
                os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)
        os.initgroups(user, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
    capabilities.drop_all_caps_except([], [], [])
