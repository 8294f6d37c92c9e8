"""The manual's way to install beside a distribution's packages, on this machine's own Python."""

import re
import sys

from tests import support
from tests.install.base import CommandTestCase

# The commands see an empty /usr/local of their own, and only the distribution's programs.
PRIVATE = ("unshare", "--map-root-user", "--mount", "sh", "-ec")
SET_UP = "mount --bind local /usr/local; export PATH=/usr/sbin:/usr/bin; unset PYTHONPATH"
PLUGIN = """
import importlib.metadata, importlib.util, vnuioa_agent.model.scheduling.forecast
print(*importlib.metadata.entry_points(group="nova.api.extra_spec_validators").names)
print(importlib.util.find_spec("vnuioa_nova.weigher").origin)
"""


class DistributionTest(CommandTestCase):
    def private(self, line, *arguments):
        return *PRIVATE, f"{SET_UP}; {line}", "sh", *arguments

    def files(self):
        return [path for path in (self.directory / "local").rglob("*") if path.is_file()]

    def test_it_adds_and_removes_only_our_files_where_pip_refuses_to_write(self):
        (self.directory / "local").mkdir()
        if self.call(*self.private("ls /usr/lib*/python3*/EXTERNALLY-MANAGED"))[0]:
            self.skipTest("this needs user namespaces, and a Python that its distribution guards")
        page = (support.PROJECT / "docs/getting-started/install.md").read_text()
        install, remove = re.findall("(?m)^sudo (env PIP_.*)", page)
        clone = support.commit_working_tree(self.directory / "clone")
        self.check_call(sys.executable, "-m", "pip", "wheel", "--no-deps", clone)

        _, _, refusal = self.call(*self.private("pip install --no-deps vnuioa-*.whl"))
        self.assertIn("externally-managed-environment", refusal)

        self.check_call(*self.private(install))
        self.assertEqual(
            [], [p for p in self.files() if "/vnuioa" not in str(p).rpartition("/local")[2]]
        )
        names, origin = self.check_call(*self.private('python3 -c "$1"', PLUGIN)).splitlines()
        self.assertIn("vnuioa", names.split())
        self.assertTrue(origin.startswith("/usr/local/"), origin)

        self.check_call(*self.private(remove))
        self.assertEqual([], self.files())
