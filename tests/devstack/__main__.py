"""Run real DevStack with our plugin, on a controller and an emulated compute node.

GIT_BASE is file:///DIR, where DIR/openstack holds clones of DevStack and the projects that it runs.
The hosts' image is kept. Delete root's ~/.cache/vnuioa/devstack to take up newer clones.
"""

import argparse
import fcntl
import os
import shlex
import signal
import sys

from tests.devstack import hosts, images, stages

PASSED_TO_ROOT = "GIT_BASE,VNUIOA_LAB_MIRROR,PIP_CERT,PIP_INDEX_URL,https_proxy"


def parse_arguments():
    parser = argparse.ArgumentParser(prog="tools/test devstack", description=__doc__)
    parser.add_argument("--branch", default="stable/2026.1", help="of each clone (%(default)s)")
    parser.add_argument(
        "--hold",
        action="store_true",
        help="when a stage fails, keep the hosts up and offer to run it again",
    )
    return parser.parse_args()


def run(pair, logs, hold):
    for stage in stages.STAGES:
        while not stages.run(pair, stage, logs):
            if not hold:
                raise SystemExit(f"The logs are in {logs}")
            for host in pair:
                print(f"To run a command on the {host.name}: sudo {shlex.join(host.shell)} COMMAND")
            input("Press Enter to run the stage again, with the files as they are then.\n")


def main():
    arguments = parse_arguments()
    if os.geteuid():
        again = sys.executable, "-B", "-m", "tests.devstack", *sys.argv[1:]
        os.execlp("sudo", "sudo", f"--preserve-env={PASSED_TO_ROOT}", *again)
    directory = images.CACHE / arguments.branch.replace("/", "-")
    (logs := directory / "logs").mkdir(parents=True, exist_ok=True)
    with (directory / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SystemExit(f"Another run is using {directory}") from None
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: sys.exit("Stopped"))
        images.build(directory / "image", arguments.branch)
        stages.say(f"Booting the hosts. Their logs are in {logs}")
        with hosts.booted(directory / "image", logs) as pair:
            run(pair, logs, arguments.hold)


if __name__ == "__main__":
    main()
