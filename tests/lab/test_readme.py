"""The README's steps for a compute host, run as typed on a lab host that has never had the agent.

The lab has no route out, so apt and pip find their packages on its NVMe disk.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from contextlib import ExitStack
from pathlib import Path

from tests import support
from tests.lab import images
from tests.lab.base import LabTestCase
from tests.lab.host import booted_host

README = (support.PROJECT / "README.md").read_text()
STEPS = README[README.index("## Add it to a cloud") :]
INSTALL, CONFIGURATION = (
    textwrap.dedent(re.search(rf"(?s)```{kind}\n(.*?) *```", STEPS)[1]) for kind in ("sh", "ini")
)
START = re.search(r"run `(sudo systemctl .*?)`", STEPS)[1]
LOCAL_SOURCES = """
mount -r /dev/nvme0n1 /mnt
echo 'deb [trusted=yes] file:/mnt/debs ./' > /etc/apt/sources.list
echo 'APT::Get::Assume-Yes true;' > /etc/apt/apt.conf.d/unattended
printf '[global]\\nno-index = true\\nfind-links = /mnt/wheels\\ncompile = false\\n' > /etc/pip.conf
apt-get update
apt-get install sudo
cp -r /mnt/clone /root
"""


def fetch_debs(folder):
    """Offer only what the README names, and what that depends on."""
    packages = ["sudo", *re.search(r"apt-get install (.*)", INSTALL)[1].split()]
    folder.mkdir()
    images.run(
        *(("sudo",) if os.geteuid() else ()),
        *("mmdebstrap", "--quiet", "--mode=root", "--variant=extract", "--skip=essential/unlink"),
        f"--include={' '.join(packages)}",
        f"--extract-hook=sync-out /var/cache/apt/archives {folder}",
        *("bookworm", os.devnull, *os.environ.get("VNUIOA_LAB_MIRROR", "").split()),
    )
    index = subprocess.check_output(["dpkg-scanpackages", "."], cwd=folder)
    (folder / "Packages").write_bytes(index)


def fetch_wheels(folder):
    shutil.copytree(images.host_image() / "wheels", folder)
    images.run(
        *(sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder),
        *("libvirt-python", "setuptools", "wheel", "packaging"),
    )


class ReadmeTest(LabTestCase):
    def setUp(self):
        stack = ExitStack()
        self.addCleanup(stack.close)
        files = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        fetch_debs(files / "debs")
        fetch_wheels(files / "wheels")
        images.run("git", "clone", "--quiet", images.PROJECT, files / "clone")
        self.host = stack.enter_context(booted_host(nvme_files=files, fresh=True))
        self.host.run(LOCAL_SOURCES)

    def test_slow_the_agent_runs_and_observes_after_the_steps_as_typed(self):
        guest = self.guest("floating", 2)
        as_nova_made = guest.cpusets()
        for line in INSTALL.splitlines():
            self.host.run(f"cd /root/clone; {line}", timeout_s=1800)
        # Nothing listens there. An agent must start with its broker down.
        filled_in = CONFIGURATION.replace("HOST", "127.0.0.1")
        self.host.run("sudo tee /etc/vnuioa/vnuioa.conf", stdin=filled_in.encode())
        self.host.run(START)

        def status():
            return self.host.run("sudo vnuioa status --format json || true")

        seen = json.loads(self.wait_for("a sample", status))
        self.assertEqual("observing", seen["agent"])
        self.assertEqual([guest.uuid], [each["uuid"] for each in seen["instances"]])
        self.assertEqual(as_nova_made, guest.cpusets())
        unit = "systemctl show --value --property {} vnuioa-agent".format
        self.assertEqual("enabled\n", self.host.run(unit("UnitFileState")))
        self.assertEqual("0\n", self.host.run(unit("NRestarts")))
        self.assertEqual("vnuioa\n", self.host.run(f"ps -o user= $({unit('MainPID')})"))
