"""The physnet mappings in the configuration of Neutron's agents on this host."""

import logging
from pathlib import Path

from vnuioa_agent.conf.ml2 import MAPPINGS, read_ml2
from vnuioa_agent.model.errors import BadInput

LOG = logging.getLogger(__name__)


def read_physnet_links(root: Path) -> list[tuple[str, str]]:
    """Return each physnet with a bridge or link that it is mapped to. OVN's are in OVSDB."""
    try:
        conf = read_ml2(root)
    except BadInput as error:
        # These files are not ours, and tracing finds most of what they say anyway.
        LOG.warning("Going on without Neutron's physnet names and tunnel address: %s", error)
        return []
    mappings = (entry.partition(":") for g, name in MAPPINGS.items() for entry in conf[g][name])
    return [(physnet.strip(), link.strip()) for physnet, _, link in mappings if link]
