"""The manual, held to the code."""

import configparser
import importlib.metadata
import json
import pkgutil
import re
import shlex
import subprocess
import sys
import textwrap

from nova import conf as nova_conf
from oslo_config import cfg, generator

from tests import hosts, support
from tests.unit.simulated import PINNED, TRAFFIC, SimulatedTestCase
from vnuioa_agent.cli import main
from vnuioa_agent.conf import load
from vnuioa_agent.model import snapshot_format
from vnuioa_agent.reporting.metrics import Metrics
from vnuioa_nova import conf as plugin_conf

DOCS = support.PROJECT / "docs"
PAGES = [support.PROJECT / "README.md", *sorted(DOCS.rglob("*.md"))]
AGENT = ("vnuioa", "oslo.log", "oslo.messaging")


def blocks(language):
    pattern = rf"(?ms)^ *```{language}\n(.*?)^ *```"
    found = [block for page in PAGES for block in re.findall(pattern, page.read_text())]
    assert found
    return list(map(textwrap.dedent, found))


def spans():
    """Return the pieces of code in the running text."""
    texts = (re.sub(r"(?s)```.*?```", "", page.read_text()) for page in PAGES)
    return [" ".join(span.split()) for text in texts for span in re.findall("`([^`]+)`", text)]


def known_options():
    """Return the agent's options and the plugin's, by section and name."""
    listed = generator._list_opts([*AGENT, "vnuioa.scheduler"])
    return {
        (getattr(group, "name", group) or "DEFAULT", opt.dest): opt
        for _, groups in listed
        for group, opts in groups
        for opt in opts
    }


class ConfigurationTest(support.TestCase):
    def test_every_example_loads_and_names_only_real_options(self):
        known = known_options()
        known.update(
            {("filter_scheduler", o.dest): o for o in nova_conf.scheduler.filter_scheduler_opts}
        )
        for example in [*blocks("ini"), (support.PROJECT / "etc/nova-vnuioa.conf").read_text()]:
            with self.subTest(example):
                parser = configparser.ConfigParser(strict=False, default_section="")
                parser.read_string(example)
                conf, path = cfg.ConfigOpts(), self.file(example)
                for section in parser.sections():
                    opts = [known[section, name] for name in parser[section]]
                    conf.register_opts(opts, None if section == "DEFAULT" else section)
                load.parse(conf, [f"--config-file={path}"])
                load.settings(load.agent_conf([path]), live=True)

    def test_every_option_in_the_text_exists(self):
        known = known_options()
        named = {m.groups() for span in spans() if (m := re.match(r"\[(\w+)\] (\w+)", span))}
        ours = {pair for pair in named if pair[0] in {section for section, _ in known}}
        self.assertIn((plugin_conf.GROUP, "weight_multiplier"), ours)
        novas = {("libvirt", opt.dest) for opt in nova_conf.libvirt.ALL_OPTS}
        self.assertEqual(set(), ours - known.keys() - novas)

    def test_the_option_reference_is_current(self):
        fresh = subprocess.check_output(
            [sys.executable, support.PROJECT / "tools/option_reference.py"]
        )
        page = (DOCS / "reference/options.md").read_bytes()
        self.assertEqual(fresh, page, "run 'tox -e genconfig'")


class CommandLineTest(support.TestCase):
    def parse(self, line, whole=True):
        app = main.Vnuioa()
        command, name, arguments = app.command_manager.find_command(shlex.split(line)[1:])
        parser = command(app, None, name).get_parser(name)
        if whole:
            parser.error = lambda message: self.fail(f"{line}: {message}")
            parser.parse_args(arguments)
        else:
            flags = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", line))
            self.assertLessEqual(flags, parser._option_string_actions.keys(), line)

    def test_every_command_line_in_the_manual_parses(self):
        for block in blocks("sh"):
            subprocess.run(["bash", "-n"], input=block, text=True, check=True)
        text = "".join(blocks("sh")).replace("\\\n", " ")
        lines = re.findall(r"(?m)(?:^|sudo |\| |bin/|_agent )(vnuioa [a-z][^|#\n]*)", text)
        self.assertGreater(len(lines), 15)
        for line in lines:
            self.parse(line)

    def test_the_readmes_install_gives_each_command_its_path_its_bus_and_its_rights(self):
        readme = PAGES[0].read_text()
        self.assertIn("ln -s /opt/vnuioa/bin/vnuioa /usr/local/sbin/", readme)
        self.assertIn("transport_url = ", readme)
        without_sudo = re.findall(r"(?m)^ *vnuioa [a-z].*", "".join(blocks("sh")))
        self.assertEqual(["vnuioa fleet --os-cloud devstack-admin"], without_sudo)

    def test_every_command_in_the_text_exists_with_its_flags(self):
        for span in spans():
            if re.match(r"vnuioa (?!survey$)[a-z]", span):
                self.parse(span, whole=False)

    def test_every_command_has_examples_in_its_help_and_they_parse(self):
        for entry in importlib.metadata.entry_points(group="vnuioa.cli"):
            code, out, _ = self.vnuioa(*entry.name.split("_"), "--help")
            examples = out.partition("examples:\n")[2].splitlines()
            self.assertTrue(examples and not code, entry.name)
            for part in (part for line in examples for part in re.split("[|>]", line)):
                if part.split()[0] == "vnuioa":
                    self.parse(part)


