"""Which guests a host's agent manages, in a form that fits in its report."""

import dataclasses
import uuid
import zlib
from collections.abc import Iterable, Mapping

from vnuioa_agent.model.backports import Self

MAX_KEYS = 32
# What else can keep a guest out. The scheduler gives a guest each of these that applies to it.
EVERY_GUEST, NO_EXTRA_SPECS, UNKNOWN_PROJECT_NAME, ALREADY_NAMED = range(4)
_FIRST_KEY = 16


def normalized(name: str) -> str:
    """Return a name as the lists compare it. Keystone writes a UUID without hyphens."""
    name = name.strip("'\" ")
    try:
        return uuid.UUID(name).hex
    except ValueError:
        return name.casefold()


def _key(name: str, kind: str = "") -> int:
    return _FIRST_KEY + zlib.crc32(f"{kind}:{normalized(name)}".encode(errors="replace")) % 2**30


def keys_of(names: Mapping[str, Iterable[str]]) -> frozenset[int]:
    """Return a guest's keys, given its own, its project's and its flavor's ids and names."""
    each = (_key(name, tag) for kind in names for name in names[kind] for tag in (kind, ""))
    return frozenset((EVERY_GUEST, *each))


@dataclasses.dataclass(frozen=True)
class Managed:
    """A guest is managed if it has a key in `include`, or that is empty, and none in `exclude`."""

    include: tuple[int, ...] = ()
    exclude: tuple[int, ...] = ()

    @classmethod
    def of(
        cls,
        include: Mapping[str, frozenset[str]],
        exclude: Mapping[str, frozenset[str]],
        without_extra_specs: bool,
    ) -> Self:
        """Describe the lists of `[guests]`. What does not fit makes the host promise less."""
        kinds = ("projects", "flavors", "instances")
        included = [_key(name, kind) for kind in kinds for name in sorted(include[kind])]
        excluded = {_key(name) for name in exclude["projects"] | exclude["flavors"]}
        instances = exclude["instances"]
        if all(map(_is_uuid, instances)) and len(excluded) + len(instances) < MAX_KEYS // 2:
            excluded.update(map(_key, instances))
        elif instances:
            excluded.add(ALREADY_NAMED)
        if not all(map(_is_uuid, exclude["projects"])):
            excluded.add(UNKNOWN_PROJECT_NAME)
        if not without_extra_specs:
            excluded.add(NO_EXTRA_SPECS)
        fitting = excluded if len(excluded) <= MAX_KEYS else {EVERY_GUEST}
        return cls(tuple(sorted(included[:MAX_KEYS])), tuple(sorted(fitting)))

    def covers(self, keys: frozenset[int]) -> bool:
        """Return whether the agent would manage a guest with these keys."""
        is_included = not (self.include and keys.isdisjoint(self.include))
        return is_included and keys.isdisjoint(self.exclude)


def _is_uuid(name: str) -> bool:
    return len(name) == 32 and not name.strip("0123456789abcdef")
