"""The operator's lists of guests to leave alone, or to manage alone."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from vnuioa_agent.host.domain import Domain
from vnuioa_agent.model.backports import Self
from vnuioa_agent.model.guest_keys import Managed, normalized
from vnuioa_agent.model.snapshot import Kind


@dataclasses.dataclass(frozen=True)
class Selection:
    """Guests by their own UUID or domain name, or by their project's or flavor's id or name."""

    instances: frozenset[str] = frozenset()
    projects: frozenset[str] = frozenset()
    flavors: frozenset[str] = frozenset()
    typed: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, instances: Iterable[str], projects: Iterable[str], flavors: Iterable[str]) -> Self:
        """Take lists as an operator typed them."""
        typed = {"instances": [*instances], "projects": [*projects], "flavors": [*flavors]}
        return cls(
            _keys(typed["instances"]), _keys(typed["projects"]), _keys(typed["flavors"]), typed
        )

    def __bool__(self) -> bool:
        return bool(self.instances or self.projects or self.flavors)

    def __contains__(self, domain: Domain) -> bool:
        # Not by the name that Nova shows: a tenant could change that to get onto a list.
        return bool(
            self.instances & _keys((domain.uuid, domain.name))
            or self.projects & _keys(domain.project)
            or self.flavors & _keys(domain.flavor)
        )

    def may_mean(self, domain: Domain) -> bool:
        """Return whether an entry names a guest in any way, or would but for a missing comma."""
        names = (domain.uuid, domain.name, domain.display_name, *domain.project, *domain.flavor)
        return not self._loosely.isdisjoint(_keys(names))

    @functools.cached_property
    def _loosely(self) -> frozenset[str]:
        return _with_words(self.instances | self.projects | self.flavors)


@dataclasses.dataclass
class Scope:
    """An empty `include` includes every guest. `exclude` wins over it. A reload changes it all.

    A domain that lacks its extra specs may hide an opt-out, so needs `without_extra_specs`.
    """

    include: Selection = Selection()
    exclude: Selection = Selection()
    without_extra_specs: bool = False

    def apply(self, domain: Domain) -> Domain:
        """Return the domain, as a foreign one if the lists opt it out."""
        if domain.kind.movable and (self.is_listed_out(domain) or self.awaits_choice(domain)):
            return dataclasses.replace(domain, kind=Kind.FOREIGN)
        return domain

    def reported(self) -> Managed:
        """Return the lists as the scheduler reads them."""
        return _reported(self.include, self.exclude, self.without_extra_specs)

    def awaits_choice(self, domain: Domain) -> bool:
        """Return whether a guest is left alone only because its flavor might opt it out."""
        undecided = domain.lacks_extra_specs and not self.without_extra_specs
        return undecided and not (domain.pinned or self.is_listed_out(domain))

    def is_listed_out(self, domain: Domain) -> bool:
        """Return whether the lists opt a guest out, whatever its kind."""
        left_out = self.include and domain not in self.include
        return bool(left_out or (self.exclude and self.exclude.may_mean(domain)))

    def unmatched(self, domains: Sequence[Domain]) -> list[str]:
        """Return lines that name each entry that matches none of these guests."""
        if not (self.include or self.exclude):
            return []
        present = {
            "instances": _keys(name for d in domains for name in (d.uuid, d.name)),
            "projects": _keys(name for d in domains for name in d.project),
            "flavors": _keys(name for d in domains for name in d.flavor),
        }
        shown = {key: d.uuid for d in domains for key in _keys([d.display_name])}
        lines: list[str] = []
        for verb, selection in (("include", self.include), ("exclude", self.exclude)):
            for what, entries in selection.typed.items():
                # One line for each cause, since a whole cloud's list may be on every host.
                by_cause: dict[str, list[str]] = {}
                for entry in dict.fromkeys(entries):
                    for key in _keys([entry]) - present[what]:
                        cause = next(_likely_causes(key, verb, what, present, shown), "")
                        by_cause.setdefault(cause, []).append(repr(entry))
                lines += (
                    f"[guests] {verb}_{what} names no guest on this host: {', '.join(names)}{cause}"
                    for cause, names in by_cause.items()
                )
        return lines


@functools.lru_cache(maxsize=1)
def _reported(include: Selection, exclude: Selection, without_extra_specs: bool) -> Managed:
    kinds = ("instances", "projects", "flavors")
    lists = ({kind: getattr(selection, kind) for kind in kinds} for selection in (include, exclude))
    included, excluded = lists
    return Managed.of(
        included, {k: _with_words(v) for k, v in excluded.items()}, without_extra_specs
    )


def _with_words(entries: frozenset[str]) -> frozenset[str]:
    return entries | _keys(word for entry in entries for word in entry.split())


def _likely_causes(
    key: str, verb: str, what: str, present: Mapping[str, frozenset[str]], shown: Mapping[str, str]
) -> Iterator[str]:
    if what == "instances" and key in shown:
        yield f" (its owner can change the name that Nova shows; give its UUID, {shown[key]})"
    for other in present:
        if key in present[other]:
            yield f" (it belongs in {verb}_{other})"
    if "#" not in key and _keys(re.split(r"[\s;]+", key)) & present[what]:
        yield " (separate the entries with commas)"


def _keys(names: Iterable[str]) -> frozenset[str]:
    return frozenset(map(normalized, names)) - {""}
