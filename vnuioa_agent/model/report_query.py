"""Reading every report, however few candidates placement allows in one answer.

Placement cuts an answer short without a word, and has no paging. So each agent puts its provider
in one of 256 aggregates, and the rest of the reports are read a few aggregates at a time.
"""

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from vnuioa_agent.model.report_format import FORMAT_CLASS, QUERY

# No limit applies to this list.
_PROVIDERS = f"/resource_providers?resources={FORMAT_CLASS}:1"
# These fit in uWSGI's default buffer for a request's headers.
_AGGREGATES_PER_QUERY = 32


def aggregate_of(provider: str) -> str:
    """Return the UUID of the aggregate that a report's provider belongs in."""
    return f"766e7569-6f61-4000-8000-0000000000{provider[:2]}"


def read_summaries(get: Callable[[str], Any]) -> dict[str, Any]:
    """Return each report's provider summary. `get` returns the JSON at a path of placement's."""
    found = {**get(QUERY)["provider_summaries"]}
    providers = [provider["uuid"] for provider in get(_PROVIDERS)["resource_providers"]]
    missing = {aggregate_of(uuid) for uuid in providers if uuid not in found}
    sizes = collections.Counter(map(aggregate_of, providers)) if missing else {}
    for page in _pages(sorted(missing), sizes, limit=len(found)):
        found.update(get(f"{QUERY}&member_of=in:{','.join(page)}")["provider_summaries"])
    # An agent may not be allowed to join its aggregate, and
    # one aggregate may itself be over the limit.
    for uuid in providers:
        if uuid not in found:
            found.update(get(f"{QUERY}&in_tree={uuid}")["provider_summaries"])
    return found


def _pages(aggregates: Iterable[str], sizes: Mapping[str, int], limit: int) -> Iterator[list[str]]:
    page: list[str] = []
    for aggregate in aggregates:
        too_large = sum(sizes[each] for each in (*page, aggregate)) > limit
        if page and (too_large or len(page) == _AGGREGATES_PER_QUERY):
            yield page
            page = []
        page.append(aggregate)
    if page:
        yield page
