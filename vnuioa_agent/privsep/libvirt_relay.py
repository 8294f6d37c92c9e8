"""Reaching libvirt's read-only socket as root, on behalf of the daemon.

Kolla's libvirtd asks polkit about every client but root, and has no polkit to ask. It also refuses
an account that its container lacks. The connection stays read-only, whoever opens it.
"""

import contextlib
import os
import socket
import threading
from pathlib import Path

LOCAL_QEMU = "qemu:///system"
_SOCKETS = ("run/libvirt/virtqemud-sock-ro", "run/libvirt/libvirt-sock-ro")


class LibvirtRelay:
    """Make it before the helper is forked, and call `start` in the helper."""

    def __init__(self, root: Path) -> None:
        self._root, self.path = root, root / "run/vnuioa/libvirt-sock-ro"
        self.uri = f"qemu+unix:///system?socket={self.path}"
        self.path.unlink(missing_ok=True)
        self._listener = socket.socket(socket.AF_UNIX)
        mask = os.umask(0o177)
        try:
            self._listener.bind(str(self.path))
        finally:
            os.umask(mask)
        self._listener.listen()

    def start(self) -> None:
        """Pass on each connection from now on."""
        threading.Thread(target=self._accept, name="libvirt relay", daemon=True).start()

    def _accept(self) -> None:
        while True:
            client = self._listener.accept()[0]
            threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client: socket.socket) -> None:
        with client, socket.socket(socket.AF_UNIX) as server:
            if any(server.connect_ex(str(self._root / path)) == 0 for path in _SOCKETS):
                answers = threading.Thread(target=_pump, args=(server, client), daemon=True)
                answers.start()
                _pump(client, server)
                answers.join()


def _pump(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
