"""Telling a NIC's own ports from the representors that switchdev mode lists beside them."""

import re
from pathlib import Path

from vnuioa_agent.host.files import read

# As in pf0, pf0vf1, pf0sf2 and c1pf0vf1. A port with a cable is named as in p0 and p0s1.
_FUNCTION = re.compile(r"[pvs]f\d")


def is_representor(link: Path) -> bool:
    """Return whether a link in sysfs leads to one of its NIC's functions, and not to a cable."""
    try:
        port = read(link / "phys_port_name")
        if port.isdecimal():  # Older drivers give only the function's number.
            return bool(read(link / "phys_switch_id"))
    except OSError:  # Most drivers have neither, and the read then fails with EOPNOTSUPP.
        return False
    return bool(_FUNCTION.search(port))
