"""What the Ansible role takes from Nova's configuration. These need neither Ansible nor a host."""

import runpy

from oslo_config import cfg

from tests import support
from vnuioa_agent.conf import load
from vnuioa_agent.conf.mistakes import find_mistakes

ROLE = support.PROJECT / "etc/ansible/roles/vnuioa_agent"
MODULE = runpy.run_path(str(ROLE / "module_utils/vnuioa_conf_text.py"))
NOVA_CONF = """
[DEFAULT]
debug = true
my_ip = 192.0.2.7
bus = $my_ip:5672
host: compute-7
transport_url = rabbit://nova:pa$$my_ip@${bus}/
[database]
connection = mysql://nova:secret@db/nova
[libvirt]
connection_uri = "qemu+tcp://192.0.2.7/system"
[oslo_concurrency]
lock_path = $state_path/tmp
[oslo_messaging_notifications]
driver = messagingv2
driver = log
topics = notifications,
    designate
[oslo_messaging_rabbit]
use_queue_manager = true
[Placement]
auth_section = service_user
cafile =
valid_interfaces = internal,
    public
[service_user]
# A comment.
password = " a=b #;{{ c }}% "
"""


def read(path, section, name, kind=cfg.StrOpt):
    """Return an option as oslo.config reads it."""
    conf = cfg.ConfigOpts()
    conf.register_opt(kind(name), section)
    conf([f"--config-file={path}"], default_config_files=[])
    return (conf[section] if section else conf)[name]


class ConfTextTest(support.TestCase):
    def written(self, options=None, files=()):
        text = MODULE["conf_text"](self.directory, list(files), "observe", options or {})
        return self.file(text, "out/vnuioa.conf")

    def assert_bad(self, words, **arguments):
        with self.assertRaisesRegex(MODULE["BadConfiguration"], words) as caught:
            self.written(**arguments)
        self.assertNotIn("secret", str(caught.exception))

    def test_each_copied_value_means_what_it_meant_to_nova(self):
        nova, ours = self.file(NOVA_CONF, "nova.conf"), self.written()
        for option in (
            (None, "host"),
            ("placement", "valid_interfaces", cfg.ListOpt),
            ("oslo_messaging_rabbit", "use_queue_manager"),
            ("placement", "cafile"),
            ("service_user", "password"),
        ):
            self.assertIsNotNone(read(nova, *option), option)
            self.assertEqual(read(nova, *option), read(ours, *option))
        url = read(ours, None, "transport_url")
        self.assertEqual("rabbit://nova:pa$my_ip@192.0.2.7:5672/", url)
        self.assertEqual("/var/lib/nova/tmp", read(ours, "oslo_concurrency", "lock_path"))

    def test_the_agent_gets_nothing_else_and_finds_no_mistake(self):
        self.file(NOVA_CONF, "nova.conf")
        ours = self.written()
        self.assertNotRegex(ours.read_text(), "debug|mysql|qemu|driver|topics")
        self.assertEqual({}, find_mistakes(load.agent_conf([ours])))

    def test_the_operators_options_win_and_take_lists_and_mappings(self):
        self.file(NOVA_CONF, "nova.conf")
        options = {
            "DEFAULT": {"host": "other"},
            "hardware": {"nics": ["a", "b"], "nic_nodes": {"a": 1}, "probe": False},
        }
        conf = load.agent_conf([self.written(options)])
        hardware = conf.hardware
        self.assertEqual(
            ("other", ["a", "b"], {"a": 1}, False),
            (conf.host, hardware.nics, hardware.nic_nodes, hardware.probe),
        )

    def test_the_file_that_nova_reads_last_wins(self):
        for name in ("nova.conf", "nova-compute.conf", "nova.conf.d/a.conf", "nova.conf.d/b.conf"):
            self.file(f"[DEFAULT]\nhost = {name}\n", name)
            self.assertEqual(name, read(self.written(), None, "host"))
        named = str(self.file("[DEFAULT]\nhost = named\n", "nova-cpu.conf"))
        conf = load.agent_conf([self.written(files=[named])])
        self.assertEqual(("named", [named]), (conf.host, conf.nova.config_files))

    def test_bad_input_is_refused_without_showing_a_value(self):
        self.assert_bad("is this a compute host")
        self.file("[DEFAULT]\nsecret\n", "nova.conf")
        self.assert_bad("line 2 of .*nova.conf")
        self.file(NOVA_CONF, "nova.conf")
        self.assert_bad("there is no /absent", files=["/absent"])
        self.assert_bad("vnuioa_agent_mode", options={"DEFAULT": {"mode": "enforce"}})
        self.assert_bad("each section", options={"password": "secret"})
