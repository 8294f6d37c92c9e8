"""Plant faults in the deciding, accounting and applying code with mutmut, and count those caught.

A fault that survives has run every test that reaches it, so trying them all takes hours.
"""

import argparse
import collections
import json
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

_PROJECT = Path(__file__).parent.parent
_COPY = _PROJECT / ".tox/mutated"
_PACKAGES = ("vnuioa_agent", "vnuioa_demo", "benchmarks", "tests")
_MODULES = ("policies.*", "decide.*", "enforce.*")
_TARGET = 0.9
_QUICK = "not DayTest and not test_stateful"
_CONFIGURATION = """
[tool.mutmut]
source_paths = ["vnuioa_agent"]
only_mutate = {files}
also_copy = ["vnuioa_demo", "benchmarks"]
pytest_add_cli_args_test_selection = [
    "tests/unit/decide",
    "tests/unit/enforce",
    "tests/unit/policies",
    "tests/unit/cli/test_display.py",
    "tests/unit/cli/test_move.py",
    "tests/unit/cli/test_pause.py",
    "tests/unit/sampler/test_host_habits.py",
]
pytest_add_cli_args = ["-p", "no:cacheprovider", "--tb=no", "--assert=plain", "-k", "{quick}"]
use_git_change_detection = false
"""
_PROPERTY = re.compile(r"^    @((?:functools\.cached_)?property)\n    def (\w+)\(self\)", re.M)
# pytest's status for a failed test or an error, and the signals of mutmut's time limit.
_CAUGHT = {1, 2, 3, -9, -24}


def _copy_project() -> None:
    """mutmut skips decorated functions, so each property becomes a call of a plain method."""
    shutil.rmtree(_COPY, ignore_errors=True)
    for package in _PACKAGES:
        shutil.copytree(_PROJECT / package, _COPY / package, ignore=shutil.ignore_patterns("*.pyc"))
    for path in (_COPY / "vnuioa_agent").rglob("*.py"):
        plain = r"    \2 = \1(lambda self: self.get_\2())\n\n    def get_\2(self)"
        path.write_text(_PROPERTY.sub(plain, path.read_text()))


def _mutmut(*arguments: str) -> bool:
    with (_COPY / "mutmut.log").open("a") as log:
        command = [sys.executable, "-m", "mutmut", "run", *arguments]
        return not subprocess.run(command, cwd=_COPY, stdout=log, stderr=log).returncode


def _statuses() -> dict[str, dict[str, int | None]]:
    """Return how each mutant's tests ended, by package."""
    found: dict[str, dict[str, int | None]] = collections.defaultdict(dict)
    for path in sorted(_COPY.glob("mutants/**/*.meta")):
        for name, status in json.loads(path.read_text())["exit_code_by_key"].items():
            found[name.split(".")[1]][name] = status
    return found


def main() -> int:
    """Print the share that was caught in each package, and fail if any is under the target."""
    parser = argparse.ArgumentParser(prog="tools/test mutants", description=__doc__)
    parser.add_argument("modules", nargs="*", default=_MODULES, help="such as decide.leases")
    parser.add_argument("--sample", type=int, help="try only so many in each package")
    parser.add_argument("--seed", type=int, default=0, help="which draws the sample")
    args = parser.parse_args()
    _copy_project()
    files = [f"vnuioa_agent/{module.replace('.', '/')}.py" for module in args.modules]
    configuration = _CONFIGURATION.format(files=json.dumps(files), quick=_QUICK)
    (_COPY / "pyproject.toml").write_text(configuration)
    chosen, draw = [], random.Random(args.seed)
    if args.sample:
        _mutmut("no-such-mutant")  # It lists the mutants before it finds that none matches.
        for names in _statuses().values():
            chosen += draw.sample(sorted(names), min(args.sample, len(names)))
    if not _mutmut(*chosen):
        sys.exit(f"mutmut failed; see {_COPY}/mutmut.log")
    survivors, shares = [], []
    for package, statuses in _statuses().items():
        tried = [name for name in statuses if name in chosen or not chosen]
        survivors += (left := [f"{name}\n" for name in tried if statuses[name] not in _CAUGHT])
        shares.append(1 - len(left) / len(tried))
        print(f"{package:10} {shares[-1]:4.0%} caught of {len(tried)}, out of {len(statuses)}")
    (_COPY / "survivors").write_text("".join(survivors))
    print(f"The others are listed in {_COPY}/survivors. There, 'mutmut show NAME' shows one.")
    return min(shares) < _TARGET


if __name__ == "__main__":
    sys.exit(main())
