"""Our template overrides, rendered by Kolla itself."""

import os
import subprocess
import sys
import unittest

from tests import support

KOLLA = os.environ.get("KOLLA_DIR")
SOURCE = "git+https://git.example.org/vnuioa"


@unittest.skipUnless(KOLLA, "name a checkout of Kolla, with its requirements, in KOLLA_DIR")
class KollaTest(support.TestCase):
    def test_only_the_scheduler_and_the_api_get_the_plugin_while_they_are_still_root(self):
        overrides = support.PROJECT / "etc/container/kolla-overrides.j2"
        command = [sys.executable, "-m", "kolla.cmd.build", "--template-only", "--base", "debian"]
        command += ["--template-override", overrides, "--work-dir", self.directory]
        environment = {**os.environ, "VNUIOA_SOURCE": SOURCE, "PBR_VERSION": "0.0.0"}
        subprocess.run(command, cwd=KOLLA, env=environment, check=True)
        texts = {p.parent.name: p.read_text() for p in self.directory.rglob("Dockerfile")}
        ours = {name: text for name, text in texts.items() if "vnuioa" in text}
        self.assertEqual({"nova-api", "nova-scheduler"}, ours.keys())
        for text in ours.values():
            before_user = text.partition("USER nova")[0]
            self.assertIn(f"-c /requirements/upper-constraints.txt {SOURCE}", before_user)
