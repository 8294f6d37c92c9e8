"""libvirt's modular daemon, which EL 9 runs in place of libvirtd."""

import shutil
from pathlib import Path

from tests.lab import images

# virsh and the tests keep libvirtd's read-write socket, as under virtproxyd. The agent has no such
# help, since it opens only a read-only one.
TAKE_OVER = """
systemctl stop libvirtd.service 'libvirtd*.socket'
systemctl -q mask --runtime libvirtd.service
rm -f /run/libvirt/libvirt-*sock*
ln -s virtqemud-sock /run/libvirt/libvirt-sock
chmod +x /usr/sbin/virtqemud
systemctl daemon-reload
systemctl start virtqemud.socket virtqemud-ro.socket virtqemud.service
"""
HAND_BACK = """
systemctl stop virtqemud.service 'virtqemud*.socket'
rm -f /run/libvirt/libvirt-sock /run/libvirt/virtqemud-*sock* /run/systemd/system/virtqemud*
systemctl -q unmask --runtime libvirtd.service
systemctl start libvirtd.socket libvirtd-ro.socket libvirtd.service
"""


def built():
    """Return the directory that holds the daemon and its units, beside the image that they fit."""
    directory = images.host_image() / "virtqemud"
    if not directory.exists():
        building = directory.with_suffix(".building")
        shutil.rmtree(building, ignore_errors=True)
        building.mkdir()
        images.run_as_root(Path(__file__).with_name("build.sh"), building)
        building.rename(directory)
    return directory


def take_over(test):
    """Have it serve a test's host until the test ends."""
    for file in built().iterdir():
        folder = "/run/systemd/system" if file.suffix else "/usr/sbin"
        test.host.put(f"{folder}/{file.name}", file.read_bytes())
    test.addCleanup(test.host.run, HAND_BACK)
    test.host.run(TAKE_OVER)
