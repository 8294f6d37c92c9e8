"""Guests whose hosts have no room beside the NIC are migrated, by Watcher or by our script."""

import functools
import json

from tests.cloud.base import CloudTestCase, three_hosts
from tests.cloud.stubs import IMAGE
from tests.watcher.watcher import Watcher

GOAL, STRATEGY = "vnuioa_locality", "vnuioa_rebalance"
SHOWN = ("live_migrations_count", "score_before", "score_after")


@functools.cache
def shared_watcher():
    watcher = Watcher(three_hosts())

    def loaded():
        return STRATEGY in {s["name"] for s in watcher.api("GET", "/strategies")["strategies"]}

    watcher.processes.wait_for("Watcher to load the strategy", loaded)
    return watcher


class RebalanceTest(CloudTestCase):
    def boot_on(self, host, name="web", group=None):
        server = {"name": name, "flavorRef": "io", "imageRef": IMAGE, "networks": "none"}
        body = {"server": {**server, "host": host}}
        body.update({"os:scheduler_hints": {"group": group}} if group else {})
        uuid = self.cloud.api("compute", "POST", "/servers", body)["server"]["id"]
        self.assertEqual(host, self.host_of(self.cloud.settled(uuid)))
        return uuid

    def group(self, policy):
        body = {"server_group": {"name": policy, "policy": policy}}
        return self.cloud.api("compute", "POST", "/os-server-groups", body)["server_group"]["id"]

    def hosts(self):
        return {server["id"]: server["OS-EXT-SRV-ATTR:host"] for server in self.servers()}

    def worst_score(self, host):
        score = self.cloud.report(host).guests.worst_score
        return score and round(score, 2)

    def rebalance(self, *more):
        command = "vnuioa", "fleet", "rebalance", "--config-file=nova.conf", "--minutes=0"
        return self.processes.run(*command, *more).stdout

    def wait_for_misplaced(self, count):
        def found():
            document = json.loads(self.rebalance("-fjson"))
            guests = document["migrations"] + document["left"]
            return len(guests) == count and all(g["cpu_demand"] > 1.9 for g in guests) and document

        return self.wait_for("guests that sit badly", found)

    def audit(self, name, scope=()):
        """Return the plan of an audit, and its actions."""
        watcher = shared_watcher()
        template = {"name": name, "goal": GOAL, "strategy": STRATEGY, "scope": list(scope)}
        watcher.api("POST", "/audit_templates", template)
        uuid = watcher.client("audit", "create", "-a", name, "-p", "minutes=0")["UUID"]
        self.assertEqual("SUCCEEDED", watcher.ended(f"/audits/{uuid}")["state"])
        (plan,) = watcher.api("GET", f"/action_plans/detail?audit_uuid={uuid}")["action_plans"]
        actions = watcher.api("GET", f"/actions/detail?action_plan_uuid={plan['uuid']}")["actions"]
        return plan, [action["input_parameters"] for action in actions]

    def test_an_audit_plans_the_applier_migrates_and_a_second_audit_proposes_nothing(self):
        first, second = self.boot_on("crowded-1"), self.boot_on("crowded-2")
        self.wait_for_misplaced(2)
        self.assertEqual([0.57, 0.57], [self.worst_score(f"crowded-{n}") for n in (1, 2)])

        for name, excluded, expected in (
            ("no-target", {"compute_nodes": [{"name": "roomy"}]}, []),
            ("one-guest", {"instances": [{"uuid": first}]}, [second]),
        ):
            plan, actions = self.audit(name, [{"compute": [{"exclude": [excluded]}]}])
            self.assertEqual(expected, [action["resource_id"] for action in actions], name)
        shared_watcher().client("actionplan", "cancel", plan["uuid"])

        plan, actions = self.audit("all")
        self.assertCountEqual(
            [(first, "crowded-1", "roomy", "live"), (second, "crowded-2", "roomy", "live")],
            [
                (a["resource_id"], a["source_node"], a["destination_node"], a["migration_type"])
                for a in actions
            ],
        )
        values = {each["name"]: round(each["value"]) for each in plan["efficacy_indicators"]}
        self.assertEqual((2, 57, 100), tuple(values[name] for name in SHOWN))
        self.assertEqual(43, round(plan["global_efficacy"][0]["value"]))

        shared_watcher().api("POST", f"/action_plans/{plan['uuid']}/start")
        self.assertEqual(
            "SUCCEEDED", shared_watcher().ended(f"/action_plans/{plan['uuid']}")["state"]
        )
        self.assertEqual({first: "roomy", second: "roomy"}, self.hosts())
        self.wait_for("their report", lambda: self.cloud.report("roomy").vcpus == 8)
        self.wait_for("the better score", lambda: self.worst_score("roomy") == 1)
        plan, actions = self.audit("again")
        values = {each["name"]: each["value"] for each in plan["efficacy_indicators"]}
        self.assertEqual(([], 0), (actions, values["misplaced_instances_count"]))

    def test_an_audit_whose_scope_has_no_host_of_ours_fails(self):
        nodes = [{"name": name} for name in ("crowded-1", "crowded-2", "roomy")]
        with self.assertRaisesRegex(AssertionError, "FAILED"):
            self.audit("no-host", [{"compute": [{"exclude": [{"compute_nodes": nodes}]}]}])

    def test_the_command_prints_a_script_that_keeps_to_groups_and_locks_and_runs_nothing(self):
        apart, together = self.group("anti-affinity"), self.group("affinity")
        pair = [self.boot_on(f"crowded-{n}", "web; touch hacked #", apart) for n in (1, 2)]
        for _ in range(2):
            self.boot_on("crowded-1", group=together)
        locked = self.boot_on("crowded-2")
        self.cloud.api("compute", "POST", f"/servers/{locked}/action", {"lock": None})
        before, document = self.hosts(), self.wait_for_misplaced(5)
        (migration,) = document["migrations"]
        self.assertIn(migration["uuid"], pair)
        self.assertCountEqual(
            [
                "it is locked",
                "placement or its server group rules out the better hosts",
                *["its server group keeps it with others"] * 2,
            ],
            [guest["reason"] for guest in document["left"]],
        )

        script = self.rebalance()
        self.assertEqual(before, self.hosts())
        self.processes.run("sh", "-ec", script)
        self.assertEqual(["roomy"], [host for u, host in self.hosts().items() if host != before[u]])
        self.assertFalse((self.cloud.directory / "hacked").exists())
        self.assertEqual([], self.wait_for_misplaced(4)["migrations"])
