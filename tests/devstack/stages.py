"""Starts each stage on the DevStack host, and follows it.

A stage runs as a service there and leaves its result there, so a checkpoint holds both.
"""

import io
import shutil
import tarfile
import tempfile
import time
from pathlib import Path

from tests import support
from tests.devstack.images import HERE
from tests.lab import images as lab

STAGES = ("stack", "check", "unstack", "stack-again", "check-again")
LOGS = "/var/log/test"
BOOT_TIMEOUT_S = 1800
STAGE_TIMEOUT_S = 8 * 3600
CHECKPOINT_INTERVAL_S = 600
POLL_INTERVAL_S = 15


class Stopped(Exception):
    """The user asked for the run to stop."""


def say(text):
    print(time.strftime("%H:%M:%S"), text, flush=True)


def wait_until_up(machine, stopping):
    deadline = time.monotonic() + BOOT_TIMEOUT_S
    while not machine.answers():
        if time.monotonic() > deadline:
            machine.stop()
            raise SystemExit(f"The host did not come up; see {machine.directory}/console")
        if stopping.wait(2):
            raise Stopped


def run(machine, stage, stopping):
    """Return whether a stage passed. It is run unless it has, or is running already."""
    result = _result(machine, stage)
    if not result or result[0]:
        if not _is_running(machine, stage):
            say(f"{stage}: starting from the checkpoint {machine.save()}")
            _start(machine, stage)
        result = _follow(machine, stage, stopping)
    status, seconds = result
    say(f"{stage}: {'FAILED' if status else 'passed'} after {seconds} s, emulated")
    return status == 0


def _result(machine, stage):
    words = machine.run(f"cat {LOGS}/{stage}.result 2> /dev/null || true").split()
    return tuple(map(int, words))


def _is_running(machine, stage):
    return machine.run(f"systemctl is-active test-{stage} || true").strip() == b"active"


def _start(machine, stage):
    machine.run(
        "rm -rf /opt/test /opt/git; tar -x -C /opt --no-same-owner;"
        "chown -R stack: /opt/test /opt/git",
        stdin=_files(),
    )
    machine.run(
        f"install -d -o stack {LOGS}; rm -f {LOGS}/{stage}.*;"
        f"systemd-run --quiet --collect --unit=test-{stage} --uid=stack /opt/test/stage.sh {stage}"
    )


def _files():
    """Return an archive of the stages' programs, and of a repository of this checkout."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        test = shutil.copytree(HERE / "guest", directory / "test")
        shutil.copy(lab.HERE / "kernel_view.py", test)
        lab.guest_kernel(test)
        repository = support.commit_working_tree(directory / "vnuioa")
        lab.run("git", "-C", repository, "gc", "--quiet")
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.add(test, "test")
            tar.add(repository / ".git", "git/vnuioa/.git")
    return archive.getvalue()


def _follow(machine, stage, stopping):
    path = machine.directory / f"{stage}.log"
    say(f"{stage}: its log is {path}")
    started = saved = time.monotonic()
    with path.open("wb", buffering=0) as log:
        while True:
            running = _is_running(machine, stage)
            log.write(machine.run(f"tail -c +{log.tell() + 1} {LOGS}/{stage}.log || true"))
            if not running:
                return _result(machine, stage) or (1, round(time.monotonic() - started))
            if time.monotonic() - started > STAGE_TIMEOUT_S:
                raise SystemExit(f"{stage} has not ended after {STAGE_TIMEOUT_S} s")
            if time.monotonic() - saved > CHECKPOINT_INTERVAL_S:
                say(f"{stage}: saved the checkpoint {machine.save()}")
                saved = time.monotonic()
            if stopping.wait(POLL_INTERVAL_S):
                raise Stopped
