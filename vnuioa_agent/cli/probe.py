"""`vnuioa probe`."""

import argparse
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from vnuioa_agent.cli.base import DocumentCommand
from vnuioa_agent.cli.output.tables import paragraph
from vnuioa_agent.cli.standalone import needing_libvirt
from vnuioa_agent.cli.topology import latency_table
from vnuioa_agent.conf import load
from vnuioa_agent.conf.machine import add_config_argument, build_machine
from vnuioa_agent.host.cpus import floating_cpus
from vnuioa_agent.host.latency import checked, core_probe, store
from vnuioa_agent.host.topology import with_latency
from vnuioa_agent.model.errors import Error, one_line
from vnuioa_agent.sampler.fabric import Fabric


class Probe(DocumentCommand):
    """Measure the latency between nodes and between cores, and save it for the agent. This evicts
    guests' caches."""

    examples = ("vnuioa probe",)

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        return add_config_argument(super().get_parser(prog_name))

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Probe, on the CPUs that floating guests may use."""
        conf = load.agent_conf(args.config_file)
        machine = dataclasses.replace(build_machine(conf), latency_file=None, use_probe=False)
        with needing_libvirt(conf) as libvirt:
            domains = libvirt.domains()
        topology, _ = Fabric(machine).read(domains, 0)
        cpus = floating_cpus(topology, machine.protected.nova().cpus, domains)
        latency = checked.probe_and_save(machine, topology, cpus)
        try:
            cores, why_not = core_probe.probe(topology, cpus), None
        except Error as error:
            cores, why_not = {}, one_line(error)
        store.save(machine.probe_file, topology, latency, cores)
        return {
            "latency": with_latency(topology, latency, "probe").latency,
            "latency_source": "probe",
            "core_latency_ns": cores,
            "core_latency_error": why_not,
            "saved_to": str(machine.probe_file),
        }

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Show the matrix."""
        yield latency_table(document)
        if cores := document["core_latency_ns"]:
            yield paragraph(f"From core to core, {core_probe.describe(cores)}.")
        elif why_not := document["core_latency_error"]:
            yield paragraph(f"The latency between cores is unknown, as {why_not}.")
        yield f"Saved to {document['saved_to']}. A running agent takes it up at its next sample."
