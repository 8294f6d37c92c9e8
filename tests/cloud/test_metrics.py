"""A real Prometheus scrapes an agent, and runs our alert rules and the dashboard's queries."""

import json
import re
import time

import requests
import yaml

from tests import support
from tests.cloud.base import CloudTestCase
from tests.placement import free_port
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.trial.fleet_trial import FleetTrial
from vnuioa_agent.trial.own_outcome import query_prometheus

ALERTS = support.PROJECT / "etc/prometheus/alerts.yml"
DASHBOARD = support.PROJECT / "etc/prometheus/dashboard.json"
HOSTILE = '"} 1 \\ =<b>{{x}}'


class PrometheusTest(CloudTestCase):
    def get(self, path, **params):
        answer = requests.get(f"http://127.0.0.1:{self.port}/api/v1/{path}", params, timeout=60)
        return answer.json()["data"] if answer.status_code != 503 else {"result": []}

    def query(self, expression):
        return self.get("query", query=expression)["result"]

    def start_prometheus(self):
        """Its rules are ours, less the minutes that each waits before it fires."""
        directory, self.port = self.cloud.directory, free_port()
        (directory / "alerts.yml").write_text(re.sub(r"for: \w+", "for: 1s", ALERTS.read_text()))
        job = {"job_name": "vnuioa", "static_configs": [{"targets": [self.agent]}]}
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["alerts.yml"],
            "scrape_configs": [job],
        }
        (directory / "prometheus.yml").write_text(json.dumps(settings))
        self.processes.start(
            *("prometheus", "prometheus", "--config.file=prometheus.yml"),
            *("--storage.tsdb.path=series", f"--web.listen-address=127.0.0.1:{self.port}"),
        )
        self.addCleanup(self.processes.stop, "prometheus")
        self.processes.wait_for_port(self.port)

    def check_it_gives_a_trials_own_outcome(self, uuid):
        def points(query, label="uuid"):
            url, now = f"http://127.0.0.1:{self.port}", time.time()
            trial = FleetTrial("t", now - 60, now - 30, now + 60, {}, {})
            return list(query_prometheus(url, query, label, trial, now))

        found = points('3 * vnuioa_instance_info{kind="floating"}')
        self.assertEqual({(uuid, 3)}, {(point.guest, point.value) for point in found})
        self.assertRaisesRegex(BadInput, "refuses the query", points, "sum(")
        self.assertRaisesRegex(BadInput, "--guest-label", points, "up")

    def test_every_query_finds_its_series_and_an_overload_fires_its_alert(self):
        self.processes.run("promtool", "check", "rules", ALERTS)
        self.processes.run("promtool", "test", "rules", support.FIXTURES / "alerts.yml")
        self.agent = f"127.0.0.1:{self.cloud.ports['crowded-2']}"
        self.start_prometheus()
        self.host_of(self.cloud.boot(HOSTILE, "io", "--host", "crowded-2"))
        novas = 'vnuioa_instance_info{kind="floating"}'
        (info,) = self.wait_for("the guest", lambda: self.query(novas))
        self.assertEqual(HOSTILE, info["metric"]["display_name"])
        self.wait_for("its wait", lambda: self.query("vnuioa_instance_cpu_wait_ratio"))
        waited = "rate(vnuioa_instance_leased_wait_seconds_total[1m])"
        self.wait_for("a second scrape", lambda: self.query(waited))
        self.wait_for("perf", lambda: self.query("vnuioa_instance_cycles_per_instruction"))
        manual = (support.PROJECT / "docs/reference/metrics.md").read_text()
        joined = re.search("(?s)```promql(.*?)```", manual)[1]

        def project_cpus():
            return sum(float(series["value"][1]) for series in self.query(joined))

        self.wait_for("its project's two CPUs", lambda: abs(project_cpus() - 2) < 0.2)
        self.check_it_gives_a_trials_own_outcome(info["metric"]["uuid"])

        (group,) = yaml.safe_load(ALERTS.read_text())["groups"]
        for rule in group["rules"]:
            self.query(rule["expr"])
            for selector in re.findall(r"(?:vnuioa_\w+|process_\w+|up)(?:\{.*?\})?", rule["expr"]):
                self.assertTrue(self.query(selector), selector)
        for panel in json.loads(DASHBOARD.read_text())["panels"]:
            for target in panel["targets"]:
                self.assertTrue(self.query(target["expr"].replace("$host", self.agent)), target)

        firing = 'ALERTS{alertname="VnuioaNodeOverloaded", alertstate="firing"}'
        self.assertEqual([], self.query(firing))
        self.addCleanup(self.cloud.set_busy, "crowded-2", 11.5)
        self.cloud.set_busy("crowded-2", 15)
        (alert,) = self.wait_for("the alert", lambda: self.query(firing))
        self.assertEqual("0", alert["metric"]["node"])
