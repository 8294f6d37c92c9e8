"""irqbalance's socket, through which it can be told to leave some interrupts alone."""

import re
import socket
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from vnuioa_agent.host.files import read_optional
from vnuioa_agent.model.errors import Refused, one_line
from vnuioa_agent.model.idlist import ids_in_mask

# It reads no more of a command than this, and sleeps for ten seconds after each change.
_MAX_COMMAND, _TIMEOUT_S = 498, 25
_BAN = "settings ban irqs "
_BANS_BY_RULE = re.compile(r"\0(--banm|--pol|-[dfjo]*[lm])")


class Bans(NamedTuple):
    """The interrupts that it leaves alone, and the CPUs that it keeps the others off."""

    interrupts: frozenset[int] = frozenset()
    cpus: frozenset[int] = frozenset()


def listening_pid(root: Path) -> int | None:
    """Return the id of an irqbalance that has a socket."""
    sockets = root.glob("run/irqbalance/irqbalance[0-9]*.sock")
    pids = (path.stem.removeprefix("irqbalance") for path in sockets)
    return next((int(pid) for pid in pids if _is_irqbalance(root / "proc" / pid)), None)


def is_running(root: Path) -> bool:
    """Return whether one runs, with a socket or without. This reads every process's name."""
    return any(map(_is_irqbalance, root.glob("proc/[0-9]*")))


def read_bans(root: Path, pid: int) -> Bans:
    """Ask it, or raise Refused."""
    answer = _ask(root, pid, "setup")
    if not (mask := re.search(r"BANNED ([0-9a-f,]+)", answer)):
        raise Refused("irqbalance does not tell its settings")
    return Bans(frozenset(map(int, re.findall(r"IRQ (\d+)", answer))), ids_in_mask(mask[1]))


def read_balanced(root: Path, pid: int) -> frozenset[int] | None:
    """Return the interrupts that it places, if a module's ban or a script may keep some from it.

    Its list of bans leaves those out.
    """
    if not _BANS_BY_RULE.search(read_optional(root / f"proc/{pid}/cmdline") or ""):
        return None
    return frozenset(map(int, re.findall(r"IRQ (\d+)", _ask(root, pid, "stats"))))


def can_ban(interrupts: Collection[int]) -> bool:
    """Return whether so many fit in one command."""
    return len(_ban_command(interrupts)) <= _MAX_COMMAND


def set_bans(root: Path, pid: int, interrupts: Collection[int]) -> None:
    """Replace its list. It has taken the list when this returns, or else Refused is raised."""
    _ask(root, pid, _ban_command(interrupts))
    if read_bans(root, pid).interrupts != set(interrupts):
        raise Refused("irqbalance has not taken the list of interrupts to leave alone")


def _ban_command(interrupts: Collection[int]) -> str:
    return _BAN + (" ".join(map(str, sorted(interrupts))) or "NONE")


def _is_irqbalance(process: Path) -> bool:
    try:
        # Any user can give a process that name, but the real one is root's.
        is_roots = process.stat().st_uid == process.parent.stat().st_uid
        return is_roots and read_optional(process / "comm") == "irqbalance"
    except OSError:
        return False


def _ask(root: Path, pid: int, command: str) -> str:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_TIMEOUT_S)
            connection.connect(str(root / f"run/irqbalance/irqbalance{pid}.sock"))
            # Without an end mark, release 1.8 reads on past the command.
            connection.sendall(command.encode() + b"\0")
            with connection.makefile(errors="replace") as answer:
                return answer.read()
    except OSError as error:
        raise Refused(f"irqbalance does not answer: {one_line(error)}") from None
