"""Installing into Nova's own environment. `tools/test nova` runs this for each release."""

import importlib.metadata
import json
import sys
import venv
from pathlib import Path

from tests import support
from tests.install.base import CommandTestCase
from tests.placement import Placement, free_port

CONSTRAINTS = Path(sys.prefix) / "constraints.txt"


class BesideNovaTest(CommandTestCase):
    def installed(self):
        listed = self.check_call("uv", "pip", "list", "--python", "nova", "--format=json")
        return {entry["name"]: entry["version"] for entry in json.loads(listed)}

    def install(self, *arguments):
        """Install with the pip that Python came with, and return what that added."""
        before = self.installed()
        self.check_call("nova/bin/pip", "install", "--no-compile", *arguments)
        after = self.installed()
        self.assertEqual({}, {n: (v, after.get(n)) for n, v in before.items() if after.get(n) != v})
        self.assertIn("vnuioa", added := after.keys() - before.keys())
        return added

    def test_nothing_of_novas_changes_with_its_constraints_or_without(self):
        self.check_call(
            "uv",
            "build",
            "--wheel",
            "-o",
            ".",
            support.commit_working_tree(self.directory / "clone"),
        )
        (wheel,) = self.directory.glob("vnuioa-*.whl")

        # Nova alone, as the test tools would hide a library that we have to bring.
        venv.create(self.directory / "nova", symlinks=True, with_pip=True)
        nova = f"nova=={importlib.metadata.version('nova')}"
        self.check_call("uv", "pip", "install", "--python", "nova", "-c", CONSTRAINTS, nova)
        added = self.install("-c", CONSTRAINTS, wheel)
        self.check_call("uv", "pip", "uninstall", "--python", "nova", *added)
        self.install(wheel)

        url = Placement(self).url
        conf = self.file(
            f"[DEFAULT]\ntransport_url = rabbit://127.0.0.1:{free_port()}\n"
            f"[placement]\nauth_type = admin_token\ntoken = admin\nendpoint = {url}"
        )
        fleet = self.check_call("nova/bin/vnuioa", "fleet", "--config-file", conf)
        self.assertIn("no compute node", fleet)
        openrc = ("OS_AUTH_TYPE=admin_token", "OS_TOKEN=admin", f"OS_ENDPOINT={url}")
        pruned = self.check_call("env", *openrc, "nova/bin/vnuioa", "prune", "--all")
        self.assertEqual("Nothing to prune.\n", pruned)
        self.assert_refused(
            self.call("nova/bin/vnuioa", "status", "--config-file", conf, "--host", "compute-1"),
            "Connection refused",
        )
