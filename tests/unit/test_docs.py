"""The manual, held to the code."""

import re

from tests import support

DOCS = support.PROJECT / "docs"


class PromisesTest(support.TestCase):
    def test_each_promise_names_tests_that_exist(self):
        rows = re.findall(r"^\| (?!It never).*", (DOCS / "promises.md").read_text(), re.M)
        self.assertTrue(rows)
        for row in rows:
            named = re.findall(r"`(\S+\.py): (\w+)`", row)
            self.assertTrue(named, row)
            for path, name in named:
                source = (support.PROJECT / "tests" / path).read_text()
                self.assertTrue(f"def {name}(" in source, (path, name))
