"""`vnuioa survey guest`."""

import argparse
import contextlib
import shutil
from collections.abc import Iterator
from typing import Any, NamedTuple

from oslo_config import cfg

from vnuioa_agent.api import unix_socket
from vnuioa_agent.cli.base import seconds
from vnuioa_agent.cli.standalone import short_sample
from vnuioa_agent.decide import caches
from vnuioa_agent.decide.budget import threads_of
from vnuioa_agent.enforce.limits import HostLimits
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.pages import Libnuma
from vnuioa_agent.model import fit
from vnuioa_agent.model.affinity import closeness, shares
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.model.fit import Nodes
from vnuioa_agent.model.idlist import name_nodes
from vnuioa_agent.model.naming import uuid_named
from vnuioa_agent.model.snapshot import Instance, Kind, Snapshot
from vnuioa_agent.privsep.guests import GuestControl
from vnuioa_agent.survey import guest
from vnuioa_agent.survey.commands.base import SurveyCommand
from vnuioa_agent.survey.results import Results
from vnuioa_agent.survey.rounds import Experiment


class SurveyGuest(SurveyCommand):
    """Run your own benchmark against one test guest, which is released and placed beside its NIC,
    or within one cache, in turn. The result is the last number that the command prints."""

    examples = ("vnuioa survey guest test-1 --unit Mbit/s -- netperf -H 192.0.2.20 -P 0 -v 0",)
    kind, least_rounds = "guest", 10

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        parser = super().get_parser(prog_name)
        add = parser.add_argument
        add("instance", metavar="INSTANCE", help="its UUID, Nova name or domain name")
        add("command", nargs="+", metavar="COMMAND", help="the benchmark, after --")
        add("--unit", default="result", help="what the command's number is")
        add("--lower-is-better", action="store_true", help="as for a latency")
        add("--from-node", type=int, metavar="N", help="release it there (default: where it is)")
        add("--cache", action="store_true", help="compare one cache with none, on the same node")
        add("--seconds", type=seconds(0, 1e5), default=10, help="of a run, for the estimate alone")
        return parser

    @contextlib.contextmanager
    def prepare(
        self, args: argparse.Namespace, conf: cfg.ConfigOpts, machine: Machine, results: Results
    ) -> Iterator[Experiment]:
        """Find the guest, where it is, and the nodes nearest to its NIC."""
        if not shutil.which(args.command[0]):
            raise BadInput(f"there is no command {args.command[0]!r}")
        with contextlib.suppress(unix_socket.NoAgent):
            if (
                unix_socket.ask(unix_socket.socket_path(machine.root), "status", {})["agent"]
                != "observing"
            ):
                raise BadInput("the agent would undo these moves; stop it, or set mode = observe")
        sample = short_sample(conf, 0.5)
        snapshot, uuid = sample.snapshot, uuid_named(args.instance, sample.snapshot.instances)
        instance, domain = (
            next(i for i in snapshot.instances if i.uuid == uuid),
            sample.domains[uuid],
        )
        self.refuse_beside_guests(args, machine, but=domain.name)
        if instance.kind is not Kind.FLOATING:
            raise BadInput(
                f"it is a {instance.kind} guest; use a floating one, whose memory can move"
            )
        home, best, within = (_for_a_cache if args.cache else _for_its_nic)(
            snapshot, instance, args.from_node
        )
        results.unit, results.near = args.unit, None if within else guest.PLACED
        results.higher_is_better = not args.lower_is_better
        results.about.update(command=args.command, released_on=home, placed_on=best, caches=within)
        limits = HostLimits(sample.topology, sample.floating_cpus, sample.promised_mib)
        control = GuestControl(machine.root, machine.protected, Libnuma)
        mover = guest.Mover(machine, control, limits, domain)
        with guest.experiment(mover, home, best, args.command, args.seconds, within) as experiment:
            yield experiment


class _Places(NamedTuple):
    released_on: Nodes
    placed_on: Nodes
    caches: tuple[int, ...] = ()


def _for_its_nic(snapshot: Snapshot, instance: Instance, from_node: int | None) -> _Places:
    if not (near := instance.device_share):
        raise BadInput(f"no node is known for its NIC; see 'vnuioa explain {instance.name}'")
    sets, latency = _sets(snapshot, instance), snapshot.latency
    best = max(sets, key=lambda nodes: closeness(latency, near, shares(dict.fromkeys(nodes, 1))))
    if (home := _home(sets, instance, from_node)) == best and from_node is None:
        raise BadInput(f"it is on {name_nodes(best)}, beside its NIC; give --from-node another")
    return _Places(home, best)


def _for_a_cache(snapshot: Snapshot, instance: Instance, from_node: int | None) -> _Places:
    if not snapshot.caches:
        raise BadInput("no node of this host has several caches; see 'vnuioa topology'")
    home = _home(_sets(snapshot, instance), instance, from_node)
    runs = caches.fewest(snapshot.caches, home[0], threads_of(instance)) if len(home) == 1 else []
    if not (runs := [run for run in runs if set(run).isdisjoint(instance.barred_caches)]):
        raise BadInput(f"it needs all the caches that it may use on {name_nodes(home)}")
    # The last cache of a node is the least likely to be handling its interrupts.
    return _Places(home, home, runs[-1])


def _sets(snapshot: Snapshot, instance: Instance) -> list[Nodes]:
    sets = fit.cpu_sets(snapshot.nodes, snapshot.latency, instance.vcpus)
    if not (sets := [nodes for nodes in sets if all(snapshot.nodes[n].memory_mib for n in nodes)]):
        raise BadInput("no set of nodes has the CPUs for it")
    return sets


def _home(sets: list[Nodes], instance: Instance, from_node: int | None) -> Nodes:
    resident = instance.resident_mib if from_node is None else {from_node: 1}
    home = max(sets, key=lambda nodes: sum(resident.get(n, 0) for n in nodes))
    if from_node not in (None, *home):
        raise BadInput(f"it cannot run on node {from_node}")
    return home
