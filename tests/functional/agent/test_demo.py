import json
import subprocess

from tests import support
from vnuioa_demo.command import Demo


class DemoTest(support.TestCase):
    def test_it_shows_better_placement_a_relieved_node_and_a_burst_let_go(self):
        (self.directory / ".tox").mkdir()
        done = subprocess.run(
            [support.BIN / "vnuioa", "demo", "--report", ".tox/report.html", "-f", "json"],
            capture_output=True,
            text=True,
            cwd=self.directory,
        )
        self.assertEqual((0, ""), (done.returncode, done.stderr))
        story = json.loads(done.stdout)
        for boot in story["boots"]:
            stock, ours = boot["stock"], boot["vnuioa"]
            self.assertEqual(ours["workload"] == "io", ours["score"] > stock["score"], boot)
        self.assertGreater(max(story["overload"]["load_before"]), 0.8)
        self.assertLessEqual(max(story["overload"]["load_after"]), 0.8)
        seconds = story["burst"]["seconds"]
        self.assertEqual([True] + [False] * 5, [second["leased"] for second in seconds])
        self.assertEqual([False] + [True] * 5, [second["cpus"] == 4 for second in seconds])

        self.assertRegex((self.directory / story["report"]).read_text(), "(?s)SIMULATED.*is better")
        text = "\n\n".join(Demo(None, None).render(story))
        self.assertIn("SIMULATED", text)
        self.assertIn(text, (support.FIXTURES / "demo.txt").read_text())
