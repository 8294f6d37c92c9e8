"""The host as last measured and planned, and the document of `vnuioa status`."""

import dataclasses
import time
from collections.abc import Mapping
from typing import Any

from vnuioa_agent import VERSION
from vnuioa_agent.model.affinity import ByNode, shares
from vnuioa_agent.model.fixable import is_fixable
from vnuioa_agent.model.plan import Decision, Plan
from vnuioa_agent.model.settings import Settings
from vnuioa_agent.model.snapshot import Instance, Snapshot
from vnuioa_agent.sampler.host import Sample


@dataclasses.dataclass(frozen=True)
class View:
    """Other threads read this while the cycle goes on. `agent` is None if no agent made it.

    `snapshot` is the lasting state behind `plan`, and `failing` names what does not answer.
    `causes` says why for some of those, and `host_pause` has a pause's reason and end. `guests`
    and `nodes` have further fields of the status, by UUID and by node. `planned` has the guests as
    the plan saw them, at their homes.
    """

    host: str
    sample: Sample
    snapshot: Snapshot
    plan: Plan
    settings: Settings
    sampled_epoch_s: float
    agent: str | None = None
    overloaded: frozenset[int] = frozenset()
    failing: tuple[str, ...] = ()
    guests: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    nodes: Mapping[int, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    causes: Mapping[str, str] = dataclasses.field(default_factory=dict)
    host_pause: Mapping[str, str] | None = None
    why_observing: str | None = None
    trial: Mapping[str, Any] | None = None
    planned: Mapping[str, Instance] = dataclasses.field(default_factory=dict)

    def heading(self) -> dict[str, Any]:
        """Return the fields that say whose figures these are, and how old."""
        return {
            "host": self.host,
            "version": VERSION,
            "agent": self.agent,
            "age_s": round(max(0, time.time() - self.sampled_epoch_s), 1),
            "failing": list(self.failing),
            "causes": dict(self.causes),
            "pause": self.host_pause if self.agent == "paused" else None,
            "host_pause": self.host_pause,
            "why_observing": self.why_observing,
            "trial": self.trial,
        }

    def status(self) -> dict[str, Any]:
        """Return each node, and each guest with the worst first."""
        nics = self.sample.traffic.wiring.guest_nics()
        decisions = sorted(
            self.plan.decisions,
            key=lambda d: (round(d.before.score, 4), -d.instance.cpu_demand, d.instance.name),
        )
        return {
            **self.heading(),
            "nodes": {
                str(n): {
                    **dataclasses.asdict(node),
                    "overloaded": n in self.overloaded,
                    "nics": [nic.name for nic in nics if nic.node == n],
                    **self.nodes.get(n, {}),
                }
                for n, node in self.sample.snapshot.nodes.items()
            },
            "unplaced_nics": [nic.name for nic in nics if nic.node is None],
            "instances": list(map(self.guest, decisions)),
        }

    def guest(self, decision: Decision) -> dict[str, Any]:
        """Return one guest's part of the status."""
        uuid = decision.instance.uuid
        project = self.sample.domains[uuid].project_id if uuid in self.sample.domains else ""
        return {
            **guest_json(decision),
            "project": project or None,
            "fixable": is_fixable(decision, self.settings.min_gain),
            **self.guests.get(uuid, {}),
        }


def guest_json(decision: Decision) -> dict[str, Any]:
    """Return a guest's figures, where it is, and what is planned for it."""
    instance = decision.instance
    return {
        **decision.as_json(),
        "vcpus": instance.vcpus,
        "cpu_demand": round(instance.cpu_demand, 3),
        "cpu_wait": instance.cpu_wait,
        "cpi": instance.cpi,
        "memory_mib": instance.memory_mib,
        "demoted_mib": round(instance.demoted_mib),
        "merged_mib": round(instance.merged_mib),
        "io_per_s": round(instance.io_per_s),
        "confined_to": list(instance.confined_to),
        "run_share": _rounded(instance.run_share),
        "cache_share": _rounded(instance.cache_share),
        "memory_share": _rounded(instance.resident_mib),
        "device_share": _rounded(instance.device_share),
    }


def _rounded(amounts: ByNode) -> dict[str, float]:
    return {str(n): round(share, 4) for n, share in sorted(shares(amounts).items())}
