"""The real placement service, on SQLite, in a thread of this process and on loopback only."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from wsgiref import simple_server

from oslo_config import cfg
from placement import conf as placement_conf
from placement import db_api, deploy


def placement_app(directory: Path) -> Any:
    """Return placement's WSGI application. Its database is global, so call this once."""
    conf = cfg.ConfigOpts()
    placement_conf.register_opts(conf)
    conf.set_override("auth_strategy", "noauth2", "api")
    conf.set_override("connection", f"sqlite:///{directory}/placement.db", "placement_database")
    conf.set_override("sqlite_synchronous", False, "placement_database")
    conf.set_override("sync_on_startup", True, "placement_database")
    conf([], default_config_files=[], default_config_dirs=[], use_env=False)
    db_api.configure(conf)
    return deploy.loadapp(conf)


@contextlib.contextmanager
def serve(app: Any, port: int = 0) -> Iterator[str]:
    """Serve an application, by default on a free port, and yield its URL."""
    with simple_server.make_server("127.0.0.1", port, app, handler_class=_QuietHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class _QuietHandler(simple_server.WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        """Log no requests."""
