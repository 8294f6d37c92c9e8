"""What our reports cost in real placement, and how often agents write them."""

import collections
import contextlib
import dataclasses
import functools
import gc
import random
import shutil
import sqlite3
import statistics
import time
import tracemalloc
from collections.abc import Mapping
from pathlib import Path

import requests
from placement import db_api

from benchmarks import fleet
from vnuioa_agent.conf import load
from vnuioa_agent.conf.deciding import decide_options
from vnuioa_agent.decide.account import Account
from vnuioa_agent.decide.tracker import Reading, Tracker
from vnuioa_agent.model import report_format
from vnuioa_agent.model.report import provider_name, provider_uuid
from vnuioa_agent.model.report_query import aggregate_of
from vnuioa_agent.model.snapshot import Snapshot
from vnuioa_agent.reporting.reporter import Reporter
from vnuioa_demo.host import SimulatedClock
from vnuioa_nova.cache import ReportCache

_NOVAS_QUERY = "/allocation_candidates?limit=1000&resources=VCPU:4,MEMORY_MB:8192,DISK_GB:20"
_HEADERS = {"X-Auth-Token": "admin", "OpenStack-API-Version": "placement 1.36"}
_NOVAS_TOTALS = {"VCPU": 64, "MEMORY_MB": 262144, "DISK_GB": 2000}


class Databases:
    """Clouds of several sizes for one placement, which is switched between them."""

    def __init__(self, directory: Path) -> None:
        self._link = directory / "placement.db"
        self._empty = self._link.rename(directory / "empty.db")

    def use(self, hosts: int, reports: bool) -> None:
        """Have placement hold so many compute nodes, with or without their reports."""
        path = self._link.with_name(f"{hosts}-{reports}.db")
        if not path.exists():
            with contextlib.closing(sqlite3.connect(shutil.copy(self._empty, path))) as db, db:
                _fill(db, hosts, reports)
        db_api.get_placement_engine().dispose()
        self._link.unlink(missing_ok=True)
        self._link.symlink_to(path)


def _fill(db: sqlite3.Connection, hosts: int, reports: bool) -> None:
    """Write the rows that the API would, which would take it an hour."""
    classes = dict(db.execute("SELECT name, id FROM resource_classes"))
    providers: list[tuple[str, str, Mapping[str, int]]] = []
    for number in range(hosts):
        uuid = fleet.compute_uuid(number)
        providers.append((uuid, f"host-{number}", _NOVAS_TOTALS))
        if reports:
            totals = report_format.encode(fleet.report(number))
            providers.append((provider_uuid(uuid), provider_name(uuid), totals))
    for key, (uuid, name, held) in enumerate(providers, 1):
        for new in held.keys() - classes.keys():
            classes[new] = 10_000 + len(classes)
            db.execute("INSERT INTO resource_classes (id, name) VALUES (?, ?)", (classes[new], new))
        db.execute(
            "INSERT INTO resource_providers (id, uuid, name, generation, root_provider_id) "
            "VALUES (?, ?, ?, 1, ?)",
            (key, uuid, name, key),
        )
        if held is not _NOVAS_TOTALS:
            aggregate = aggregate_of(uuid)
            db.execute("INSERT OR IGNORE INTO placement_aggregates (uuid) VALUES (?)", (aggregate,))
            db.execute(
                "INSERT INTO resource_provider_aggregates (resource_provider_id, aggregate_id) "
                "SELECT ?, id FROM placement_aggregates WHERE uuid = ?",
                (key, aggregate),
            )
        db.executemany(
            "INSERT INTO inventories (resource_provider_id, resource_class_id, total, reserved, "
            "min_unit, max_unit, step_size, allocation_ratio) VALUES (?, ?, ?, 0, 1, ?, 1, 1)",
            ((key, classes[name], total, 2**31 - 1) for name, total in held.items()),
        )


def novas_query_s(databases: Databases, url: str, rounds: int) -> tuple[float, float]:
    """Return the median seconds of Nova's query on 1,000 hosts, and what our providers add."""
    times = collections.defaultdict(list)
    ask = functools.partial(requests.get, url + _NOVAS_QUERY, headers=_HEADERS, timeout=600)
    for number in range(rounds):
        for reports in (False, True) if number % 2 else (True, False):
            databases.use(1000, reports)
            # A switch leaves the database cold, as no running service's is. A full collection
            # takes as long as the query, and would fall on one side more than the other.
            ask()
            gc.collect()
            start = time.process_time()
            answer = ask()
            times[reports].append(time.process_time() - start)
            if len(answer.json()["allocation_requests"]) != 1000:
                raise SystemExit("The run does not count, as placement lost some hosts")
    added = (ours - stock for stock, ours in zip(times[False], times[True], strict=True))
    return statistics.median(times[False]), statistics.median(added)


def refresh_s(databases: Databases, hosts: int, rounds: int) -> float:
    """Return the median seconds to fill an empty cache, placement's own work included."""
    databases.use(hosts, reports=True)
    times = []
    for _ in range(rounds):
        cache, start = ReportCache(), time.process_time()
        cache.refresh()
        times.append(time.process_time() - start)
        if len(cache.reading.candidates) != hosts:
            raise SystemExit("The run does not count, as the cache lost some hosts")
    return statistics.median(times)


def cache_mib(hosts: int) -> float:
    """Return the memory that a worker keeps for so many reports."""
    summaries = {
        fleet.compute_uuid(number): {"resources": {k: {"capacity": v} for k, v in totals.items()}}
        for number in range(hosts)
        for totals in [report_format.encode(fleet.report(number))]
    }
    tracemalloc.start()
    cache = ReportCache()
    cache.take(summaries)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return kept / 2**20


def writes_per_s(agents: int, seconds: int = 3600) -> float:
    """Simulate agents with default options, and return their writes for each agent and second.

    Each node's load drifts by a point and is off by four in each sample. A guest comes or goes
    every ten minutes.
    """
    writes: list[str] = []
    options = decide_options(load.agent_conf([]))
    for number in range(agents):
        draw, clock, report = random.Random(number), SimulatedClock(), fleet.report(number)
        reporter = Reporter(lambda uuid, _: writes.append(uuid), lambda: "host", clock, 60)
        tracker = Tracker(Reading(0, Snapshot(report.nodes, report.latency, ())))
        loads, vcpus = {n: node.load for n, node in report.nodes.items()}, 40
        while clock.now() < seconds:
            clock.sleep(10)
            vcpus += draw.random() < 1 / 60
            loads = {n: min(0.95, max(0.05, old + draw.gauss(0, 0.01))) for n, old in loads.items()}
            nodes = dict(report.nodes)
            for n, node in nodes.items():
                nodes[n] = dataclasses.replace(node, load=loads[n] + draw.gauss(0, 0.04))
            sampled = Reading(clock.now(), Snapshot(nodes, report.latency, ()))
            account = Account(tracker.add(sampled, options, {}), {}, options, clock.now())
            tracker, nodes = account.tracker, dict(account.nodes)
            reporter.publish(dataclasses.replace(report, nodes=nodes, vcpus=vcpus))
    return len(writes) / agents / seconds
