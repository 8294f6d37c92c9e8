"""Run real DevStack with our plugin on an emulated host, going on from where the last run stopped.

GIT_BASE is file:///DIR, where DIR/openstack holds clones of DevStack and the projects that it runs.

Ctrl-C saves the running host, and the same command goes on from there. It is also saved before each
stage, every ten minutes and after a failure, and the last four checkpoints are kept. Only the stack
stages install the working tree. Delete ~/.cache/vnuioa/devstack to take up newer clones.
"""

import argparse
import fcntl
import shutil
import signal
import subprocess
import sys
import threading

from tests.devstack import images, stages
from tests.devstack.machine import Machine

STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="tools/test devstack", description=__doc__)
    parser.add_argument("--branch", default="stable/2026.1", help="of each clone (%(default)s)")
    parser.add_argument("--shell", action="store_true", help="log in, instead of running stages")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--from", dest="checkpoint", help="go on from an earlier checkpoint")
    start.add_argument("--restart", action="store_true", help="discard the run, but not the image")
    return parser.parse_args()


def choose_checkpoint(machine, wanted):
    saved = machine.checkpoints()
    if wanted and wanted not in saved:
        raise SystemExit(f"There is no checkpoint {wanted}. There are: {' '.join(saved) or 'none'}")
    return wanted or (saved[-1] if saved else None)


def run(machine, arguments):
    """Return whether every stage has passed. However it ends, a host that came up is saved."""
    stopping = threading.Event()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: stopping.set())
    checkpoint = choose_checkpoint(machine, arguments.checkpoint)
    stages.say(f"Going on from the checkpoint {checkpoint}" if checkpoint else "Booting the host")
    machine.start(checkpoint)
    try:
        stages.wait_until_up(machine, stopping)
        if arguments.shell:
            subprocess.call(machine.ssh_command())
            return False
        return all(stages.run(machine, stage, stopping) for stage in stages.STAGES)
    except stages.Stopped:
        return False
    finally:
        if machine.qemu.poll() is None:
            stages.say(f"Saved the checkpoint {machine.save()}")
        machine.stop()


def main():
    arguments = parse_arguments()
    directory = images.CACHE / arguments.branch.replace("/", "-")
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SystemExit(f"Another run is using {directory}") from None
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: sys.exit("Stopped"))
        images.build(directory / "image", arguments.branch)

        machine = Machine(directory / "image", directory / "run")
        passed = machine.directory / "passed"
        looking_back = arguments.shell or arguments.checkpoint
        if arguments.restart or (passed.exists() and not looking_back):
            shutil.rmtree(machine.directory, ignore_errors=True)
        if arguments.checkpoint:
            passed.unlink(missing_ok=True)
        if run(machine, arguments):
            passed.touch()
        elif not arguments.shell:
            raise SystemExit("The run is not finished. The same command goes on with it.")


if __name__ == "__main__":
    main()
