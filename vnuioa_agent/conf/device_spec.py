"""The syntax of Nova's `[pci] device_spec`."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from vnuioa_agent.host.physnets import DeviceSpec
from vnuioa_agent.model.errors import one_line
from vnuioa_agent.model.report import TUNNELS

# The parts of a PCI address, and the hexadecimal digits that sysfs gives each.
_DIGITS = {"domain": 4, "bus": 2, "slot": 2, "function": 1}
_ID_DIGITS = 4


def parse_device_specs(values: Iterable[str]) -> tuple[tuple[DeviceSpec, ...], tuple[str, ...]]:
    """Return the entries in order, and what is wrong with each value that had to be left out."""
    specs, problems = [], []
    for value in filter(None, values):
        try:
            entries = json.loads(value)
            specs += [_spec(e) for e in (entries if isinstance(entries, list) else [entries])]
        except (ValueError, TypeError, re.error) as error:
            problems.append(one_line(f"Nova's [pci] device_spec is not valid ({error}): {value}"))
    return tuple(specs), tuple(problems)


def _spec(entry: object) -> DeviceSpec:
    if not isinstance(entry, dict):
        raise TypeError("an entry must be a JSON object")
    address = entry.get("address") or ""
    if isinstance(address, dict):
        parts = [_text(address, part) for part in _DIGITS]
    else:
        parts = _glob_parts(_text(entry, "address"))
    # Nova gives a device whose physnet is null to ports on tunnel networks.
    tunnelled = entry.get("physical_network", "") is None
    return DeviceSpec(
        physnet=TUNNELS if tunnelled else _text(entry, "physical_network"),
        link=_text(entry, "devname"),
        vendor=_hex(_text(entry, "vendor_id"), _ID_DIGITS),
        product=_hex(_text(entry, "product_id"), _ID_DIGITS),
        address=tuple(map(re.compile, parts)),
    )


def _text(entry: Mapping[str, Any], key: str) -> str:
    value = entry.get(key)
    if not isinstance(value, str | None):
        raise TypeError(f"{key} must be a string")
    return value or ""


def _glob_parts(address: str) -> list[str]:
    """The form is [[[[domain]:]bus]:][slot][.[function]], where any part may be `*`."""
    device, _, function = address.partition(".")
    given = [*device.split(":"), function]
    if len(given) > len(_DIGITS):
        raise ValueError("the address has too many parts")
    parts = [""] * (len(_DIGITS) - len(given)) + given
    return [_hex(part, digits) for part, digits in zip(parts, _DIGITS.values(), strict=True)]


def _hex(text: str, digits: int) -> str:
    return "" if text.strip() in ("", "*") else f"{int(text, 16):0{digits}x}"
