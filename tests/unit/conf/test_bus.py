"""Loading oslo.messaging where Nova has brought eventlet with it."""

import subprocess
import sys
import unittest

LISTEN = """
import sys

from oslo_config import cfg

from vnuioa_agent.conf import bus

with bus.importing_oslo_messaging():
    import oslo_messaging
transport = bus.transport(oslo_messaging.get_rpc_transport, cfg.ConfigOpts(), "fake:")
before = set(sys.modules)
server = oslo_messaging.get_rpc_server(transport, oslo_messaging.Target(topic="t", server="s"), [])
server.start()
server.stop()
server.wait()
print("eventlet" in before, [name for name in sys.modules.keys() - before if "eventlet" in name])
"""


class EventletTest(unittest.TestCase):
    def test_the_thread_that_listens_loads_no_part_of_it(self):
        done = subprocess.run(
            [sys.executable, "-c", LISTEN], capture_output=True, text=True, timeout=300
        )
        self.assertEqual("True []\n", done.stdout, done.stderr)
