"""The parts of an agent that act on guests, built from options."""

from collections.abc import Callable

from oslo_config import cfg

from vnuioa_agent.applier.applier import Applier
from vnuioa_agent.applier.ground import Caps
from vnuioa_agent.applier.pins import Pins
from vnuioa_agent.clock import Clock
from vnuioa_agent.conf import load
from vnuioa_agent.host.hypervisor import Hypervisor
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.numad import Numad
from vnuioa_agent.model.move import MoveResult
from vnuioa_agent.privsep.guests import GuestControl
from vnuioa_agent.service.arrivals import Arrivals
from vnuioa_agent.service.boots import Boots
from vnuioa_agent.service.enforcer import Enforcer
from vnuioa_agent.service.gate import Gate
from vnuioa_agent.service.pacing import Pacer
from vnuioa_agent.service.trend import Trend
from vnuioa_agent.service.upkeep import Upkeep
from vnuioa_agent.service.watch import Watch
from vnuioa_agent.state.journal import Journal
from vnuioa_agent.state.switches import Switches


def build_enforcer(
    conf: cfg.ConfigOpts,
    machine: Machine,
    hypervisor: Hypervisor,
    control: GuestControl,
    clock: Clock,
    enforce: bool,
    on_result: Callable[[MoveResult], None],
) -> Enforcer:
    """Wire up an enforcer. This reads the journal, and asks to be told of starting guests."""
    moves, settings = conf.moves, load.settings(conf, live=True)
    journal = Journal(machine.journal_file, clock)
    switches = Switches(machine.state_directory, clock)
    gate = Gate(enforce, switches, Numad(machine.root).running)
    pins = Pins(control, journal)
    applier = Applier(machine, hypervisor, pins, clock, _caps(conf))
    arrivals = Arrivals(clock, settings.overload)
    boots = Boots(machine, pins, gate, switches, arrivals, clock, settings, moves.demand_per_vcpu)
    hypervisor.on_start(boots.starting)
    samples = max(1, round(moves.smoothing / conf.sample_interval))
    return Enforcer(
        applier=applier,
        journal=journal,
        gate=gate,
        switches=switches,
        upkeep=Upkeep(applier, pins, gate, switches),
        boots=boots,
        trend=Trend(clock, samples, settings.overload, moves.overload_memory),
        watch=Watch(
            clock, moves.settle_samples, moves.trial, moves.harmful_wait, moves.starved_wait
        ),
        pacer=Pacer(clock, moves.settle_samples, moves.cooldown),
        clock=clock,
        settings=settings,
        release_on_stop=moves.release_on_stop,
        on_result=on_result,
    )


def retune_enforcer(enforcer: Enforcer, conf: cfg.ConfigOpts, enforce: bool) -> None:
    """Give an enforcer the mutable options anew, between two cycles."""
    settings = enforcer.settings = enforcer.boots.settings = load.settings(conf, live=True)
    enforcer.trend.overload = enforcer.boots.arrivals.overload = settings.overload
    enforcer.applier.caps = _caps(conf)
    enforcer.pacer.cooldown_s = conf.moves.cooldown
    enforcer.release_on_stop = conf.moves.release_on_stop
    enforcer.gate.switch(enforce)


def _caps(conf: cfg.ConfigOpts) -> Caps:
    moves = conf.moves
    return Caps(moves.max_per_cycle, moves.copy_rate, moves.call_rate, conf.scoring.keep_free)
