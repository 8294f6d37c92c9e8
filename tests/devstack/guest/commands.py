"""What the checks on the DevStack host share: running commands, waiting and judging."""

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


def vnuioa(arguments):
    return json.loads(run(f"sudo vnuioa {arguments} -f json"))


def journal(unit):
    """Return what a unit has logged since it last started."""
    invocation = run(f"systemctl show --value --property InvocationID {unit}")
    return run(f"sudo journalctl --all --output cat _SYSTEMD_INVOCATION_ID={invocation}")


def wait_for(what, probe, timeout_s=1800):
    """Return the probe's first true result. The limit only ends a hang."""
    deadline = time.monotonic() + timeout_s
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise SystemExit(f"FAILED: still waiting for {what} after {timeout_s} s")
        time.sleep(20)
    return result


def expect(claim, holds, seen):
    if not holds:
        raise SystemExit(f"FAILED: {claim}: {seen}")
    say(f"OK: {claim}: {seen}")
