"""The real daemon on a generated host, whose guests are those that Nova's fake driver runs.

Usage: python -m tests.cloud.agent NAME ROOT DATABASE_URL BUSY_NODE [ARGUMENT OF vnuioa-agent...]
"""

import dataclasses
import json
import shutil
import sys
import time
from pathlib import Path
from unittest import mock

import sqlalchemy

from tests import support
from vnuioa_agent.daemon import main as daemon
from vnuioa_demo.guest import nova_xml
from vnuioa_demo.host import Hardware, SimulatedHost

RUNNING = sqlalchemy.text(
    "SELECT i.id, i.uuid, i.display_name, i.vcpus, i.memory_mb, i.project_id, e.flavor "
    "FROM instances i JOIN instance_extra e ON e.instance_uuid = i.uuid "
    "WHERE i.host = :host AND i.deleted = 0 AND i.vm_state = 'active'"
)


class FollowingHost(SimulatedHost):
    """Its time passes with the real clock. The file `busy` gives the CPUs taken on one node.

    While the file `hurts` exists, a guest of Nova's waits for the CPUs of the NIC's node.
    """

    def __init__(self, root, name, database_url, busy_node):
        for made in ("proc", "sys", "run/libvirt"):
            shutil.rmtree(root / made, ignore_errors=True)
        super().__init__(root, name, Hardware())
        self.stop_wandering()
        (root / "var/lib/nova/compute_id").unlink()
        self._database, self._began = sqlalchemy.create_engine(database_url), time.monotonic()
        self._other = self.boot(support.foreign_xml("other", 16), 0, node=busy_node)
        self._novas = {}

    def domains(self):
        self._other.cpu_demand = float((self.tree.root / "busy").read_text())
        hurts = (self.tree.root / "hurts").exists()
        for guest in self._novas.values():
            guest.other_wait = 0.08 if hurts and self.nodes_of(guest) == [0] else 0
        self.run(time.monotonic() - self._began - self.clock.now())
        with self._database.connect() as connection:
            rows = {row.uuid: row for row in connection.execute(RUNNING, {"host": self.name})}
        for uuid in self._novas.keys() - rows.keys():
            self.destroy(self._novas.pop(uuid))
        for uuid in rows.keys() - self._novas.keys():
            row = rows[uuid]
            specs = json.loads(row.flavor)["cur"]["nova_object.data"]["extra_specs"]
            name, size = f"instance-{row.id:08x}", (row.vcpus, row.memory_mb)
            xml = nova_xml(name, *size, specs, uuid=uuid, title=row.display_name)
            owner = f'<nova:owner><nova:project uuid="{row.project_id}"/></nova:owner>'
            xml = xml.replace("</nova:instance>", f"{owner}</nova:instance>")
            self._novas[uuid] = self.boot(xml, cpu_demand=row.vcpus / 2)
        return super().domains()

    def counters(self):
        """Each guest takes two cycles for an instruction."""
        ticks = 1 + int(1000 * self.clock.now())
        found = super().counters().items()
        return {uuid: dataclasses.replace(each, perf=(2 * ticks, ticks)) for uuid, each in found}


def main():
    name, root, database_url, busy_node = (sys.argv.pop(1) for _ in range(4))
    host = FollowingHost(Path(root), name, database_url, int(busy_node))
    # The host lives in this process, so the daemon must not fork its helper.
    with (
        mock.patch.multiple(daemon, Libvirt=lambda uri: host, Libnuma=lambda: host),
        mock.patch("os.geteuid", return_value=1),
    ):
        return daemon.main()


if __name__ == "__main__":
    sys.exit(main())
