"""Running commands in a directory outside the checkout."""

import subprocess

from tests import support


class CommandTestCase(support.TestCase):
    def call(self, *command):
        done = subprocess.run(command, capture_output=True, text=True, cwd=self.directory)
        return done.returncode, done.stdout, done.stderr

    def check_call(self, *command):
        code, out, err = self.call(*command)
        self.assertEqual(0, code, out + err)
        return out
