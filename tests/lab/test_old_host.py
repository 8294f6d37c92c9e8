"""A host that is older than Ubuntu 22.04 and EL 9 in its libvirt, systemd and Python.

It runs Debian 11 on Linux 6.1, with libvirt 7.0, systemd 247 and Python 3.9. The agent gets a newer
Python, which comes from conda-forge, so these tests need micromamba.
"""

import atexit
import contextlib
import functools

from tests.lab import images, readme
from tests.lab.base import LabTestCase
from tests.lab.host import NIC_NODE
from tests.lab.role import RoleTestCase


@functools.cache
def old_host():
    """Boot it, and follow the README as the installation guide says to on EL 9."""
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    host = stack.enter_context(readme.fresh_host(images.OLD_SUITE))
    readme.follow_steps(host, readme.INSTALL.replace("python3 -m", f"{readme.ADDED_PYTHON} -m"))
    host.run("systemctl -q disable --now vnuioa-agent; rm /usr/local/sbin/vnuioa")
    return host


class UnitTest(LabTestCase):
    def lab_host(self):
        return old_host()

    def test_slow_it_reloads_places_and_moves_and_a_dead_agents_guest_is_released(self):
        guest = self.guest("floating", 2, vcpus=1)
        pid, as_nova_made = guest.view()["pid"], guest.cpusets()
        guest.start_traffic()
        self.start_agent("observe")
        self.wait_for_cycles(2)
        self.host.run("sed -i s/observe/enforce/ /etc/vnuioa/vnuioa.conf")
        self.host.run("systemctl reload vnuioa-agent")
        self.assert_arrived(guest, self.wait_for_move(guest), NIC_NODE)
        self.wait_for_lease(guest, NIC_NODE)

        later = self.guest("floating", None, vcpus=1)
        boot, *_ = self.wait_for("its placing", lambda: self.moves(later))
        self.assertEqual(("boot", "done"), (boot["trigger"], boot["status"]))
        self.assertEqual([], self.warnings())

        self.wait_for_lease(guest, NIC_NODE)
        self.host.run("echo broken >> /etc/vnuioa/vnuioa.conf; systemctl kill -s KILL vnuioa-agent")
        self.wait_for("its release", lambda: guest.cpusets() == as_nova_made)
        self.assert_ran_throughout(guest, pid)
        self.assertNotRegex(self.host.run("journalctl --boot"), r"vnuioa-agent\.service:\d+:")


class RoleTest(RoleTestCase):
    def lab_host(self):
        return old_host()

    def test_slow_the_default_python_is_refused_and_another_is_used(self):
        self.lay_out_nova()
        self.assertIn("name Python 3.10 or later in vnuioa_agent_python", self.play().stdout)
        self.variables["python"] = readme.ADDED_PYTHON
        self.enforce()
        self.remove()
