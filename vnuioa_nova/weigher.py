"""`LocalityWeigher`, which prefers the hosts where a guest would sit best."""

import logging
import math
import random
import statistics
from collections.abc import Sequence
from typing import Any

from nova.scheduler import utils, weights

from vnuioa_agent.model.flavor import Demand
from vnuioa_nova.cache import shared_cache
from vnuioa_nova.conf import CONF
from vnuioa_nova.request import forecasts
from vnuioa_nova.spec import demand_of, soft_group

LOG = logging.getLogger(__name__)

AGGREGATE_KEY = "vnuioa_weight_multiplier"
# In a soft server group, all of our range is worth this much of one member.
_SHARE_OF_A_MEMBER = 0.5
# Nova gives a tie to the first host in its list, in every worker. This much chance decides instead.
_TIE_BREAK = 1e-6


class LocalityWeigher(weights.BaseHostWeigher):
    """Weighs each host by the score that the request would get there."""

    # Without a fixed scale, Nova would stretch the smallest difference to the whole range.
    minval = 0.0
    maxval = 1.0

    def __init__(self) -> None:
        # Nova does not guard its call to weight_multiplier, so a bad value must not surface there.
        try:
            self._multiplier = float(CONF.vnuioa.weight_multiplier)
            if not math.isfinite(self._multiplier):
                raise ValueError(f"[vnuioa] weight_multiplier is {self._multiplier}")
        except ValueError as error:
            LOG.error("Scheduling without regard to locality: %s", error)
            self._multiplier = 0.0

    def weight_multiplier(self, host_state: Any) -> float:
        """Return the multiplier of the host's aggregate, or else nova.conf's."""
        for aggregate in host_state.aggregates:
            if AGGREGATE_KEY in aggregate.metadata:
                found = utils.get_weight_multiplier(host_state, AGGREGATE_KEY, self._multiplier)
                return float(found) if math.isfinite(found) else self._multiplier
        return self._multiplier

    def weigh_objects(self, weighed_obj_list: Sequence[Any], weight_properties: Any) -> list[float]:
        """Return each host's weight. After any fault of ours, all hosts weigh the same."""
        hosts = [weighed.obj for weighed in weighed_obj_list]
        try:
            return self._weigh(hosts, weight_properties)
        except Exception:
            LOG.exception("Scheduling without regard to locality")
            return [0.0] * len(hosts)

    def _weigh_object(self, host_state: Any, weight_properties: Any) -> float:
        """Nova requires this method, but calls only `weigh_objects`."""
        return self._weigh([host_state], weight_properties)[0]

    def _weigh(self, hosts: Sequence[Any], spec: Any) -> list[float]:
        if demand_of(spec) is Demand.OFF or (reading := shared_cache().current()).failing:
            return [0.0] * len(hosts)
        found = [forecast.weight for forecast in forecasts(spec, hosts, reading.candidates)]
        if not (known := [weight for weight in found if weight is not None]):
            return [0.0] * len(hosts)
        # A host that we know nothing about is neither favoured nor starved.
        median = statistics.median(known) if len(known) < len(found) else 0.0
        scale = self._soft_group_scale(hosts, spec)
        return [
            (median if weight is None else weight) * scale * (1 - _TIE_BREAK * random.random())
            for weight in found
        ]

    def _soft_group_scale(self, hosts: Sequence[Any], spec: Any) -> float:
        """Shrink our weights below the step that one group member makes in Nova's own."""
        if not (group := soft_group(spec)):
            return 1.0
        members = set(group.members)
        counts = [len(members.intersection(host.instances)) for host in hosts]
        ours = max(abs(self.weight_multiplier(host)) for host in hosts)
        name = f"{group.policy.replace('-', '_')}_weight_multiplier"
        configured = CONF.filter_scheduler[name]
        theirs = min(utils.get_weight_multiplier(host, name, configured) for host in hosts)
        if max(counts) == min(counts) or not ours or theirs <= 0:
            return 1.0
        step = float(theirs) / (max(counts) - min(counts))
        return min(1.0, _SHARE_OF_A_MEMBER * step / ours)
