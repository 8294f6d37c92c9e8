"""Serves a WSGI application on loopback.

Usage: python -m tests.cloud.serve MODULE PORT

While a file named `mute-PORT` exists, requests from our agents and our plugin get no answer.
"""

import importlib
import socketserver
import sys
import time
from pathlib import Path
from wsgiref import simple_server


class Server(socketserver.ThreadingMixIn, simple_server.WSGIServer):
    daemon_threads = True
    request_queue_size = 128


def main():
    module, port = sys.argv.pop(1), int(sys.argv.pop(1))
    application = importlib.import_module(module).application

    def unless_muted(environ, start_response):
        about = f"{environ.get('HTTP_USER_AGENT')} {environ['QUERY_STRING']}"
        while "vnuioa" in about.lower() and Path(f"mute-{port}").exists():
            time.sleep(0.2)
        return application(environ, start_response)

    simple_server.make_server("127.0.0.1", port, unless_muted, Server).serve_forever()


if __name__ == "__main__":
    main()
