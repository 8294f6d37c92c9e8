"""Whether libvirt lets the daemon in, which is not the same as letting root in."""

import os
import pwd
import subprocess
import sys

from vnuioa_agent.model.errors import one_line
from vnuioa_agent.privsep.libvirt_relay import LOCAL_QEMU

_WAIT_S = 20
# Like the daemon, it loads its code as root.
_CONNECT = """
import os, sys, libvirt
uri, user, uid, gid = sys.argv[1:]
os.initgroups(user, int(gid)), os.setgid(int(gid)), os.setuid(int(uid))
libvirt.openReadOnly(uri).listAllDomains()
"""


def why_refused(uri: str, user: str) -> str | None:
    """Connect as the agent's account, unless the daemon too connects as this process does."""
    account = next((account for account in pwd.getpwall() if account.pw_name == user), None)
    if uri == LOCAL_QEMU or os.geteuid() or not (account and account.pw_uid):
        return None
    ids = str(account.pw_uid), str(account.pw_gid)
    try:
        tried = subprocess.run(
            [sys.executable, "-c", _CONNECT, uri, user, *ids],
            capture_output=True,
            text=True,
            timeout=_WAIT_S,
        )
    except subprocess.TimeoutExpired:
        return f"no answer within {_WAIT_S} s"
    return one_line(tried.stderr.strip().rpartition("\n")[2]) if tried.returncode else None
