"""Prometheus metrics. Those of nodes and guests are made at each scrape, from the last cycle."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from vnuioa_agent.model.errors import Unavailable, one_line
from vnuioa_agent.model.move import MoveResult, Status, Trigger

_DEPENDENCIES = (
    "libvirt",
    "placement",
    "bus",
    "journal",
    "cycle",
    "release",
    "rpc",
    "thread",
    "timeline",
)
_STATES = ("enforcing", "paused", "observing")


class Metrics(Collector):
    """`status` gives the document of `vnuioa status`."""

    def __init__(self, status: Callable[[], Mapping[str, Any]]) -> None:
        self._status = status
        self.registry = registry = prometheus_client.CollectorRegistry()
        prometheus_client.ProcessCollector(registry=registry)
        self._moves = prometheus_client.Counter(
            "vnuioa_moves", "Changes that have ended.", ["trigger", "status"], registry=registry
        )
        self._copied = prometheus_client.Counter(
            "vnuioa_copied_bytes", "Memory moved between nodes.", registry=registry
        )
        # A series that began at 1 would show no increase.
        for trigger in Trigger:
            for status_ in Status:
                self._moves.labels(trigger, status_)
        registry.register(self)

    def serve(self, address: str, port: int) -> None:
        """Answer scrapes from threads of their own, or raise OSError."""
        prometheus_client.start_http_server(port, address, self.registry)

    def moved(self, result: MoveResult) -> None:
        """Count a change."""
        self._moves.labels(result.trigger, result.status).inc()
        self._copied.inc(result.copied_mib * 2**20)

    def collect(self) -> Iterator[Metric]:
        """Yield the gauges, once there has been a cycle."""
        try:
            status = self._status()
        except Unavailable:
            return
        yield from _of_agent(status)
        yield from _of_nodes(status["nodes"])
        yield from _of_guests(status["instances"])


def _gauge(name: str, text: str, labels: str, rows: Iterable[tuple[Any, ...]]) -> Metric:
    """Each row has the labels' values, and then the gauge's, which is None if unknown."""
    gauge = GaugeMetricFamily(f"vnuioa_{name}", text, labels=labels.split())
    for *values, value in rows:
        if value is not None:
            gauge.add_metric([one_line(each, 255) for each in values], value)
    return gauge


def _of_agent(status: Mapping[str, Any]) -> Iterator[Metric]:
    states = ((state, state == status["agent"]) for state in _STATES)
    yield _gauge("agent_state", "1 for the state that the agent is in.", "state", states)
    sampled = [(time.time() - status["age_s"],)]
    yield _gauge("last_sample_timestamp_seconds", "When the host was last measured.", "", sampled)
    failing = ((name, name in status["failing"]) for name in _DEPENDENCIES)
    yield _gauge("dependency_failing", "1 while it does not answer.", "dependency", failing)


def _of_nodes(nodes: Mapping[str, Any]) -> Iterator[Metric]:
    for name, key, scale, text in (
        ("load_ratio", "load", 1, "The load of the CPUs that floating guests may use."),
        ("home_load_ratio", "home_load", 1, "The demand of the guests that are at home there."),
        ("overloaded", "overloaded", 1, "1 during a lasting overload."),
        ("shared_cpus", "cpus", 1, "The CPUs that floating guests may use."),
        ("free_memory_bytes", "free_mib", 2**20, "The memory that a move may fill."),
        ("lease_budget_cores", "lease_budget", 1, "The cores that leases may take."),
        ("leased_threads", "leased_threads", 1, "The threads that leases confine to it."),
        ("bound_shortfall_bytes", "bound_shortfall_mib", 2**20, "What its bound guests lack."),
    ):
        rows = ((n, node[key] * scale) for n, node in nodes.items() if key in node)
        yield _gauge(f"node_{name}", text, "node", rows)


def _of_guests(guests: list[Mapping[str, Any]]) -> Iterator[Metric]:
    names = ((g["uuid"], g["name"], g["display_name"], g["kind"], g["workload"], 1) for g in guests)
    labels = "uuid domain display_name kind workload"
    yield _gauge("instance_info", "A running guest's names and kind.", labels, names)
    projects = ((g["uuid"], g["project"], 1) for g in guests if g.get("project"))
    yield _gauge("instance_project", "The id of its project.", "uuid project", projects)
    ran = ((g["uuid"], n, share) for g in guests for n, share in g["run_share"].items())
    yield _gauge("instance_run_ratio", "The share of its run time on a node.", "uuid node", ran)
    ran = ((g["uuid"], *each) for g in guests for each in g.get("cache_share", {}).items())
    yield _gauge("instance_cache_ratio", "The share of its run time in a cache.", "uuid cache", ran)
    held = ((g["uuid"], cache, 1) for g in guests for cache in g.get("cache_lease", ()))
    yield _gauge("instance_cache_lease", "1 for each cache of its lease.", "uuid cache", held)
    terms = ((g["uuid"], term, g[term]) for g in guests for term in ("a_m", "a_n", "a_b"))
    yield _gauge("instance_affinity", "A_m, A_n and A_b, from 0 to 1.", "uuid term", terms)
    for name, key, text in (
        ("score", "score", "Its locality, from 0 to 1."),
        ("planned_score", "score_after", "Its score once the plan is carried out."),
        ("cpu_demand_cpus", "cpu_demand", "The CPUs that it uses, vhost's included."),
        ("requests_per_second", "io_per_s", "Its packets and disk requests."),
        ("cycles_per_instruction", "cpi", "Where libvirt has perf events for it."),
        ("cpu_wait_ratio", "cpu_wait", "The share of the time that its worst vCPU waits."),
        ("remote_ratio", "remote_share", "The share of it that is away from its NIC's node."),
    ):
        yield _gauge(f"instance_{name}", text, "uuid", ((g["uuid"], g.get(key)) for g in guests))
    for key, text in (("home", "that is its home"), ("lease", "that its lease confines it to")):
        nodes = ((g["uuid"], n, 1) for g in guests for n in g.get(key, ()))
        yield _gauge(f"instance_{key}", f"1 for each node {text}.", "uuid node", nodes)
    text = "The time that its worst thread has waited for a CPU under leases."
    waited = CounterMetricFamily("vnuioa_instance_leased_wait_seconds", text, labels=["uuid"])
    for guest in guests:
        waited.add_metric([one_line(guest["uuid"], 255)], guest.get("leased_wait_s", 0))
    yield waited
