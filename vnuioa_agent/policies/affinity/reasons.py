"""Why each guest moves or stays, in words that an operator can act on."""

from vnuioa_agent.model.idlist import name_nodes
from vnuioa_agent.model.plan import Action, Outcome
from vnuioa_agent.policies.affinity.choices import gains_enough, pays
from vnuioa_agent.policies.affinity.draft import Draft
from vnuioa_agent.policies.affinity.search import nodes_left, relieved_nodes
from vnuioa_agent.policies.guest import Guest


def explain(draft: Draft, guest: Guest) -> str:
    """Return the reason for the outcome that the finished draft gives a guest."""
    outcome = draft.chosen[guest]
    return _why_it_stays(draft, guest) if outcome is guest.stay else _why_it_moves(draft, guest)


def _why_it_moves(draft: Draft, guest: Guest) -> str:
    outcome = draft.chosen[guest]
    if relieved := relieved_nodes(draft, outcome):
        node = max(relieved, key=lambda n: draft.snapshot.nodes[n].load)
        reason = f"node {node} is at {draft.snapshot.nodes[node].load:.0%} load"
        if outcome.action is Action.RELEASE or outcome in draft.choices(guest).widened:
            return f"{reason}, and {guest.fixed or 'no other has room for all of this guest'}"
        return reason
    if not pays(guest, outcome, draft.settings):
        return f"makes room on {name_nodes(nodes_left(outcome))}"
    before, after = guest.stay.locality, outcome.locality
    nearer_nic = (after.a_n or 0) + (after.a_b or 0) > (before.a_n or 0) + (before.a_b or 0)
    return "gets closer to its " + ("NIC" if guest.nic_weight and nearer_nic else "memory")


def _why_it_stays(draft: Draft, guest: Guest) -> str:
    settings = draft.settings
    if guest.fixed:
        return guest.fixed
    if 1 - guest.stay.locality.score < settings.min_gain:
        unknown = guest.io_intensive and not guest.instance.device_share
        return "beside its memory; its NIC's node is unknown" if unknown else "well placed"
    choices = draft.choices(guest)
    if not choices.whole and not choices.parted:
        return "no set of nodes has the CPUs that it needs"
    if better := [o for o in choices.whole if gains_enough(guest, o, settings)]:
        return _obstacle(draft, guest, better[0])
    if guest.pages_fixed:
        return guest.pages_fixed
    if any(gains_enough(guest, outcome, settings) for outcome in choices.parted):
        return "getting closer to its NIC would part it from its memory"
    return f"no move gains it {settings.min_gain:g} of score"


def _obstacle(draft: Draft, guest: Guest, wanted: Outcome) -> str:
    if not pays(guest, wanted, draft.settings):
        return "it is too idle for a move to pay"
    better = f"better on {name_nodes(wanted.cpu_nodes)}"
    if (node := draft.room.short_of_cpu(wanted)) is not None:
        load = draft.room.load[node] + wanted.added_load[node]
        return f"{better}, but node {node} would reach {load:.0%} load"
    if (node := draft.room.short_of_memory(wanted)) is not None:
        return f"{better}, but node {node} has too little free memory"
    return f"{better}, which the next plan can give it"
