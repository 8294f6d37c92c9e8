"""The agent's image, built from this checkout with Buildah, on a base that needs no registry."""

import hashlib
import os
import tempfile
from pathlib import Path

from tests import support
from tests.lab import images

NAME = "localhost/vnuioa"
CACHE = images.CACHE.parent / "container"
CONTAINERFILE = "etc/container/Containerfile"
INPUTS = (CONTAINERFILE, "etc/container/*.sh", "pyproject.toml", "setup.*", "vnuioa_*/**/*.py")
# Their tags keep these stages' layers for the next build, when the others are pruned.
SLOW_STAGES = ("compiler", "runtime")


def archive():
    """Return a file for `podman load` or `docker load`, building it if its inputs changed."""
    digest = hashlib.sha256()
    for path in sorted(path for pattern in INPUTS for path in support.PROJECT.glob(pattern)):
        digest.update(path.name.encode() + path.read_bytes())
    image = CACHE / f"agent-{digest.hexdigest()[:12]}.tar"
    if not image.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        for old in CACHE.glob("agent-*"):
            old.unlink()
        building = image.with_suffix(".building")
        _build(building)
        building.rename(image)
    return image


def load(host, engine):
    """Give an engine on the lab host the image, unless it has it."""
    if not host.run(f"{engine} images --quiet {NAME}"):
        host.run(f"{engine} load --quiet", stdin=archive().read_bytes())
        # Its page cache would take the free memory that moves need.
        host.run("sync; echo 1 > /proc/sys/vm/drop_caches")


def _build(target):
    options = ["--layers", "--isolation=chroot", "--format=docker", "--pull-never"]
    options += [f"--build-arg=BASE=docker-archive:{_base()}", *_pip_options()]
    with tempfile.TemporaryDirectory() as directory:
        # In a linked worktree, .git points to a place that the build cannot see.
        context = support.commit_working_tree(Path(directory))
        build = ["build", *options, "--file", context / CONTAINERFILE]
        for stage in SLOW_STAGES:
            _buildah(*build, "--target", stage, "--tag", f"{NAME}-{stage}", context)
        _buildah(*build, "--tag", NAME, context)
    _buildah("push", "--quiet", NAME, f"docker-archive:{target}:{NAME}:latest")
    _buildah("rmi", "--prune")


def _base():
    """Return an archive of an image like debian:12-slim."""
    base = CACHE / "base.tar"
    if not base.exists():
        files, building = CACHE / "files.tar", base.with_suffix(".building")
        mirror = os.environ.get("VNUIOA_LAB_MIRROR")
        _as_root(
            *("mmdebstrap", "--mode=root", "--variant=minbase", "--dpkgopt=force-unsafe-io"),
            *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "locale", "man")),
            *("bookworm", files, *filter(None, [mirror])),
        )
        building.unlink(missing_ok=True)
        _buildah("rm", "--all")
        _buildah("from", "--name=base", "scratch")
        _buildah("add", "base", files, "/")
        _buildah("commit", "--rm", "base", f"docker-archive:{building}")
        files.unlink()
        building.rename(base)
    return base


def _pip_options():
    """Have the build reach PyPI as this machine's pip does."""
    if index := os.environ.get("PIP_INDEX_URL"):
        yield f"--build-arg=PIP_INDEX_URL={index}"
    if certificates := os.environ.get("PIP_CERT"):
        yield f"--volume={certificates}:/run/pip.crt:ro"
        yield "--build-arg=PIP_CERT=/run/pip.crt"


def _buildah(*arguments):
    _as_root("buildah", "--root", CACHE / "storage", "--runroot", CACHE / "run", *arguments)


def _as_root(*command):
    images.run(*(["sudo"] if os.geteuid() else []), *command)


if __name__ == "__main__":
    print(f"The agent's image is {archive()}")
