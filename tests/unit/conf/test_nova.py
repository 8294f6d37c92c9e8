"""nova-compute's files, and what the agent takes from them."""

import json

from oslo_config import cfg

from tests.unit.simulated import SimulatedTestCase
from vnuioa_agent.conf.nova import NovaFiles
from vnuioa_agent.model.report import TUNNELS

PCI = "sys/bus/pci/devices"


class LayoutTest(SimulatedTestCase):
    def share(self, path, cpu):
        self.tree.write(path, f"[compute]\ncpu_shared_set = {cpu}")
        return str(self.tree.root / path)

    def shared(self, names=None):
        return NovaFiles(self.tree.root, names).read().cpus.shared

    def test_each_usual_place_overrides_those_before_it(self):
        files = NovaFiles(self.tree.root, None)
        for cpu, path in enumerate(
            (
                "etc/nova.conf",
                "etc/nova/nova.conf",
                "etc/nova/nova-compute.conf",
                "etc/nova/nova.conf.d/10-cpu.conf",
                "etc/nova/nova.conf.d/9-cpu.conf",
                "etc/nova/nova-compute.conf.d/00-cpu.conf",
            )
        ):
            self.share(path, cpu)
            self.assertEqual({cpu}, files.read().cpus.shared, path)

    def test_the_packing_strategy_is_unknown_without_a_file_and_else_has_novas_default(self):
        files, found = NovaFiles(self.tree.root, None), []
        for line in ("", "packing_host_numa_cells_allocation_strategy = True"):
            found.append(files.read().packs_cells)
            self.tree.write("etc/nova/nova.conf", f"[compute]\n{line}")
        self.assertEqual([None, False, True], [*found, files.read().packs_cells])

    def test_a_drop_in_is_followed_as_it_changes_and_goes(self):
        self.share("etc/nova/nova.conf", 1)
        files, path = NovaFiles(self.tree.root, None), "etc/nova/nova.conf.d/cpu.conf"
        for cpu in (2, 13):
            self.share(path, cpu)
            self.assertEqual({cpu}, files.read().cpus.shared)
        (self.tree.root / path).unlink()
        self.assertEqual({1}, files.read().cpus.shared)

    def test_backups_hidden_files_and_other_services_files_are_not_read(self):
        self.share("etc/nova/nova.conf.d/a.conf", 1)
        for name in ("z.conf.rpmsave", "z.conf~", "old/z.conf", "../nova-api.conf.d/z.conf"):
            self.share(f"etc/nova/nova.conf.d/{name}", 2)
        self.tree.write("etc/nova/nova.conf.d/.a.conf", "damaged")
        self.assertEqual({1}, self.shared())

    def test_named_files_and_directories_count_as_on_nova_computes_command_line(self):
        usual = self.share("etc/nova/nova.conf", 1)
        self.share("etc/nova/nova.conf.d/cpu.conf", 2)
        self.share("srv/more/cpu.conf", 3)
        self.tree.write("srv/empty.conf", "")
        more, empty = (str(self.tree.root / "srv" / name) for name in ("more", "empty.conf"))
        for names, cpu in (
            ([usual], 1),
            ([empty], 2),
            ([more], 3),
            ([usual, more], 3),
            ([more, usual], 1),
        ):
            args = [f"--config-{'dir' if name == more else 'file'}={name}" for name in names]
            nova = cfg.ConfigOpts()
            nova.register_opt(cfg.IntOpt("cpu_shared_set"), "compute")
            nova(args, default_config_files=[usual], default_config_dirs=[f"{usual}.d"])
            self.assertEqual((cpu, {cpu}), (nova.compute.cpu_shared_set, self.shared(names)))

    def test_an_empty_list_of_files_reads_none(self):
        self.share("etc/nova/nova.conf", 1)
        self.assertIsNone(self.shared([]))

    def test_compute_id_is_not_taken_from_beside_a_drop_in(self):
        self.share("etc/nova/nova.conf.d/cpu.conf", 1)
        self.tree.write("etc/nova/nova.conf.d/compute_id", "stray")
        self.tree.write("var/lib/nova/compute_id", "real")
        facts = NovaFiles(self.tree.root, None).read()
        self.assertEqual(({1}, b"real\n"), (facts.cpus.shared, facts.compute_id[1]))


