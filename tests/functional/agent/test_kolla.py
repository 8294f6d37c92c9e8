"""Our files for Kolla, rendered by Kolla and merged by kolla-ansible themselves."""

import os
import subprocess
import sys
import unittest
from pathlib import Path

import yaml
from nova.conf import scheduler
from oslo_config import cfg

from tests import support

KOLLA = os.environ.get("KOLLA_DIR")
KOLLA_ANSIBLE = os.environ.get("KOLLA_ANSIBLE_DIR")
SOURCE = "git+https://git.example.org/vnuioa"
LINES = support.PROJECT / "etc/nova-vnuioa.conf"
TEMPLATE = support.PROJECT / "etc/container/kolla-nova-scheduler.conf.j2"
OUR_FILTER = "vnuioa_nova.filter.LocalityFilter"
OUR_WEIGHER = "vnuioa_nova.weigher.LocalityWeigher"
BLAZAR = "blazarnova.scheduler.filters.blazar_filter.BlazarFilter"
SITE = """
[filter_scheduler]
available_filters = nova.scheduler.filters.all_filters
available_filters = site.RackFilter
enabled_filters = ComputeFilter,
    NUMATopologyFilter, RackFilter
weight_classes: "site.RackWeigher"
"""
PLAY = """
- hosts: localhost
  gather_facts: false
  pre_tasks:
    - set_fact: {cacheable: true, eth0: {ipv4: {address: 192.0.2.1}}, processor_vcpus: 2}
  roles: [nova]
"""


def as_nova_reads(*paths):
    conf = cfg.ConfigOpts()
    scheduler.register_opts(conf)
    conf([f"--config-file={path}" for path in paths], default_config_files=[])
    return conf.filter_scheduler


def lists(options):
    return set(options.available_filters), options.enabled_filters, options.weight_classes


def with_ours(options):
    available, enabled, weighers = lists(options)
    return {*available, OUR_FILTER}, [*enabled, "LocalityFilter"], [*weighers, OUR_WEIGHER]


class PlainLinesTest(support.TestCase):
    def test_they_are_novas_defaults_and_our_entries(self):
        self.assertEqual(with_ours(as_nova_reads()), lists(as_nova_reads(LINES)))

    def test_at_the_top_of_nova_conf_they_drop_nothing(self):
        available, *others = lists(as_nova_reads(self.file(SITE)))
        both = as_nova_reads(self.file(LINES.read_text() + SITE))
        self.assertEqual(({*available, OUR_FILTER}, *others), lists(both))


@unittest.skipUnless(KOLLA, "name a checkout of Kolla, with its requirements, in KOLLA_DIR")
class KollaTest(support.TestCase):
    def test_only_the_scheduler_and_the_api_get_the_plugin_while_they_are_still_root(self):
        overrides = support.PROJECT / "etc/container/kolla-overrides.j2"
        command = [sys.executable, "-m", "kolla.cmd.build", "--template-only", "--base", "debian"]
        command += ["--template-override", overrides, "--work-dir", self.directory]
        environment = {**os.environ, "VNUIOA_SOURCE": SOURCE}
        subprocess.run(command, cwd=KOLLA, env=environment, check=True)
        texts = {p.parent.name: p.read_text() for p in self.directory.rglob("Dockerfile")}
        ours = {name: text for name, text in texts.items() if "vnuioa" in text}
        self.assertEqual({"nova-api", "nova-scheduler"}, ours.keys())
        for text in ours.values():
            before_user = text.partition("USER nova")[0]
            self.assertIn(f"-c /requirements/upper-constraints.txt {SOURCE}", before_user)


