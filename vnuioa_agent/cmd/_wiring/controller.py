"""The parts of an agent that act on guests, built from options."""

from collections.abc import Callable

from oslo_config import cfg

from vnuioa_agent.applier._leases import Leases
from vnuioa_agent.applier._limits import Caps
from vnuioa_agent.clock import Clock
from vnuioa_agent.conf._deciding import decide_options
from vnuioa_agent.conf._mistakes import guest_list_slip
from vnuioa_agent.host.hypervisor import Hypervisor
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.host.numad import Numad
from vnuioa_agent.model.move import MoveResult
from vnuioa_agent.privsep.guests import GuestControl
from vnuioa_agent.service._control.context import Context
from vnuioa_agent.service._control.controller import Controller
from vnuioa_agent.service._control.gate import Gate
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
) -> Controller:
    """Wire up the control loop. This reads the journal, and asks to be told of starting guests."""
    leases = Leases(control, Journal(machine.journal_file, clock), clock)
    switches = Switches(machine.state_directory, clock)
    gate = Gate(enforce, switches, Numad(machine.root).running)
    gate.doubt = guest_list_slip(conf)
    options, caps = decide_options(conf), _caps(conf)
    context = Context(machine, hypervisor, leases, gate, switches, clock, options, caps)
    controller = Controller(context, conf.moves.release_on_stop, on_result)
    controller.start()
    return controller


def retune_enforcer(enforcer: Controller, conf: cfg.ConfigOpts, enforce: bool) -> None:
    """Give the control loop the mutable options anew, between two cycles."""
    enforcer.context.options, enforcer.context.caps = decide_options(conf), _caps(conf)
    enforcer.release_on_stop = conf.moves.release_on_stop
    enforcer.gate.switch(enforce)


def _caps(conf: cfg.ConfigOpts) -> Caps:
    moves = conf.moves
    return Caps(moves.max_per_cycle, moves.copy_rate, moves.call_rate, conf.scoring.keep_free)
