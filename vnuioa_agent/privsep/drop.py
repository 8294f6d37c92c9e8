"""The daemon giving up root."""

import contextlib
import logging
import os
import pwd
from pathlib import Path

from oslo_privsep import capabilities

LOG = logging.getLogger(__name__)


def become(user: str, state_directory: Path, socket_path: Path, *own: Path) -> None:
    """Hand an account the state directory and `own`, and its group the socket. Then become it."""
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        LOG.warning(
            "There is no account %(user)s, so the agent keeps uid 0, though with no capability. "
            "Run 'useradd --system %(user)s'",
            {"user": user},
        )
    else:
        os.chown(socket_path, -1, account.pw_gid)
        for path in own:
            os.chown(path, account.pw_uid, account.pw_gid)
        # On a full disk the agent must still start, to release guests.
        with contextlib.suppress(OSError):
            state_directory.mkdir(parents=True, exist_ok=True)
            for path in (state_directory.resolve(), *state_directory.iterdir()):
                os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)
        os.initgroups(user, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
        with contextlib.suppress(OSError):
            state_directory.chmod(0o750)  # The journal names tenants' guests.
    capabilities.drop_all_caps_except([], [], [])
