"""The set-up that the commands in tools/ share."""

import os
import subprocess
import sys

from tests import support

# It fails once with the given message, and then works.
APT = 'apt() { [[ -e $1 ]] || { touch "$1"; echo "E: $2"; return 100; }; }'


def shell(script, *arguments, **environment):
    command = ["bash", "-ec", f"source tools/lib.sh; {script}", "test", *arguments]
    done = subprocess.run(
        command, cwd=support.PROJECT, capture_output=True, text=True, env=os.environ | environment
    )
    return done.returncode, done.stdout, done.stderr


class PythonTest(support.TestCase):
    def find(self):
        return shell("PATH=$1; find_python 3.99", self.directory / "bin", PYENV_ROOT=self.directory)

    def test_a_shim_that_does_not_run_is_passed_over(self):
        self.file("#!/bin/sh\nexit 127\n", "bin/python3.99").chmod(0o755)
        self.assert_refused(self.find(), "install python3.99")
        python = self.directory / "versions/3.99.1/bin/python"
        python.parent.mkdir(parents=True)
        python.symlink_to(sys.executable)
        self.assertEqual((0, f"{python}\n", ""), self.find())


class AptTest(support.TestCase):
    def run_apt(self, message):
        script = f'{APT}; sleep() {{ :; }}; when_unlocked apt "$@"'
        code, _, err = shell(script, self.directory / "tried", message)
        return code, err

    def test_it_waits_while_another_holds_a_lock(self):
        self.assertEqual(
            (0, "Waiting for another apt to finish\n"),
            self.run_apt("Could not get lock /var/lib/apt/lists/lock"),
        )

    def test_any_other_failure_is_shown_at_once(self):
        self.assertEqual((1, "E: No such package\n"), self.run_apt("No such package"))