class DeviceSpecTest(SimulatedTestCase):
    """Node 1 has an Intel NIC and node 2 a Mellanox one, each with two virtual functions."""

    def setUp(self):
        super().setUp()
        self.nic(1, "0000:3a:00.0", "0x8086", "0x1572")
        self.nic(2, "0000:af:00.1", "0x15b3", "0x1017")
        self.functions("0000:3a:00.0", "0000:3b:02", "0x8086", "0x154c")
        self.functions("0000:af:00.1", "0000:b0:00", "0x15b3", "0x1018")

    def device(self, address, vendor, product):
        for name, value in (("vendor", vendor), ("device", product), ("class", "0x020000")):
            self.tree.write(f"{PCI}/{address}/{name}", value)
        return self.tree.root / PCI / address

    def nic(self, node, address, *ids):
        self.tree.write(f"{PCI}/{address}/numa_node", node)
        self.tree.write(f"{PCI}/{address}/net/ens{node}/mtu", 1500)
        self.tree.write(f"sys/class/net/ens{node}/operstate", "up")
        (self.tree.root / f"sys/class/net/ens{node}/device").symlink_to(self.device(address, *ids))

    def functions(self, parent, slot, *ids):
        for number in range(2):
            function = self.device(f"{slot}.{number}", *ids)
            (function / "physfn").symlink_to(f"../{parent}")
            (function.parent / parent / f"virtfn{number}").symlink_to(f"../{function.name}")

    def physnets(self):
        return {(nic.node, nic.physnet) for nic in self.agent.sample.nics}

    def reported(self, *specs, option="[pci]\ndevice_spec"):
        lines = (f"{option} = {s if isinstance(s, str) else json.dumps(s)}" for s in specs)
        self.tree.write("etc/nova/nova.conf", "\n".join(lines))
        self.start("observe")
        return {pair for pair in self.physnets() if pair[1]}

    def test_each_way_to_name_a_device_gives_its_nic_the_physnet(self):
        for spec, nodes in (
            ({"devname": "ens2"}, [2]),
            ({"devname": "absent"}, []),
            ({"address": "0000:3A:00.0"}, [1]),
            ({"address": "3b:2.1"}, [1]),
            ({"address": "*:b0:*.*"}, [2]),
            ({"address": ":02."}, [1]),
            ({"address": {"bus": "3[b-f]", "function": "[1-7]"}}, [1]),
            ({"address": {"bus": "3b", "function": "[2-7]"}}, []),
            ({"vendor_id": "15B3", "product_id": "1018"}, [2]),
            ({"vendor_id": "8086", "product_id": "1018"}, []),
            ({"address": "0000:3a:00.0", "product_id": "154c"}, [1]),
            ({"address": "*:3a:00.*", "product_id": "154c"}, []),
            ({"devname": "ens1", "product_id": "154c"}, [1]),
            ({"vendor_id": "*"}, [1, 2]),
        ):
            with self.subTest(spec):
                reported = self.reported({**spec, "physical_network": "fast"})
                self.assertEqual({(node, "fast") for node in nodes}, reported)

    def test_a_function_belongs_to_the_first_entry_that_matches_it(self):
        reported = self.reported(
            [{"address": "3b:02.0", "physical_network": "a"}, {"devname": "ens2"}],
            {"physical_network": "b"},
        )
        self.assertEqual({(1, "a"), (1, "b")}, reported)

    def test_a_null_physnet_means_tunnels(self):
        self.assertEqual(
            {(2, TUNNELS)}, self.reported({"devname": "ens2", "physical_network": None})
        )

    def test_the_options_older_names_are_read_without_a_warning(self):
        for option in ("[pci]\npassthrough_whitelist", "[DEFAULT]\npci_passthrough_whitelist"):
            with self.assertNoLogs("oslo_config"), self.assertNoLogs("oslo_log"):
                reported = self.reported(
                    {"devname": "ens1", "physical_network": "a"}, option=option
                )
            self.assertEqual({(1, "a")}, reported)

    def test_functions_that_are_made_after_the_agent_starts_are_found(self):
        self.nic(3, "0000:d8:00.0", "0x14e4", "0x16d7")
        self.assertEqual(set(), self.reported({"product_id": "16dc", "physical_network": "a"}))
        self.functions("0000:d8:00.0", "0000:d8:02", "0x14e4", "0x16dc")
        self.cycles(3)
        self.assertIn((3, "a"), self.physnets())

    def test_a_bad_entry_is_named_and_costs_no_other(self):
        for bad in (
            "{devname: ens1}",
            '["ens1"]',
            '{"address": "0:0:0:0.0"}',
            '{"address": {"bus": "["}}',
            '{"address": 7}',
            '{"vendor_id": "intel"}',
            '{"physical_network": 7}',
        ):
            with self.subTest(bad), self.assertLogs("vnuioa_agent.conf", "WARNING") as logs:
                reported = self.reported(bad, {"devname": "ens2", "physical_network": "a"})
                self.assertEqual({(2, "a")}, reported)
                self.assertIn(bad, "".join(logs.output))
