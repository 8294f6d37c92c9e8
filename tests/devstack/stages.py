"""Starts each stage on DevStack's hosts, and follows it.

A stage runs as a service there, and leaves its log and its result there.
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
STAGE_TIMEOUT_S = 3 * 3600
POLL_INTERVAL_S = 15


def say(text):
    print(time.strftime("%H:%M:%S"), text, flush=True)


def run(pair, stage, logs):
    """Return whether a stage passed. It is not started where it has passed or is still running.

    The hosts stack side by side: the controller has long finished when the compute node needs it.
    """
    hosts = pair[:1] if stage.startswith("check") else pair
    files = _files()
    for host in hosts:
        if _result(host, stage)[:1] != (0,) and not _is_running(host, stage):
            _start(host, stage, files)
    return all(_follow(host, stage, logs / f"{stage}.{host.name}.log") for host in hosts)


def _result(host, stage):
    words = host.run(f"cat {LOGS}/{stage}.result 2> /dev/null || true").split()
    return tuple(map(int, words))


def _is_running(host, stage):
    """Under load, systemd may give no answer, so this asks for its cgroup."""
    script = f"find /sys/fs/cgroup/ -maxdepth 3 -name test-{stage}.service 2> /dev/null || true"
    return bool(host.run(script))


def _start(host, stage, files):
    host.run(
        "rm -rf /opt/test /opt/git; tar -x -C /opt --no-same-owner;"
        "chown -R stack: /opt/test /opt/git",
        stdin=files,
    )
    host.run(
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


def _follow(host, stage, path):
    started, running = time.monotonic(), True
    with path.open("wb", buffering=0) as log:
        while running:
            time.sleep(POLL_INTERVAL_S)
            if time.monotonic() - started > STAGE_TIMEOUT_S:
                raise SystemExit(f"{stage} has not ended after {STAGE_TIMEOUT_S} s")
            running = _is_running(host, stage)
            log.write(host.run(f"tail -c +{log.tell() + 1} {LOGS}/{stage}.log || true"))
    status, seconds = _result(host, stage) or (1, round(time.monotonic() - started))
    say(f"{stage} on the {host.name}: {'FAILED' if status else 'passed'} after {seconds} s")
    return status == 0
