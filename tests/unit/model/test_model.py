import dataclasses
import pkgutil
import subprocess
import sys
import unittest

from tests import support
from tests.hosts import random_host
from vnuioa_agent import model
from vnuioa_agent.model import report_format
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.model.idlist import format_ids, parse_ids
from vnuioa_agent.model.report import (
    GuestSummary,
    Report,
    ReportedNic,
    Scoring,
    physnet_key,
    provider_uuid,
)
from vnuioa_agent.model.snapshot import NodeState

NIC_ON_0 = (ReportedNic(0),)


def report(snapshot, nics=NIC_ON_0, enforcing=True):
    return Report(1_800_000_000, enforcing, snapshot.nodes, snapshot.latency, nics, vcpus=0)


class ImportTest(unittest.TestCase):
    def test_the_model_needs_only_the_standard_library(self):
        names = [
            module.name for module in pkgutil.iter_modules(model.__path__, "vnuioa_agent.model.")
        ]
        command = [sys.executable, "-S", "-c", f"import {', '.join(names)}"]
        done = subprocess.run(command, cwd=support.PROJECT, capture_output=True, text=True)
        self.assertEqual((0, ""), (done.returncode, done.stderr))


class IdListTest(unittest.TestCase):
    def test_lists_as_linux_and_nova_write_them(self):
        self.assertEqual({0, 1, 3, 8}, parse_ids(" ^2, 0 - 3,8,\n"))
        self.assertEqual(set(), parse_ids(""))
        self.assertEqual("0-1,3,8-10", format_ids({10, 9, 8, 3, 1, 0}))

    def test_bad_lists_are_refused(self):
        for text in ("3-1", "a", "1-", "0-99999999", "1 2"):
            self.assertRaises(BadInput, parse_ids, text)


class ReportFormatTest(unittest.TestCase):
    # Format 1 as it stands in placement. Every later release must read these totals.
    TOTALS = {
        "CUSTOM_VNUIOA_" + name: total
        for name, total in {
            "FORMAT": 2, "TIME": 64_310_401, "ENFORCING": 2, "VCPUS": 13,
            "A_M": 901, "WORST_SCORE": 501, "NIC0_NODE": 9, "NIC0_PHYSNET": 6,
            "N0_ID": 1, "N0_CPUS": 17, "N0_LOAD": 251, "N0_LATENCY0": 140_089,
            "N0_MEMORY_MIB": 65537, "N0_FREE_MIB": 1,
            "N1_ID": 9, "N1_CPUS": 1, "N1_LOAD": 1, "N1_LATENCY0": 89_143,
            "N1_MEMORY_MIB": 1025, "N1_FREE_MIB": 513,
        }.items()
    }  # fmt: skip
    REPORT = Report(
        timestamp=1_800_000_000,
        enforcing=True,
        nodes={0: NodeState(16, 0.25, 65536, 0), 8: NodeState(0, 0, 1024, 512)},
        latency={0: {0: 88, 8: 140}, 8: {0: 142, 8: 89}},
        nics=(ReportedNic(8, 5),),
        vcpus=12,
        guests=GuestSummary(a_m=0.9, worst_score=0.5),
    )

    def test_format_1(self):
        self.assertEqual(self.TOTALS, report_format.encode(self.REPORT))
        self.assertEqual(self.REPORT, report_format.decode({**self.TOTALS, "CUSTOM_VNUIOA_NEW": 3}))

    def test_a_hosts_options_and_its_version_come_back(self):
        sent = dataclasses.replace(
            self.REPORT, scoring=Scoring(0, 0.5, 0.9, 0.125), version="1.20.0"
        )
        self.assertEqual(sent, report_format.decode(report_format.encode(sent)))

    def test_names_that_both_halves_derive(self):
        self.assertEqual(740081502, physnet_key("physnet1"))
        self.assertEqual(
            "f1a2c6ba-e9f3-5b54-a0bb-ffec36c5a547",
            provider_uuid("0b6f7a52-1c0e-4d55-9d1b-3f2a8c6e4a01"),
        )

    def test_any_host_fits_placements_range_and_comes_back(self):
        for seed in range(50):
            snapshot = random_host(seed)
            totals = report_format.encode(report(snapshot, nics=()))
            self.assertTrue(all(1 <= total < 2**31 for total in totals.values()))
            self.assertEqual(snapshot.latency, report_format.decode(totals).latency)

    def test_a_huge_host_keeps_the_nodes_with_cpus_or_a_nic(self):
        nodes = {n: NodeState(8 if n >= 38 else 0, 0, 1024, 1024) for n in range(40)}
        latency = {i: dict.fromkeys(nodes, 5000) for i in nodes}
        huge = dataclasses.replace(
            self.REPORT, nodes=nodes, latency=latency, nics=(ReportedNic(37),)
        )
        decoded = report_format.decode(report_format.encode(huge))
        self.assertEqual(32, len(decoded.nodes))
        self.assertLessEqual({37, 38, 39}, decoded.nodes.keys())

    def test_a_damaged_or_newer_report_is_refused(self):
        for name, total in (("FORMAT", 3), ("N1_LOAD", None), ("N0_LATENCY0", 1), ("NIC0_NODE", 4)):
            totals = {**self.TOTALS, f"CUSTOM_VNUIOA_{name}": total}
            with self.assertRaises(BadInput, msg=name):
                report_format.decode({key: value for key, value in totals.items() if value})
