"""The cloud's processes, each with a log and a process group of its own."""

import contextlib
import os
import signal
import socket
import subprocess
import time

WAIT_S = 300


class Processes:
    def __init__(self, directory, environment):
        self.directory, self.environment = directory, environment
        self.running, self._commands = {}, {}

    def start(self, name, *command, **environment):
        """Start a process or, given no command, start it again."""
        if command:
            self._commands[name] = command, environment
        command, environment = self._commands[name]
        with (self.directory / f"{name}.log").open("a") as log:
            self.running[name] = subprocess.Popen(
                ["setpriv", "--pdeathsig", "TERM", *map(str, command)],
                env={**self.environment, **{k: str(v) for k, v in environment.items()}},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.directory,
                start_new_session=True,
            )

    def stop(self, name, how=signal.SIGKILL):
        process = self.running.pop(name)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, how)
        process.wait(WAIT_S)

    def stop_all(self):
        for name in reversed(list(self.running)):
            self.stop(name)

    def run(self, *command, check=True, **environment):
        """Run a command to its end."""
        done = subprocess.run(
            list(map(str, command)),
            env={**self.environment, **environment},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            cwd=self.directory,
            timeout=3 * WAIT_S,
        )
        if check and done.returncode:
            raise AssertionError(f"{command} failed: {done.stdout[-3000:]}{done.stderr[-3000:]}")
        return done

    def log(self, name):
        return (self.directory / f"{name}.log").read_text(errors="replace")

    def wait_for(self, what, probe, timeout_s=WAIT_S):
        """Return the probe's first true result. The limit only ends a hang."""
        deadline = time.monotonic() + timeout_s
        while not (result := probe()):
            for name, process in self.running.items():
                if process.poll() is not None:
                    raise AssertionError(f"{name} has ended: {self.log(name)[-3000:]}")
            if time.monotonic() > deadline:
                ends = "".join(f"\n--- {name}\n{self.log(name)[-1500:]}" for name in self.running)
                raise AssertionError(f"still waiting for {what} after {timeout_s} s{ends}")
            time.sleep(0.3)
        return result

    def wait_for_port(self, port):
        def answers():
            with socket.socket() as probe:
                return not probe.connect_ex(("127.0.0.1", port))

        self.wait_for(f"port {port}", answers)
