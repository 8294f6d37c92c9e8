"""What a running agent's status shows to be wrong."""

from collections.abc import Iterator, Mapping
from typing import Any

from vnuioa_agent.cli.output import labels
from vnuioa_agent.model.errors import one_line

READ_LOG = "Read its log: journalctl -u vnuioa-agent"
_OWN_PARTS = ("cycle", "release", "timeline")


def troubles_in(status: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each thing that is wrong in an agent's status, with its fix."""
    failing, causes = status["failing"], status.get("causes", {})
    if unreachable := [name for name in failing if name not in (*_OWN_PARTS, *causes)]:
        yield f"it cannot reach: {', '.join(unreachable)}", READ_LOG
    if "cycle" in failing:
        yield "its cycle fails, so its figures are old", READ_LOG
    if "release" in failing:
        yield "it cannot release some guest", "Its log says which. Try: vnuioa release INSTANCE"
    if "timeline" in failing:
        yield "it cannot write the guests' history", READ_LOG
    if "rpc" in causes:
        details = f"it takes no command from the message bus: {causes['rpc']}"
        yield details, "Correct [oslo_messaging_rabbit], and restart the agent"
    if "thread" in causes:
        yield f"a thread has ended ({causes['thread']})", "systemctl restart vnuioa-agent"
    for n, node in status["nodes"].items():
        if (mib := node.get("bound_shortfall_mib") or 0) > 0:
            details = f"node {n} lacks {mib:.0f} MiB that guests bound to it have yet to touch"
            cause = node.get("bound_shortfall_cause")
            fix = "Migrate a guest off that node, before the kernel kills a bound one"
            yield f"{details}: {one_line(cause)}" if cause else details, fix
    if why := status.get("why_observing"):
        yield f"it only observes: {why}", "Correct that, and reload the agent"
    if status["agent"] == "paused":
        yield f"it is paused{labels.pause(status.get('pause') or {})}", "vnuioa resume"
