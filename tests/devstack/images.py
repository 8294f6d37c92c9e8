"""The image of DevStack's hosts: Debian, the user's clones, and what they need from pip.

The hosts have no route out, so the image already holds the packages, the Python environments, their
bytecode and Neutron's sample files. DevStack itself is unchanged, and runs offline except for
plugins. The controller boots the image's tree, and the compute node a disk that is made from it.
"""

import os
import shutil
import subprocess
from pathlib import Path

from tests.lab import images as lab

HERE = Path(__file__).parent
CACHE = lab.CACHE.with_name("devstack")
PROJECTS = ("devstack", "requirements", "keystone", "glance", "placement", "neutron", "nova")
BUILD_REQUIREMENTS = ("setuptools",)


def build(directory, branch):
    """Take each step that an earlier run has not finished with the same inputs."""
    directory.mkdir(parents=True, exist_ok=True)
    inputs = lab.digest(HERE / "image", lab.digest(lab.HERE / "image" / "overlay"))
    for step in ("sources", "debian", "python", "disk", "qemu"):
        done = directory / f"{step}.done"
        if done.exists() and done.read_text() == inputs:
            continue
        done.unlink(missing_ok=True)
        print(f"Building the image: {step}", flush=True)
        if step == "sources":
            _gather_sources(directory, branch)
        else:
            alone = ("unshare", "--mount-proc", "--pid", "--kill-child")
            lab.run(*alone, HERE / "image" / "build.sh", directory, step)
        done.write_text(inputs)


def _gather_sources(directory, branch):
    base = os.environ.get("GIT_BASE", "")
    if not base.startswith("file://"):
        raise SystemExit(
            f"Set GIT_BASE to file:///DIR, where DIR/openstack has clones of {', '.join(PROJECTS)}"
        )
    shutil.rmtree(directory / "sources", ignore_errors=True)
    for name in PROJECTS:
        # Deep enough for pbr to find the last release's tag on a stable branch.
        clone = ("git", "clone", "--quiet", "--depth=100", "--branch", branch)
        if subprocess.call([*clone, f"{base}/openstack/{name}", directory / "sources" / name]):
            raise SystemExit(f"Cannot clone the branch {branch} of {base}/openstack/{name}")
    wanted = [*lab.requirements(), *BUILD_REQUIREMENTS]
    (directory / "plugin-requirements.txt").write_text("\n".join(wanted))
    if not (directory / "key").exists():
        lab.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", directory / "key")
