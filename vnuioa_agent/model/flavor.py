"""The extra specs, which the scheduler reads from a flavor and the agent from a domain."""

from collections.abc import Mapping

from vnuioa_agent.model.backports import StrEnum

WORKLOAD_SPEC = "vnuioa:workload"
LOCALITY_SPEC = "vnuioa:locality"
CACHE_SPEC = "vnuioa:cache"


class Workload(StrEnum):
    """What matters to a guest: its NIC, its memory, or whichever its I/O rate shows."""

    IO = "io"
    CPU = "cpu"
    AUTO = "auto"


class Demand(StrEnum):
    """How strongly a flavor asks for locality."""

    REQUIRED = "required"
    PREFERRED = "preferred"
    OFF = "off"


class CacheUse(StrEnum):
    """Whether a guest's threads share one cache, may use any, or follow the host's option."""

    ONE = "one"
    ANY = "any"
    AUTO = "auto"


# Nova validates extra specs only from microversion 2.86 on, so any text can reach us. Text that we
# do not know counts as the default, since it must not fail a boot.


def workload_of(extra_specs: Mapping[str, str]) -> Workload:
    """Return the workload that a flavor declares."""
    value = extra_specs.get(WORKLOAD_SPEC, "").strip().upper()
    return Workload.__members__.get(value, Workload.AUTO)


def demand_of(extra_specs: Mapping[str, str]) -> Demand:
    """Return how strongly a flavor asks for locality."""
    value = extra_specs.get(LOCALITY_SPEC, "").strip().upper()
    return Demand.__members__.get(value, Demand.PREFERRED)


def cache_use_of(extra_specs: Mapping[str, str]) -> CacheUse:
    """Return what a flavor asks of the caches."""
    value = extra_specs.get(CACHE_SPEC, "").strip().upper()
    return CacheUse.__members__.get(value, CacheUse.AUTO)