class SamplesTest(SimulatedTestCase):
    def test_the_worked_example_is_what_the_commands_print(self):
        self.boot(2, "instance-00000001", 1.5, TRAFFIC, mib=512, title="web-1")
        self.boot(0, "instance-00000002", 2, mib=512, title="batch-1")
        self.boot(1, "instance-00000003", 1, TRAFFIC, xml=PINNED.format(1), title="db-1")
        self.start("observe")
        self.answer()
        self.cycles(4)
        (status,) = re.findall(
            r"(?s)```text\n(.*?)```", (DOCS / "reference/commands.md").read_text()
        )
        self.assertIn(status.partition("\n")[2], self.command("status")[1])
        self.assertIn("node 0 would have 88% at home", self.command("explain", "web-1")[1])

        families = Metrics(self.api.status).registry.collect()
        served = {sample.name for family in families for sample in family.samples or [family]}
        listed = re.findall(r"(?m)^- `(\w+)", (DOCS / "reference/metrics.md").read_text())
        self.assertEqual({n for n in served if re.match("vnuioa(?!.*_created)", n)}, set(listed))

    def test_every_json_sample_is_json(self):
        for block in blocks("json"):
            self.assertIsInstance(json.loads(block), dict)


class ReferencesTest(support.TestCase):
    def test_every_link_leads_to_a_file_and_a_heading(self):
        for page in PAGES:
            for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
                target = page.parent / path if path else page
                self.assertTrue(target.exists(), (page.name, path))
                if anchor:
                    headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
                    anchors = [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
                    self.assertIn(anchor, anchors, page.name)

    def test_the_python_interface_exists_and_its_example_runs(self):
        names = re.findall(r"`(vnuioa_\w+\.[\w.]+)`", (DOCS / "reference/python.md").read_text())
        self.assertGreater(len(list(map(pkgutil.resolve_name, names))), 10)
        (example,) = (block for block in blocks("python") if "POLICIES" in block)
        snapshot = json.dumps(snapshot_format.as_json(hosts.host(hosts.guest(on=2, io=True))))
        printed = subprocess.check_output(
            [sys.executable, "-W", "error", "-c", example], input=snapshot, text=True
        )
        self.assertEqual("guest (0,) gets closer to its NIC\n", printed)

    def test_the_tour_of_the_code_names_files_that_exist(self):
        paths = re.findall(
            r"`(\w+/(?:[\w/]*/)?(?:\w+\.py)?)`", (DOCS / "contributing.md").read_text()
        )
        self.assertGreater(len(paths), 20)
        roots = support.PROJECT, support.PROJECT / "vnuioa_agent"
        self.assertEqual([], [p for p in paths if not any((root / p).exists() for root in roots)])

    def test_the_readme_links_every_page(self):
        readme = PAGES[0].read_text()
        for page in PAGES[1:]:
            self.assertIn(f"]({page.relative_to(support.PROJECT)})", readme)

    def test_each_promise_names_tests_that_exist(self):
        rows = re.findall(
            r"^\| (?!It never).*", (DOCS / "contributors/promises.md").read_text(), re.M
        )
        self.assertTrue(rows)
        for row in rows:
            named = re.findall(r"`(\S+\.py): (\w+)`", row)
            self.assertTrue(named, row)
            for path, name in named:
                source = (support.PROJECT / "tests" / path).read_text()
                self.assertTrue(f"def {name}(" in source, (path, name))
