"""Running one of the probes, each of which is a short process of its own."""

import subprocess
import sys

from vnuioa_agent.model.errors import Error, one_line

_TIMEOUT_S = 300


def run(module: str, cpu: int, *arguments: int) -> bytes:
    """Start a module on a CPU, and return what it prints, or raise Error."""
    # taskset keeps even the interpreter's start off the CPUs that are not ours to use.
    command = ["taskset", "--cpu-list", str(cpu), sys.executable, "-m", module]
    command += map(str, arguments)
    try:
        # With -m, Python imports from the working directory, so that must be one of root's.
        done = subprocess.run(command, cwd="/", capture_output=True, timeout=_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Error(f"the probe on CPU {cpu} did not run: {error}") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Error(f"the probe on CPU {cpu} failed: {one_line(cause or done.returncode)}")
    return done.stdout
