"""`LocalityFilter`, which does nothing unless a flavor has `vnuioa:locality=required`."""

import collections
import logging
from collections.abc import Iterable
from typing import Any

from nova.scheduler import filters

from vnuioa_agent.model.flavor import Demand
from vnuioa_nova.cache import shared_cache
from vnuioa_nova.conf import CONF
from vnuioa_nova.request import forecasts
from vnuioa_nova.spec import demand_of, field, operation_of

LOG = logging.getLogger(__name__)


class LocalityFilter(filters.BaseHostFilter):
    """Passes the hosts that can give the guest the best locality that their hardware allows."""

    def filter_all(self, filter_obj_list: Iterable[Any], spec_obj: Any) -> list[Any]:
        """Return the hosts that pass. The request is read once for all of them."""
        hosts = list(filter_obj_list)
        if demand_of(spec_obj) is not Demand.REQUIRED or not _is_bound(spec_obj):
            return hosts
        try:
            reading = shared_cache().current()
            causes = [f.shortfall for f in forecasts(spec_obj, hosts, reading.candidates)]
        except Exception:
            LOG.exception("No host can be shown to give the required locality")
            return []
        if hosts and all(causes):
            counts = collections.Counter(causes).most_common()
            LOG.info(
                "No host can give instance %s its required locality: %s%s",
                field(spec_obj, "instance_uuid"),
                "; ".join(f"{count} with {cause}" for cause, count in counts),
                " (placement is not giving us reports)" if reading.failing else "",
            )
        return [host for host, cause in zip(hosts, causes, strict=True) if not cause]

    def host_passes(self, host_state: Any, spec_obj: Any) -> bool:
        """Return whether one host passes."""
        return bool(self.filter_all([host_state], spec_obj))


def _is_bound(spec: Any) -> bool:
    """In doubt it is not, as the request may be an evacuation."""
    try:
        return operation_of(spec) in CONF.vnuioa.required_for
    except Exception:
        LOG.exception("Taking the required locality as preferred")
        return False
