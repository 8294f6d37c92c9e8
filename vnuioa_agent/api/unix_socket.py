"""The agent's Unix socket. Its file mode admits root and the agent's group, and nobody else.

A request is one line of JSON with `method`, `args` and who it is `by`. The answer has `result` or
`error`.
"""

import contextlib
import json
import logging
import os
import socket
import socketserver
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vnuioa_agent.model.errors import Error, Unavailable, one_line

LOG = logging.getLogger(__name__)

METHODS = ("status", "explain", "history", "pause", "resume", "release")
# No call on the bus confines or moves a guest.
_LOCAL_METHODS = ("move", "move_progress")
_MAX_REQUEST_BYTES = 1 << 16
_TIMEOUT_S = 20


class NoAgent(Unavailable):
    """Nothing listens on the socket."""


def socket_path(root: Path) -> Path:
    """Return where the agent of the host under `root` listens."""
    return root / "run/vnuioa/agent.sock"


def invoke(api: object, method: str, args: Mapping[str, object], by: str) -> Any:
    """Call one of the API's methods. Only a pause and its end depend on who asks."""
    return getattr(api, method)(**args, **({"by": by} if method in ("pause", "resume") else {}))


class Server(socketserver.ThreadingUnixStreamServer):
    """Make it while holding the host's lock, and before any thread is started."""

    daemon_threads = True
    api: object

    def __init__(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        mask = os.umask(0o117)
        try:
            super().__init__(str(path), _Handler)
        finally:
            os.umask(mask)

    def answer_with(self, api: object) -> None:
        """Start answering, from threads of its own."""
        self.api = api
        threading.Thread(target=self.serve_forever, args=(60,), name="socket", daemon=True).start()


class _Handler(socketserver.StreamRequestHandler):
    server: Server
    timeout = _TIMEOUT_S

    def handle(self) -> None:
        try:
            request = json.loads(self.rfile.readline(_MAX_REQUEST_BYTES))
            if request["method"] not in (*METHODS, *_LOCAL_METHODS):
                raise Error(f"this agent has no {request['method']}; restart it after an upgrade")
            method, args, by = request["method"], request["args"], request.get("by", "")
            answer = {"result": invoke(self.server.api, method, args, by)}
        except (Error, OSError) as error:
            answer = {"error": one_line(error)}
        except Exception as error:
            LOG.debug("A request raised", exc_info=True)
            answer = {"error": f"the agent cannot answer that: {one_line(repr(error))}"}
        with contextlib.suppress(OSError):
            self.wfile.write(json.dumps(answer).encode())


def ask(path: Path, method: str, args: Mapping[str, object], by: str = "") -> Any:
    """Return the running agent's answer."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_TIMEOUT_S)
        try:
            connection.connect(str(path))
            connection.sendall(
                json.dumps({"method": method, "args": args, "by": by}).encode() + b"\n"
            )
            with connection.makefile("rb") as stream:
                answer = json.load(stream)
        except (FileNotFoundError, ConnectionRefusedError):
            raise NoAgent("no agent is running") from None
        except PermissionError:
            raise Error("only root and the agent's group may ask it; use sudo") from None
        except (OSError, ValueError) as error:
            cause = f"the agent did not answer ({error}); see 'systemctl status vnuioa-agent'"
            raise Unavailable(cause) from None
    if "error" in answer:
        raise Error(answer["error"])
    return answer["result"]
