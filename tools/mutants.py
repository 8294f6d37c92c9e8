"""Plant faults in the deciding, accounting and applying code with mutmut, and count those caught.

Usage: tools/test mutants [MODULE...]    such as `decide.leases`; the default is all of them
"""

import collections
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

_PROJECT = Path(__file__).parent.parent
_COPY = _PROJECT / ".tox/mutated"
_PACKAGES = ("vnuioa_agent", "vnuioa_demo", "tests")
_MODULES = ("decide.*", "enforce.leases", "enforce.limits", "enforce.page_copy", "model.record")
_TARGET = 0.9
# Each mutant that survives has run every test that reaches it, so only the quick ones are used.
_CONFIGURATION = """
[tool.mutmut]
source_paths = ["vnuioa_agent"]
only_mutate = {files}
also_copy = ["vnuioa_demo"]
pytest_add_cli_args_test_selection = [
    "tests/unit/decide",
    "tests/unit/model/test_record.py",
    "tests/unit/enforce/test_cpusets.py",
    "tests/unit/enforce/test_page_copy.py",
    "tests/unit/enforce/test_limits.py",
]
pytest_add_cli_args = ["-p", "no:cacheprovider", "--tb=no", "--assert=plain"]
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


def main(modules: list[str]) -> int:
    """Print the share that was caught in each module, and fail if the whole is under the target."""
    _copy_project()
    files = [f"vnuioa_agent/{module.replace('.', '/')}.py" for module in modules or _MODULES]
    (_COPY / "pyproject.toml").write_text(_CONFIGURATION.format(files=json.dumps(files)))
    with (_COPY / "mutmut.log").open("w") as log:
        command = [sys.executable, "-m", "mutmut", "run"]
        if subprocess.run(command, cwd=_COPY, stdout=log, stderr=log).returncode:
            sys.exit(f"mutmut failed; see {log.name}")
    caught: dict[str, list[bool]] = collections.defaultdict(list)
    survivors = []
    for path in sorted(_COPY.glob("mutants/**/*.meta")):
        for name, status in json.loads(path.read_text())["exit_code_by_key"].items():
            caught[name.rpartition(".")[0]].append(status in _CAUGHT)
            survivors += [] if status in _CAUGHT else [f"{name}\n"]
    (_COPY / "survivors").write_text("".join(survivors))
    every = [each for module in caught.values() for each in module]
    for module, results in (*caught.items(), ("all", every)):
        print(
            f"{module:40} {sum(results):5} of {len(results):5} {sum(results) / len(results):5.0%}"
        )
    print(f"The others are listed in {_COPY}/survivors. There, 'mutmut show NAME' shows one.")
    return sum(every) < _TARGET * len(every)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
