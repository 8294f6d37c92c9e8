"""Why each guest moves or stays, in words that an operator can act on."""

import dataclasses
from collections.abc import Mapping, Sequence

from vnuioa_agent.model import fit
from vnuioa_agent.model.idlist import name_nodes
from vnuioa_agent.model.plan import Action, Outcome
from vnuioa_agent.model.room import EPSILON
from vnuioa_agent.policies.affinity import rules
from vnuioa_agent.policies.affinity.assignment import Choice
from vnuioa_agent.policies.affinity.draft import PlanDraft, nodes_left
from vnuioa_agent.policies.affinity.problem import Problem
from vnuioa_agent.policies.guest import Guest


class Reasons:
    """Explains a finished draft."""

    def __init__(self, draft: PlanDraft, problem: Problem) -> None:
        self._draft, self._settings, self._problem = draft, draft.settings, problem
        self._choices: Mapping[Guest, Sequence[Choice]] = dict(
            zip(problem.guests, problem.choices, strict=True)
        )
        # For each node, the guest that gains most of those that add to its load, or its memory.
        self._takes_cpus: dict[int, Guest] = {}
        self._takes_memory: dict[int, Guest] = {}
        changes = draft.changes()
        for guest in sorted(changes, key=lambda g: g.gain(changes[g]) * g.instance.cpu_demand):
            outcome = changes[guest]
            self._takes_cpus.update((n, guest) for n, by in outcome.added_load.items() if by > 0)
            self._takes_memory.update(dict.fromkeys(outcome.memory_nodes, guest))

    def of(self, guest: Guest) -> str:
        """Return the reason for a guest's outcome."""
        outcome = self._draft.chosen[guest]
        if outcome is not guest.stay:
            return self._why_it_moves(guest, outcome)
        if guest.fixed:
            return guest.fixed
        return self._why_it_stays(guest) + self._unrelieved(guest)

    def _load(self, load: float) -> str:
        """The agent counts each guest's demand at its home, wherever its threads run."""
        return f"{load:.0%} {'at home' if self._settings.live else 'load'}"

    def _why_it_moves(self, guest: Guest, outcome: Outcome) -> str:
        nodes = self._draft.snapshot.nodes
        if relieved := self._draft.relieved_by(outcome):
            reason = f"node {relieved[0]} has {self._load(nodes[relieved[0]].load)}"
            if outcome.action is Action.RELEASE:
                return f"{reason}, and {guest.fixed or 'no other has room for all of this guest'}"
            return reason
        if not self._draft.pays(guest):
            return self._room_made(guest, outcome)
        before, after = guest.stay.locality, outcome.locality
        nearer_nic = (after.a_n or 0) + (after.a_b or 0) > (before.a_n or 0) + (before.a_b or 0)
        return "gets closer to its " + ("NIC" if guest.nic_weight and nearer_nic else "memory")

    def _room_made(self, guest: Guest, outcome: Outcome) -> str:
        """Name the node that could not take the guest back, and who needs the room there."""
        room = self._draft.room
        for node, takers, what in (
            (room.short_of_cpu(guest.stay, outcome), self._takes_cpus, "room"),
            (room.short_of_memory(guest.stay, outcome), self._takes_memory, "room in memory"),
        ):
            if node is not None and node in takers:
                taker = takers[node].instance
                return f"makes {what} on node {node} for {taker.name or taker.uuid}"
        return f"makes room on {name_nodes(nodes_left(outcome))}"

    def _why_it_stays(self, guest: Guest) -> str:
        settings = self._settings
        if 1 - guest.stay.locality.score < settings.min_gain:
            unknown = guest.io_intensive and not guest.instance.device_share
            return "beside its memory; its NIC's node is unknown" if unknown else "well placed"
        if (choices := self._choices.get(guest)) is None:
            return "this host has more wide guests than one plan can weigh, and others are busier"
        best = max((o for o in choices if not o.parted), key=lambda o: (round(o.gain, 9), o.worth))
        if rules.gains_enough(best.gain, settings):
            return self._obstacle(guest, guest.moved(best.cpu_nodes, best.memory_nodes))
        if guest.pages_fixed:
            return guest.pages_fixed
        nodes, size = self._draft.snapshot.nodes, (guest.instance.vcpus, guest.instance.cpu_demand)
        needed = fit.cpus_needed(*size, settings.fill_limit, fit.cpu_worth(nodes))
        if sum(node.cpus for node in nodes.values()) < needed:
            return "no set of nodes has the CPUs that it needs"
        return f"no move that keeps it as near its memory gains it {settings.min_gain:g} of score"

    def _obstacle(self, guest: Guest, wanted: Outcome) -> str:
        room, settings = self._draft.room, self._settings
        better = f"better on {name_nodes(wanted.cpu_nodes)}"
        if not rules.pays(guest, wanted, settings):
            would_pay = rules.pays(dataclasses.replace(guest, recent_moves=0), wanted, settings)
            why = "has moved too often" if would_pay else "is too idle"
            return f"{better}, but it {why} for a move to pay"
        if rules.keeps_out(guest, wanted.cpu_nodes, self._problem.awaited):
            return f"{better}, but a guest with far more traffic is to go there after its cooldown"
        if (node := room.short_of_cpu(wanted)) is not None:
            load = room.load[node] + wanted.added_load[node]
            limit = f"over the limit of {settings.fill_limit:.0%}"
            return f"{better}, but node {node} would have {self._load(load)}, {limit}"
        if (node := room.short_of_memory(wanted)) is not None:
            short_mib = wanted.added_mib[node] - room.spare_mib(node)
            return (
                f"{better}, but node {node} has too little free memory: "
                f"{max(1, short_mib):.0f} MiB short of keeping {settings.keep_free:.0%} free"
            )
        for node in wanted.cpu_nodes:
            if room.load[node] > settings.overload + EPSILON:
                full = self._load(room.load[node])
                return f"{better}, but no guest is confined to a node with {full}"
        return f"{better}, which has room only once other guests have moved"

    def _unrelieved(self, guest: Guest) -> str:
        """Say so if the guest is left on a node that is still overloaded."""
        load = self._draft.room.load
        for node in self._draft.overloaded:
            if node in guest.instance.run_share and load[node] > self._settings.overload + EPSILON:
                cpus = guest.instance.run_share[node] * guest.instance.cpu_demand
                if not rules.worth_its_relief(cpus, 0, self._settings):
                    why = "it is too idle to relieve it"
                elif guest in self._problem.too_dear:
                    why = "guests with less traffic are to leave first"
                else:
                    why = "no other node can take this guest"
                return f"; node {node} keeps {self._load(load[node])}, but {why}"
        return ""
