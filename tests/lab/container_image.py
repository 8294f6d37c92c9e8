"""The agent's image, built from this checkout with Buildah, on a base that needs no registry."""

import hashlib
import os
import tempfile
from pathlib import Path

from tests import support
from tests.lab import images

NAME = "localhost/vnuioa"
CACHE = images.CACHE.parent / "container"
STORE = "/var/lib/containers/storage"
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
    if engine == "docker":
        if not host.run(f"docker images --quiet {NAME}"):
            _send(host, archive(), "/var/tmp/image.tar")
            host.run("docker load --quiet --input /var/tmp/image.tar; rm /var/tmp/image.tar")
    elif NAME not in host.run(f"cat {STORE}/overlay-images/images.json || true"):
        # Under emulation `podman load` takes many minutes, so Podman gets a store that is filled.
        host.run(f"! mountpoint -q {STORE} || umount --recursive {STORE}; mkdir -p {STORE}")
        _send(host, _store(), "/var/tmp/store")
        host.run(f"mount -o loop /var/tmp/store {STORE}; rm /var/tmp/store")
    # Its page cache would take the free memory that moves need.
    host.run("sync; echo 1 > /proc/sys/vm/drop_caches")


def _store():
    """Return a file system with a store that has loaded the archive, for Podman's use."""
    store = archive().with_suffix(".ext4")
    if not store.exists():
        root, building = CACHE / "loaded", store.with_suffix(".building")
        images.run_as_root("rm", "-rf", root)
        _buildah("pull", "--quiet", f"docker-archive:{archive()}", root=root)
        building.write_bytes(b"")
        size = f"{archive().stat().st_size * 3 // 2 >> 20}M"
        images.run_as_root(
            "/sbin/mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", root, building, size
        )
        images.run_as_root("rm", "-rf", root)
        building.rename(store)
    return store


def _send(host, file, target):
    """Pass a file through the blank NVMe disk, as ssh under emulation would take many minutes."""
    disk = host.directory / "nvme"
    size = disk.stat().st_size
    host.run(f": > {target}")
    with file.open("rb") as source, disk.open("r+b", buffering=0) as blank:
        while part := source.read(size):
            os.pwrite(blank.fileno(), part, 0)
            flags = "iflag=direct oflag=append,direct conv=notrunc"
            host.run(f"dd if=/dev/nvme0n1 of={target} bs=4M {flags}")
        os.pwrite(blank.fileno(), bytes(size), 0)
    host.run(f"truncate --size {file.stat().st_size} {target}")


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
        images.run_as_root(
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


def _buildah(*arguments, root=CACHE / "storage"):
    places = ("--root", root, "--runroot", root.with_suffix(".run"))
    images.run_as_root("buildah", "--storage-driver=overlay", *places, *arguments)


if __name__ == "__main__":
    print(f"The agent's image is {archive()}")