@unittest.skipUnless(
    KOLLA_ANSIBLE, "name a checkout of kolla-ansible in KOLLA_ANSIBLE_DIR, and put Ansible on PATH"
)
class KollaAnsibleTest(support.TestCase):
    """Runs the one task of kolla-ansible that writes nova.conf, with its own variables."""

    def setUp(self):
        super().setUp()
        self.checkout = Path(KOLLA_ANSIBLE).resolve()
        ansible = self.checkout / "ansible"
        tasks = yaml.safe_load((ansible / "roles/nova/tasks/config.yml").read_text())
        (task,) = (task for task in tasks if task.get("name") == "Copying over nova.conf")
        task.pop("notify", None)
        self.file(yaml.safe_dump([task]), "roles/nova/tasks/main.yml")
        for name in ("defaults", "templates", "vars"):
            (self.directory / "roles/nova" / name).symlink_to(ansible / "roles/nova" / name)
        for name in ("action_plugins", "filter_plugins", "group_vars"):
            (self.directory / name).symlink_to(ansible / name)
        self.file(PLAY, "play.yml")
        (self.directory / "out/nova-scheduler").mkdir(parents=True)

    def play(self, **more):
        passwords = yaml.safe_load((self.checkout / "etc/kolla/passwords.yml").read_text())
        service = {"group": "nova-scheduler", "enabled": True}
        variables = {
            **dict.fromkeys(passwords, "secret"),
            "ansible_become": False,
            "ansible_python_interpreter": sys.executable,
            "kolla_internal_vip_address": "192.0.2.2",
            "kolla_same_external_internal_vip": True,  # Its default needs a collection.
            "network_interface": "eth0",
            "node_config_directory": f"{self.directory}/out",
            "node_custom_config": f"{self.directory}/config",
            "nova_services": {"nova-scheduler": service},
            **more,
        }
        command = ["ansible-playbook", "-i", self.checkout / "ansible/inventory/all-in-one"]
        command += ["-e", f"@{self.file(yaml.safe_dump(variables))}", self.directory / "play.yml"]
        environment = {**os.environ, "PYTHONPATH": str(self.checkout)}
        return subprocess.run(command, env=environment, input="", capture_output=True, text=True)

    def merged(self, **variables):
        done = self.play(**variables)
        self.assertEqual(0, done.returncode, done.stdout + done.stderr)
        return as_nova_reads(self.directory / "out/nova-scheduler/nova.conf")

    def override(self, name, text):
        return self.file(text, f"config/{name}")

    def add_template(self):
        self.override("nova/nova-scheduler.conf", TEMPLATE.read_text())

    def test_a_stock_deployment_gets_the_plain_lines(self):
        self.add_template()
        self.assertEqual(lists(as_nova_reads(LINES)), lists(self.merged()))

    def test_blazars_filter_is_kept_which_the_plain_lines_would_drop(self):
        before = self.merged(enable_blazar=True)
        self.assertIn(BLAZAR, before.available_filters)
        self.override("nova/nova-scheduler.conf", LINES.read_text())
        self.assertNotIn("BlazarFilter", self.merged(enable_blazar=True).enabled_filters)
        self.add_template()
        self.assertEqual(with_ours(before), lists(self.merged(enable_blazar=True)))

    def test_the_operators_overrides_are_kept_in_their_order(self):
        self.override("global.conf", SITE)
        self.override("nova.conf", "[filter_scheduler]\nweight_classes = a.{{ project_name }}\n")
        own = self.override(
            "nova/nova-scheduler.conf",
            "[filter_scheduler]\nhost_subset_size = 7\n[other]\nenabled_filters = Decoy\n",
        )
        before = self.merged(enable_blazar=True)
        self.assertEqual(["a.nova"], before.weight_classes)
        own.rename(own.with_name("nova-scheduler.local.conf"))
        self.add_template()
        after = self.merged(enable_blazar=True)
        self.assertEqual((with_ours(before), 7), (lists(after), after.host_subset_size))

    def test_the_lists_in_the_renamed_file_are_kept_and_hold_our_entries_once(self):
        own = SITE.replace("ComputeFilter", "LocalityFilter,ComputeFilter")
        self.override("nova/nova-scheduler.local.conf", own)
        self.add_template()
        self.assertEqual(with_ours(as_nova_reads(self.file(SITE, "site"))), lists(self.merged()))

    def test_a_hosts_file_that_would_stop_the_scheduler_stops_the_play(self):
        self.add_template()
        self.override("nova/localhost/nova.conf", SITE)
        self.assertIn(f"Add {OUR_FILTER} to available_filters", self.play().stdout)
        self.assertFalse((self.directory / "out/nova-scheduler/nova.conf").exists())
        self.override("nova/localhost/nova.conf", f"{SITE}available_filters = {OUR_FILTER}\n")
        self.assertIn(OUR_FILTER, self.merged().available_filters)
