"""Steering interrupts, and undoing that. This side takes nothing on trust from its caller.

Each vector's own CPUs are journalled before it is steered. Only root can write that journal, so no
caller can pass off other CPUs as a vector's own. It is under /run, as a reboot undoes all anyway.
"""

import contextlib
import errno
import fcntl
import json
import os
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from vnuioa_agent.host import irqbalance
from vnuioa_agent.host.files import read_ids, read_optional
from vnuioa_agent.host.process import GONE
from vnuioa_agent.host.protected import Protected
from vnuioa_agent.model.errors import Refused, one_line
from vnuioa_agent.model.idlist import format_ids, ids_in_mask

_JOURNAL, _FORMAT = "run/vnuioa-interrupts", 1
# irqbalance has found and placed a new vector by then, unless it may not.
_FOUND_WITHIN_S = 60
_NETWORK_CLASS = "0x02"
_READ_ONLY = "the agent may not write there; give its unit the drop-in etc/steer-interrupts.conf"


class _Steered(NamedTuple):
    """`asked` were the CPUs that we were given, and `balancer` is the irqbalance that we told."""

    device: str
    own: list[int]
    asked: list[int]
    written: list[int]
    balancer: int | None


class InterruptControl:
    """Vectors are named by their number and the address of their PCI device."""

    def __init__(self, root: Path, protected: Protected) -> None:
        self._root, self._protected, self._journal = root, protected, root / _JOURNAL
        self._unlisted_since: dict[int, float] = {}

    def steered(self) -> list[int]:
        """Return the vectors that are in the journal."""
        return sorted(int(path.stem) for path in self._journal.glob("*.json"))

    def steer(self, wanted: Iterable[tuple[int, str, Collection[int]]]) -> dict[int, str]:
        """Send these vectors to some of these CPUs, and give all others their own back.

        Return why each vector that is left alone is so.
        """
        asked = {int(number): (device, sorted(cpus)) for number, device, cpus in wanted}
        if not (asked or self.steered()):
            return {}
        with self._locked():
            balancer, refused = irqbalance.listening_pid(self._root), {}
            known = {n: entry for n in self.steered() if (entry := self._read(n))}
            for number, entry in known.items():
                if not self._is_as_written(number, entry) and entry.balancer == balancer:
                    refused[number] = "something else has moved it"
            self._restore({n: known[n] for n in known if n in refused or n not in asked}, balancer)
            settled = {
                number
                for number, entry in known.items()
                if (entry.device, entry.asked) == asked.get(number) and entry.balancer == balancer
            }
            due = {n: asked[n] for n in asked.keys() - settled - refused.keys()}
            refused.update(self._steer(due, known, balancer) if due else {})
            return {number: cause for number, cause in refused.items() if number in asked}

    def _steer(
        self,
        due: Mapping[int, tuple[str, list[int]]],
        known: Mapping[int, _Steered],
        balancer: int | None,
    ) -> dict[int, str]:
        if balancer is None and irqbalance.is_running(self._root):
            raise Refused("irqbalance runs, but has no socket to take our request")
        bans = irqbalance.read_bans(self._root, balancer) if balancer else irqbalance.Bans()
        allowed, refused, entries = self.allowed_cpus() - bans.cpus, {}, dict[int, _Steered]()
        balanced = irqbalance.read_balanced(self._root, balancer) if balancer else None
        for number, (device, cpus) in sorted(due.items()):
            unlisted = not (balanced is None or number in balanced or number in bans.interrupts)
            if not unlisted:
                self._unlisted_since.pop(number, None)
            elif (
                time.monotonic()
                < self._unlisted_since.setdefault(number, time.monotonic()) + _FOUND_WITHIN_S
            ):
                continue
            if (earlier := known.get(number)) and self._is_as_written(number, earlier):
                self._set(number, earlier.own)
            try:
                is_ours = earlier and earlier.balancer == balancer
                if unlisted or (number in bans.interrupts and not is_ours):
                    raise Refused("irqbalance has been told to leave it to someone else")
                if balancer and not irqbalance.can_ban({*bans.interrupts, *entries, number}):
                    raise Refused("irqbalance cannot be told to leave any more alone")
                if not (written := sorted(allowed.intersection(cpus))):
                    raise Refused("none of its node's CPUs may take interrupts")
                own = self._check(number, device)
            except Refused as error:
                refused[number] = str(error)
            else:
                entries[number] = _Steered(device, own, cpus, written, balancer)
        self._restore({n: known[n] for n in refused.keys() & known.keys()}, balancer)
        for number, entry in entries.items():
            self._write(number, entry)
        try:
            if balancer and entries:
                now = irqbalance.read_bans(self._root, balancer).interrupts
                irqbalance.set_bans(self._root, balancer, now.union(entries))
            for number, entry in entries.items():
                self._set(number, entry.written)
        except (Refused, OSError):
            self._restore(entries, balancer)
            raise
        return refused

    def _restore(self, entries: Mapping[int, _Steered], balancer: int | None) -> None:
        """A number that is now another device's, or that another has moved, is not ours to set."""
        for number, entry in entries.items():
            if self._is_as_written(number, entry):
                with contextlib.suppress(FileNotFoundError):
                    self._set(number, entry.own)
        if balancer and (told := {n for n in entries if entries[n].balancer == balancer}):
            banned = irqbalance.read_bans(self._root, balancer).interrupts
            irqbalance.set_bans(self._root, balancer, banned - told)
        for number in entries:
            (self._journal / f"{number}.json").unlink()

    def _check(self, number: int, address: str) -> list[int]:
        """Return a vector's CPUs, or raise Refused unless it is one that we may steer."""
        device = self._root / "sys/bus/pci/devices" / Path(address).name
        own = sorted(read_ids(self._mask(number)) or ())
        if not (own and (device / f"msi_irqs/{number}").exists()):
            raise Refused("it is not a vector of that device")
        is_nic = (read_optional(device / "class") or "").startswith(_NETWORK_CLASS)
        if not (is_nic or "vfio" in (device / "driver").resolve().name):
            raise Refused("its device is neither a NIC nor passed through")
        try:
            self._set(number, own)  # Only a write tells whether the kernel takes any.
        except OSError as error:
            if error.errno in (errno.EIO, errno.EPERM):
                raise Refused("the kernel manages it") from None
            raise Refused(_READ_ONLY if error.errno == errno.EROFS else one_line(error)) from None
        return own

    def allowed_cpus(self) -> frozenset[int]:
        """Return the CPUs that may take interrupts: none that is dedicated, pinned or isolated.

        The kernel's default for interrupts leaves out what tuned or `irqaffinity=` isolates.
        """
        cpus, protected = self._root / "sys/devices/system/cpu", self._protected
        allowed = (read_ids(cpus / "online") or frozenset()) - protected.nova().cpus.dedicated
        if default := read_optional(self._root / "proc/irq/default_smp_affinity"):
            allowed &= ids_in_mask(default)
        for name in protected.running_names():
            with contextlib.suppress(*GONE):
                allowed -= protected.domain(name).claim.pinned_cpus
        return allowed - (read_ids(cpus / "isolated") or frozenset())

    def _is_as_written(self, number: int, entry: _Steered) -> bool:
        listed = self._root / f"sys/bus/pci/devices/{entry.device}/msi_irqs/{number}"
        return listed.exists() and read_ids(self._mask(number)) == frozenset(entry.written)

    def _mask(self, number: int) -> Path:
        return self._root / f"proc/irq/{number}/smp_affinity_list"

    def _set(self, number: int, cpus: Iterable[int]) -> None:
        self._mask(number).write_text(format_ids(cpus))

    def _read(self, number: int) -> _Steered | None:
        """A damaged entry is dropped, so that it cannot keep the others from being restored."""
        path = self._journal / f"{number}.json"
        try:
            fields = json.loads(path.read_bytes())
            return _Steered(*(fields[name] for name in _Steered._fields))
        except (ValueError, LookupError, TypeError):
            path.unlink()
            return None

    def _write(self, number: int, entry: _Steered) -> None:
        unfinished = self._journal / "unfinished"
        unfinished.write_text(json.dumps({"format": _FORMAT, **entry._asdict()}))
        unfinished.rename(self._journal / f"{number}.json")

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """`vnuioa release` runs this code too, in a process of its own."""
        try:
            self._journal.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise Refused(_READ_ONLY if error.errno == errno.EROFS else one_line(error)) from None
        descriptor = os.open(self._journal, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)
