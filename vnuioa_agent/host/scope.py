"""The operator's lists of guests to leave alone, or to manage alone."""

import dataclasses
import uuid
from collections.abc import Iterable
from typing import Self

from vnuioa_agent.host.domain import Domain
from vnuioa_agent.model.snapshot import Kind


@dataclasses.dataclass(frozen=True)
class Selection:
    """Guests by their own UUID or domain name, or by their project's or flavor's id or name."""

    instances: frozenset[str] = frozenset()
    projects: frozenset[str] = frozenset()
    flavors: frozenset[str] = frozenset()

    @classmethod
    def of(cls, instances: Iterable[str], projects: Iterable[str], flavors: Iterable[str]) -> Self:
        """Take lists as an operator typed them."""
        return cls(_keys(instances), _keys(projects), _keys(flavors))

    def __bool__(self) -> bool:
        return bool(self.instances or self.projects or self.flavors)

    def __contains__(self, domain: Domain) -> bool:
        # Not by the name that Nova shows: a tenant could change that to get onto a list.
        return bool(
            self.instances & _keys((domain.uuid, domain.name))
            or self.projects & _keys(domain.project)
            or self.flavors & _keys(domain.flavor)
        )


@dataclasses.dataclass
class Scope:
    """An empty `include` includes every guest. `exclude` wins over it. A reload changes both."""

    include: Selection = Selection()
    exclude: Selection = Selection()

    def apply(self, domain: Domain) -> Domain:
        """Return the domain, as a foreign one if the lists opt it out."""
        out = (self.include and domain not in self.include) or (
            self.exclude and domain in self.exclude
        )
        if out and domain.kind.movable:
            return dataclasses.replace(domain, kind=Kind.FOREIGN)
        return domain


def _keys(names: Iterable[str]) -> frozenset[str]:
    return frozenset(_key(name.strip("'\" ")) for name in names) - {""}


def _key(name: str) -> str:
    """A UUID is written in either case, and by Keystone without hyphens."""
    try:
        return uuid.UUID(name).hex
    except ValueError:
        return name.casefold()
