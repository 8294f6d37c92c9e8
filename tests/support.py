"""What several kinds of test need."""

import contextlib
import io
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from vnuioa_agent.cli import main
from vnuioa_demo.guest import nova_xml

PROJECT = Path(__file__).parent.parent
FIXTURES = PROJECT / "tests" / "fixtures"
BIN = Path(sys.executable).parent
SHARED = Path(os.environ.get("VNUIOA_SHARED") or PROJECT.parent / "shared")

needs_shared = unittest.skipUnless(
    SHARED.is_dir(), "the test data that others own is absent; name its directory in VNUIOA_SHARED"
)


def foreign_xml(name, vcpus, memory_mib=256):
    """Return the XML of a guest that Nova did not start."""
    return nova_xml(name, vcpus, memory_mib, {}).replace("openstack.org", "example.org")


def notification_samples():
    """Return the payload that the manual shows for each event type."""
    text, samples = (PROJECT / "docs/reference/notifications.md").read_text(), {}
    for heading, sample in re.findall(r"(?ms)^## (`.*?)$.*?^```json\n(.*?)```", text):
        samples.update(dict.fromkeys(re.findall("`(.*?)`", heading), json.loads(sample)))
    return samples


def shape(document):
    """Return a document's keys, with those of the first object in each of its lists."""
    listed = {k: v[0] for k, v in document.items() if isinstance(v, list) and v}
    return set(document), {k: set(v) for k, v in listed.items() if isinstance(v, dict)}


def commit_working_tree(directory):
    """Make a repository whose branch `main` holds this checkout's files as they are now."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=PROJECT, text=True).split("\0"):
        if (PROJECT / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(PROJECT / name, directory / name)
    git = ["git", "-C", directory, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in ("init -q -b main", "add -A", "commit -q -m test"):
        subprocess.run([*git, *arguments.split()], check=True)
    return directory


class Stream(io.StringIO):
    """Unlike its base, it can be patched to pass for a terminal."""


class TestCase(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def file(self, content, name="file"):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def vnuioa(self, *args):
        """Run the command line in this process, and return its exit code, stdout and stderr."""
        root, out, err = logging.getLogger(), Stream(), Stream()
        handlers, level = root.handlers[:], root.level
        try:
            with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
                code = main.main([str(arg) for arg in args])
        except SystemExit as stop:
            code = stop.code
        finally:
            root.handlers, root.level = handlers, level
        return code, out.getvalue(), err.getvalue()

    def vnuioa_json(self, *args):
        code, out, err = self.vnuioa(*args, "-f", "json")
        self.assertEqual(0, code, err)
        return json.loads(out)

    def assert_refused(self, result, *words):
        """Check for a non-zero exit, no output, and one line of error that has all the words."""
        code, out, err = result
        self.assertNotEqual(0, code)
        self.assertEqual("", out)
        self.assertEqual(1, len(err.splitlines()), err)
        for word in words:
            self.assertIn(str(word), err)
