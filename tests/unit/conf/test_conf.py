import os
import re
import subprocess
from unittest import mock

from tests import support
from tests.unit.simulated import SimulatedTestCase
from vnuioa_agent.conf import load
from vnuioa_agent.conf.reload import daemon_conf
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.model.settings import Settings

ETC = support.PROJECT / "etc"


class BadOptionTest(SimulatedTestCase):
    def test_each_is_refused_at_the_start_by_name(self):
        for conf, words in (
            ("[DEFAULT]\nmode = enforcing", r"\[DEFAULT\] mode .*observe, enforce"),
            ("[DEFAULT]\nmode = enforce # at last", r"\[DEFAULT\] mode"),
            ("[DEFAULT]\nsample_interval = 10s", "sample_interval"),
            ("[scoring]\noverload = 80", "overload"),
            ("[scoring]\nalpha = 0,7", "alpha"),
            ("[scoring]\nalpha = nan", "alpha"),
            ("[scoring]\nfill_limit = 0.9", "fill_limit .* must not be above overload"),
            ("[scoring]\nfill_limit = 0", "fill_limit"),
            ("[moves]\ncopy_rate = inf", "copy_rate"),
            ("[hardware]\nnic_nodes = eth0", "nic_nodes"),
            ("[hardware]\nnic_nodes = eth0:9", "node 9, but this host has nodes 0-3"),
            ("[nova]\ncompute_uuid = host-1", "compute_uuid"),
            ("[nova]\nconfig_files = /absent/nova.conf", "/absent/nova.conf"),
            ("[placement]\nauth_type = pasword", r"\[placement\].*pasword"),
            ("[placement]\nauth_type = password", r"\[placement\].*auth_url"),
            ("[placement]\nauth_type = password\npassword = pa$word", r"\[placement\].*\$\$"),
            ("[oslo_messaging_notifications]\ndriver = messaging2", "driver.*messaging2"),
            (
                "[DEFAULT]\ntransport_url = rabit://me:secret@127.0.0.1/\n"
                "[oslo_messaging_notifications]\ndriver = messagingv2",
                "^(?!.*secret).*transport_url",
            ),
            ("mode enforce", "vnuioa.conf:"),
        ):
            with self.subTest(conf), self.assertRaisesRegex(BadInput, words):
                self.start(conf=conf)

    def test_a_bad_cpu_set_in_nova_conf_is_named(self):
        self.tree.write("etc/nova/nova.conf", "[compute]\ncpu_shared_set = 4-x")
        with self.assertRaisesRegex(BadInput, "Nova's configuration.*'4-x'"):
            self.start()

    def test_a_file_saved_by_windows_is_read_or_the_cause_is_named(self):
        text = "[DEFAULT]\r\nmode = enforce\r\n"
        self.assertEqual("enforce", load.agent_conf([self.file(text)]).mode)
        for encoding, words in (("utf-8-sig", "byte order mark"), ("utf-16", "not UTF-8")):
            with self.assertRaisesRegex(BadInput, words):
                load.agent_conf([self.file(text.encode(encoding))])


class SampleTest(support.TestCase):
    def test_the_samples_have_every_option_of_ours_as_it_is_today(self):
        for name, namespace in (("vnuioa", "vnuioa"), ("nova-vnuioa", "vnuioa.scheduler")):
            fresh = self.directory / name
            command = [
                support.BIN / "oslo-config-generator",
                "--namespace",
                namespace,
                "--output-file",
                fresh,
            ]
            subprocess.run(command, check=True, capture_output=True)
            committed = (ETC / f"{name}.conf.sample").read_text()
            # The options in [placement] are keystoneauth's, and change with its version.
            ours = re.sub(r"(?ms)^\[placement\].*?(?=^\[)", "", fresh.read_text())
            for option in ours.split("\n\n"):
                self.assertTrue(option.strip() in committed, f"run 'tox -e genconfig': {option}")

    def test_the_sample_loads_and_gives_the_models_defaults(self):
        conf = load.agent_conf([ETC / "vnuioa.conf.sample"])
        self.assertEqual(("observe", 10), (conf.mode, conf.sample_interval))
        self.assertEqual(Settings(), load.settings(conf, live=False))


class DropInTest(support.TestCase):
    def test_the_commands_read_vnuioa_conf_d_as_the_units_daemon_does(self):
        home = self.directory / ".vnuioa"
        (home / "vnuioa.conf.d").mkdir(parents=True)
        (home / "vnuioa.conf").write_text("[DEFAULT]\nmode = observe\n")
        (home / "vnuioa.conf.d/1.conf").write_text("[DEFAULT]\nmode = enforce\npolicy = paper\n")
        with mock.patch.dict(os.environ, HOME=str(self.directory)):
            daemon = daemon_conf()
            load.parse(daemon, [f"--config-file={home}/vnuioa.conf"], project="vnuioa")
            for conf in (daemon, load.agent_conf(None)):
                self.assertEqual(("observe", "paper"), (conf.mode, conf.policy))
