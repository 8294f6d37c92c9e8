"""Lines of vnuioa.conf that parse, but do not do what was meant."""

import importlib.util
import re
import unittest

from keystoneauth1 import loading
from oslo_config import generator

from tests import support
from tests.unit.simulated import SimulatedTestCase
from vnuioa_agent.conf import load, options
from vnuioa_agent.conf.mistakes import find_mistakes
from vnuioa_agent.model.errors import BadInput


class MistakeTest(SimulatedTestCase):
    def mistakes(self, *texts):
        files = [self.file(text, f"{number}.conf") for number, text in enumerate(texts)]
        return list(find_mistakes(load.agent_conf(files)))

    def test_an_ignored_option_is_named_with_the_one_that_was_meant(self):
        for written, meant in (
            ("[guests] exclude_instance", "[guests] exclude_instances"),
            ("[guests] Exclude-Instances", "[guests] exclude_instances"),
            ("[guests] include_project", "[guests] include_projects"),
            ("[guets] exclude_instances", "[guests] exclude_instances"),
            ("[guest] exclude_instance", "[guests] exclude_instances"),
            ("[vnuioa] exclude_instances", "[guests] exclude_instances"),
            ("[vnuioa] alpha", "[scoring] alpha"),
            ("[DEFAULT] exclude_instances", "[guests] exclude_instances"),
            ("[DEFAULT] mdoe", "[DEFAULT] mode"),
            ("[DEFAULT] sampling_interval", "[DEFAULT] sample_interval"),
            ("[DEFAULT] transport_uri", "[DEFAULT] transport_url"),
            ("[default] host", "[DEFAULT] host"),
            ("[placement] mode", "[DEFAULT] mode"),
            ("[scoring] cooldown", "[moves] cooldown"),
            ("[libvirt] connection_url", "[libvirt] connection_uri"),
            ("[metrics] enable", "[metrics] enabled"),
            ("[placment] password", "[placement]"),
            ("[oslo_messaging_notification] driver", "[oslo_messaging_notifications]"),
        ):
            with self.subTest(written):
                text = written.replace("] ", "]\n") + " = secret"
                self.assertEqual([f"{written} is ignored; use {meant}"], self.mistakes(text))

    def test_no_refusal_shows_a_password(self):
        for text, words in (
            ("[DEFAULT]\n  transport_url = rabbit://a:secret@b/", r"0.conf:2: Unexpected"),
            ("[placement]\npassword secret", r"0.conf:2: No ':' or '='"),
            ("[DEFAULT]\nmode = observe\n  transport_url = rabbit://a:secret@b/", "mode .*indent"),
            ("[DEFAULT]\nuser = a\n  transport_url = rabbit://a:secret@b/", "user .*indent"),
            ("[guests]\nexclude_flavors = a\n  password = secret", "exclude_flavors .*indent"),
            ("[placement]\ntimeout = 5\n  password = secret", "timeout .*indent"),
        ):
            with self.subTest(text), self.assertRaisesRegex(BadInput, words) as caught:
                self.mistakes(text)
            self.assertNotIn("secret", str(caught.exception))

    def test_any_unknown_option_in_a_section_of_ours_is_named_in_any_file(self):
        found = self.mistakes("[moves]\nspeed = 1", "[Guests]\nskip = a\nexclude_instances = a")
        self.assertEqual(["[moves] speed", "[guests] skip"], [m.split(" is ")[0] for m in found])

    def test_a_comment_or_an_indented_option_that_became_part_of_a_value_is_named(self):
        for text, words in (
            ("[hardware]\nnic_physnets = eth0:physnet1  # uplink", "nic_physnets .*comment"),
            ("[DEFAULT]\nhost = compute-1 ; rack 4", "host .*comment"),
            ("[DEFAULT]\nhost = compute-1\n  mode = enforce", "host .*indented"),
            ("[guests]\nexclude_instances = a,\n# b,\nexclude_instances = c", "more than once"),
            ("[hardware]\nnic_nodes = eth0:0\nnic_nodes = eth1:1", "nic_nodes .*more than once"),
        ):
            with self.subTest(text):
                (mistake,) = self.mistakes(text)
                self.assertRegex(mistake, words)

    def test_overrides_long_lists_and_odd_passwords_are_no_mistakes(self):
        first = "[guests]\nexclude_instances = a,\n  b\n[moves]\ntrial = 1\ntrial = 2"
        second = "[guests]\nexclude_instances = c\n[placement]\npassword = a #b"
        self.assertEqual([], self.mistakes(first, second))

    @unittest.skipUnless(importlib.util.find_spec("nova"), "this reads Nova's own options")
    def test_nothing_in_the_sample_or_that_nova_conf_can_hold_is_a_mistake(self):
        sample = (support.PROJECT / "etc/vnuioa.conf.sample").read_text()
        self.assertEqual([], self.mistakes(re.sub(r"(?m)^#(\w+ = [^<\n]*)$", r"\1", sample)))
        libraries = "log messaging policy concurrency privsep middleware db reports service.service"
        namespaces = ["nova.conf", "keystonemiddleware.auth_token"]
        listed = generator._list_opts([*namespaces, *(f"oslo.{n}" for n in libraries.split())])
        groups = [group for _, groups in listed for group in groups]
        groups += (
            ("placement", loading.get_auth_plugin_conf_options(plugin))
            for plugin in ("password", "v3applicationcredential", "v3oidcpassword", "admin_token")
        )
        ours = {(g or "DEFAULT", opt.dest) for g, opts in options.own_groups() for opt in opts}
        lines = [
            f"[{section}]\n{name} = 1"
            for group, opts in groups
            for section in [getattr(group, "name", group) or "DEFAULT"]
            for opt in opts
            for name in (opt.dest, *(old.name for old in opt.deprecated_opts if old.name))
            if (section, name) not in ours
        ]
        self.assertGreater(len(lines), 1000)
        self.assertEqual([], self.mistakes("\n".join(lines)))

    def test_the_agent_warns_as_it_starts(self):
        with self.assertLogs("vnuioa_agent", "WARNING") as logs:
            self.start(conf="[guets]\nexclude_instances = guest\n")
        self.assertIn("[guets] exclude_instances is ignored", "".join(logs.output))
