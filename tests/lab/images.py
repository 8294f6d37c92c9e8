"""What the lab runs, built from this checkout: the host's disk, the guest and the wheel."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

HERE = Path(__file__).parent
PROJECT = HERE.parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vnuioa" / "lab"
SUITE_OF_KERNEL = {"6.1": "bookworm", "6.12": "trixie", "newest": "trixie-backports"}
SUITE, OLD_SUITE = "bookworm", "bullseye"


def run(*command):
    subprocess.run(command, check=True, stdout=sys.stderr)


def run_as_root(*command):
    run(*(("sudo", "--preserve-env=VNUIOA_LAB_MIRROR") if os.geteuid() else ()), *command)


def requirements():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    wanted = project["dependencies"] + project["optional-dependencies"]["agent"]
    # libvirt-python has no wheels, so the lab takes Debian's build of it.
    return [name for name in wanted if not name.startswith("libvirt-python")]


def download_wheels(directory, python=None):
    """Fetch the agent's dependencies for any of the lab's hosts, and for its Python or this one."""
    run(
        *(python or sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"),
        *(() if python else ("--python-version=3.11",)),
        *("--dest", directory),
        *(f"--platform=manylinux{tag}_x86_64" for tag in ("2014", "_2_28")),
        *requirements(),
    )


def digest(directory, *names):
    """Return what changes with an image's inputs: these files and names, and our requirements."""
    found = hashlib.sha256(repr([*names, *requirements()]).encode())
    for path in sorted(directory.rglob("*")):
        if path.is_file():
            found.update(path.name.encode() + path.read_bytes())
    return found.hexdigest()[:12]


def host_image(suite=SUITE):
    """Return the directory that holds a host's image, building it if its inputs changed."""
    kernel = os.environ.get("VNUIOA_LAB_KERNEL", "6.1") if suite == SUITE else "6.1"
    suites = suite, SUITE_OF_KERNEL[kernel]
    image = CACHE / digest(HERE / "image", *suites)
    if image.exists():
        return image

    building = image.with_suffix(".building")
    shutil.rmtree(building, ignore_errors=True)
    building.mkdir(parents=True)
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", building / "key")
    if suite == SUITE:
        download_wheels(building / "wheels")
    run_as_root(HERE / "image" / "build.sh", building, *suites)
    return building.rename(image)


def qemu_command(image):
    """Return the command for the QEMU unpacked beside an image, which brings its own libraries."""
    usr = image / "qemu" / "usr"
    libraries = usr / "lib" / "x86_64-linux-gnu"
    return [
        *("env", f"QEMU_MODULE_DIR={libraries}/qemu"),
        *(libraries / "ld-linux-x86-64.so.2", "--library-path", libraries),
        *(
            usr / "bin" / "qemu-system-x86_64",
            "-L",
            usr / "share/qemu",
            "-L",
            usr / "share/seabios",
        ),
    ]


def guest_kernel(directory):
    kernel = directory / "guest.elf"
    run(
        *("gcc", "-m32", "-O1", "-Wall", "-Werror", "-ffreestanding", "-nostdlib", "-static"),
        *("-fno-pic", "-no-pie", "-fno-stack-protector", "-fcf-protection=none"),
        *("-mgeneral-regs-only", "-Wl,--build-id=none", "-T", HERE / "guest" / "guest.ld"),
        *sorted((HERE / "guest").glob("*.[cS]")),
        *("-o", kernel),
    )
    return kernel


def wheel(directory):
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", directory, PROJECT)
    return next(directory.glob("vnuioa-*.whl"))


if __name__ == "__main__":
    print(f"The lab's image is in {host_image()}")
