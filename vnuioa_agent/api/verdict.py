"""Whether anything that the agent did could have slowed a guest at some time."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from vnuioa_agent.model.errors import one_line
from vnuioa_agent.model.idlist import name_nodes
from vnuioa_agent.model.move import Status, Trigger
from vnuioa_agent.model.spans import GuestSpan, utc_text
from vnuioa_agent.state.entry import Entry

# A guest that waits for a CPU for less of the time than this is not held back by the wait.
_NOTICEABLE_WAIT = 0.02
# A slower copy makes a batch, and so interrupts the CPUs, only every few seconds.
_NOTICEABLE_MIB_PER_S = 1
_ANSWERS = ("yes", "possibly", "no")


def verdict(
    uuid: str,
    total: GuestSpan,
    home: Collection[int],
    neighbours: Sequence[Mapping[str, Any]],
    copied_for_others_mib: float,
    earlier: Sequence[Entry],
    enforced: bool,
) -> dict[str, Any]:
    """Return the answer and its reasons. `earlier` is the journal up to the end of that time."""
    findings = list(_of_its_own(total))
    if total.wait_ms >= _NOTICEABLE_WAIT * total.ms:
        findings += _of_its_company(uuid, home, neighbours, earlier)
    if copied_for_others_mib:
        copies = f"The agent copied {copied_for_others_mib:.0f} MiB for other guests"
        if copied_for_others_mib >= _NOTICEABLE_MIB_PER_S * total.ms / 1000:
            findings.append(("possibly", f"{copies}, which briefly interrupts every CPU."))
        else:
            findings.append(("no", f"{copies}, which is too little to notice."))
    if not findings:
        idle = "neither leased it nor copied any memory" if enforced else "was not enforcing"
        findings.append(("no", f"The agent {idle}."))
    findings.sort(key=lambda finding: _ANSWERS.index(finding[0]))
    return {"slowed_by_us": findings[0][0], "reasons": [reason for _, reason in findings]}


def _of_its_own(total: GuestSpan) -> Iterator[tuple[str, str]]:
    waited = f"waited {total.leased_wait_ms / 1000:.1f} s for a CPU"
    if total.starved:
        times = "once" if total.starved == 1 else f"{total.starved:.0f} times"
        yield "yes", f"A lease starved it {times}, and it {waited} while leased."
    elif total.leased_ms and total.leased_wait_ms >= _NOTICEABLE_WAIT * total.leased_ms:
        yield "possibly", f"It {waited} while leased, though other nodes seemed no freer."
    elif total.leased_ms:
        yield "no", "It had a lease, but hardly waited for a CPU under it."
    if total.copied_mib:
        copied = f"The agent copied {total.copied_mib:.0f} MiB of its memory"
        yield "possibly", f"{copied}, and a guest stalls on a page while that is copied."


def _of_its_company(
    uuid: str,
    home: Collection[int],
    neighbours: Sequence[Mapping[str, Any]],
    earlier: Sequence[Entry],
) -> Iterator[tuple[str, str]]:
    """A guest that waits may be doing so because of who was put on its node, however long ago."""
    last_placed = {
        entry.uuid: entry
        for entry in earlier
        if entry.status in (Status.DONE, Status.PARTIAL)
        if entry.memory_nodes or entry.trigger is Trigger.BOOT
    }
    put_there = {u: e for u, e in last_placed.items() if set(e.cpu_nodes) & set(home)}

    def where(entry: Entry) -> str:
        return f"on {name_nodes(entry.cpu_nodes)} at {utc_text(entry.epoch_s)}"

    if uuid in put_there:
        yield "possibly", f"It waited for CPUs, and the agent had put it {where(put_there[uuid])}."
    for other in neighbours:
        neighbour = f"its busy neighbour {one_line(other['name'])}"
        if entry := put_there.get(other["uuid"]):
            yield (
                "possibly",
                f"It waited for CPUs, and the agent had put {neighbour} {where(entry)}.",
            )
        elif other["leased"]:
            yield "possibly", f"It waited for CPUs while a lease held {neighbour} to its node."
