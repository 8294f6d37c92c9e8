"""The README's steps for a compute host, and a lab host on which they can be run as typed.

The lab has no route out, so apt and pip find their packages on its NVMe disk.
"""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from tests import support
from tests.lab import images
from tests.lab.host import booted_host

README = (support.PROJECT / "README.md").read_text()
STEPS = README[README.index("## Add it to a cloud") :]
INSTALL, CONFIGURATION = (
    textwrap.dedent(re.search(rf"(?s)```{kind}\n(.*?) *```", STEPS)[1]) for kind in ("sh", "ini")
)
START = re.search(r"run `(sudo systemctl .*?)`", STEPS)[1]
# The oldest that the agent supports, and Ubuntu 22.04's. An old host has it beside its own.
ADDED_PYTHON = "/mnt/python/bin/python3.10"
LOCAL_SOURCES = """
mount -r /dev/nvme0n1 /mnt
echo 'deb [trusted=yes] file:/mnt/debs ./' > /etc/apt/sources.list
echo 'APT::Get::Assume-Yes true;' > /etc/apt/apt.conf.d/unattended
printf '[global]\\nno-index = true\\nfind-links = /mnt/wheels\\ncompile = false\\n' > /etc/pip.conf
apt-get update
apt-get install sudo
cp -r /mnt/clone /root
"""


@contextlib.contextmanager
def fresh_host(suite=images.SUITE):
    """Boot a host that has never had the agent, with a clone of this checkout in /root."""
    with tempfile.TemporaryDirectory() as name:
        files = Path(name)
        _fetch_debs(files / "debs", suite)
        python = _fetch_python(files / "python") if suite == images.OLD_SUITE else None
        images.download_wheels(files / "wheels", python)
        images.run(
            *(sys.executable, "-m", "pip", "download", "--quiet", "--dest", files / "wheels"),
            *("libvirt-python", "setuptools", "wheel", "packaging"),
        )
        images.run("git", "clone", "--quiet", images.PROJECT, files / "clone")
        with booted_host(nvme_files=files, fresh=True, suite=suite) as host:
            host.run(LOCAL_SOURCES)
            yield host


def follow_steps(host, install=INSTALL):
    for line in install.splitlines():
        host.run(f"cd /root/clone; {line}", timeout_s=1800)
    # Nothing listens there. An agent must start with its broker down.
    filled_in = CONFIGURATION.replace("HOST", "127.0.0.1")
    host.run("sudo tee /etc/vnuioa/vnuioa.conf", stdin=filled_in.encode())
    host.run(START)


def _fetch_python(folder):
    images.run(
        *("micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"),
        *("--prefix", folder, "--relocate-prefix", "/mnt/python", "python=3.10", "pip"),
    )
    return folder / "bin/python"


def _fetch_debs(folder, suite):
    """Offer only what the README names, what Ansible needs of apt, and what those depend on."""
    packages = ["sudo", "python3-apt", *re.search(r"apt-get install (.*)", INSTALL)[1].split()]
    folder.mkdir()
    images.run_as_root(
        *("mmdebstrap", "--quiet", "--mode=root", "--variant=extract", "--skip=essential/unlink"),
        f"--include={' '.join(packages)}",
        f"--extract-hook=sync-out /var/cache/apt/archives {folder}",
        *(suite, os.devnull, *os.environ.get("VNUIOA_LAB_MIRROR", "").split()),
    )
    index = subprocess.check_output(["dpkg-scanpackages", "."], cwd=folder)
    (folder / "Packages").write_bytes(index)
