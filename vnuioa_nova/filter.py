"""`LocalityFilter`, which does nothing unless a flavor has `vnuioa:locality=required`."""

import logging
from collections.abc import Iterable
from typing import Any

from nova.scheduler import filters, utils

from vnuioa_agent.model.flavor import Demand
from vnuioa_nova.request import Request, demand_of

LOG = logging.getLogger(__name__)


class LocalityFilter(filters.BaseHostFilter):
    """Passes the hosts that can give the guest the best locality that their hardware allows."""

    def filter_all(self, filter_obj_list: Iterable[Any], spec_obj: Any) -> list[Any]:
        """Return the hosts that pass. The request is read once for all of them."""
        hosts = list(filter_obj_list)
        if demand_of(spec_obj) is not Demand.REQUIRED or utils.request_is_rebuild(spec_obj):
            return hosts
        request = Request(spec_obj)
        forecasts = [request.forecast(host) for host in hosts]
        passed = [h for h, f in zip(hosts, forecasts, strict=True) if f and f.best_possible]
        if hosts and not passed:
            unknown = forecasts.count(None)
            LOG.info(
                "No host can give the required locality: %d have no room in the right place, "
                "and %d have no fresh report, no known NIC or no enforcing agent",
                len(hosts) - unknown,
                unknown,
            )
        return passed

    def host_passes(self, host_state: Any, spec_obj: Any) -> bool:
        """Return whether one host passes."""
        return bool(self.filter_all([host_state], spec_obj))
