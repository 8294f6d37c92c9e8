"""What the checks on DevStack's hosts share: running commands, waiting and judging."""

import json
import shlex
import subprocess
import time

BIN = "/opt/stack/data/venv/bin"
OPENSTACK = "/opt/stack/devstack/files/openstack-cli-server/openstack --os-cloud devstack-admin"
AGENT = "devstack@vnuioa-agent"


def say(*words):
    print(time.strftime("%H:%M:%S"), *words, flush=True)


def run(command, check=True):
    say("+", command)
    return subprocess.run(
        shlex.split(command), check=check, stdout=subprocess.PIPE, text=True
    ).stdout.strip()


def openstack(arguments):
    return json.loads(run(f"{OPENSTACK} {arguments} -f json"))


def on_compute(command):
    """Run a command as root on the compute node."""
    return run(f"sudo ssh compute {shlex.quote(command)}")


def vnuioa(arguments, where=on_compute):
    return json.loads(where(f"sudo vnuioa {arguments} -f json"))


def journal(unit, where=run):
    """Return what a unit has logged since it last started."""
    invocation = where(f"systemctl show --value --property InvocationID {unit}")
    return where(f"sudo journalctl --all --output cat _SYSTEMD_INVOCATION_ID={invocation}")


def wait_for(what, probe, timeout_s=900):
    """Return the probe's first true result. The limit only ends a hang."""
    deadline = time.monotonic() + timeout_s
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise SystemExit(f"FAILED: still waiting for {what} after {timeout_s} s")
        time.sleep(5)
    return result


def expect(claim, holds, seen):
    if not holds:
        raise SystemExit(f"FAILED: {claim}: {seen}")
    say(f"OK: {claim}: {seen}")
