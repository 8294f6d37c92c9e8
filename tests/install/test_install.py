"""The package as users get it: in a new environment, outside the checkout."""

import sys
import venv

from tests import support
from tests.install.base import CommandTestCase


class InstallTest(CommandTestCase):
    def setUp(self):
        super().setUp()
        self.repository = support.commit_working_tree(self.directory / "repository")
        venv.create(self.directory / "venv", with_pip=True)
        self.bin = self.directory / "venv" / "bin"

    def check_demo(self):
        code, out, err = self.call(self.bin / "vnuioa", "demo")
        self.assertEqual((0, ""), (code, err))
        self.assertIn(out, (support.FIXTURES / "demo.txt").read_text())

    def test_from_a_wheel_plain_and_then_with_the_demo(self):
        self.check_call(sys.executable, "-m", "pip", "wheel", "--no-deps", self.repository)
        (wheel,) = self.directory.glob("vnuioa-*.whl")

        # Wheels only, so no compiler can have been needed.
        self.check_call(self.bin / "pip", "install", "--only-binary=:all:", wheel)
        self.assertNotIn("\nnova==", self.check_call(self.bin / "pip", "freeze"))
        snapshot = support.FIXTURES / "snapshot-1.json"
        self.assertIn(
            "move to 0", self.check_call(self.bin / "vnuioa", "plan", "--snapshot", snapshot)
        )
        self.assert_refused(self.call(self.bin / "vnuioa", "demo"), "'demo' extra")
        self.assert_refused(self.call(self.bin / "vnuioa-agent"), "'agent' extra")

        self.check_call(self.bin / "pip", "install", f"{wheel}[demo]")
        self.check_demo()

    def test_from_a_git_url(self):
        # Before version 24, pip refuses this kind of URL unless it names a host.
        url = f"git+file://localhost{self.repository}"
        self.check_call(self.bin / "pip", "install", f"vnuioa[demo] @ {url}")
        self.check_demo()
