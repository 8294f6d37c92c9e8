"""`vnuioa-agent`, the daemon."""

import importlib.metadata
import logging
import sys
import warnings

from oslo_config import cfg
from oslo_log import log
from oslo_service import backend

from vnuioa_agent.clock import Clock
from vnuioa_agent.cmd.machine import allow_many_open_files
from vnuioa_agent.conf import load, options
from vnuioa_agent.host.hypervisor import Libvirt
from vnuioa_agent.host.pages import Libnuma
from vnuioa_agent.model.errors import Error, one_line

LOG = logging.getLogger(__name__)

# These would repeat at every cycle what we tell once ourselves.
_QUIET_LIBRARIES = [
    "keystoneauth=ERROR",
    "oslo.service=ERROR",
    "oslo_service=ERROR",
    "stevedore=CRITICAL",
]


def main() -> int:
    """Run until told to stop."""
    # Beside Nova, the oslo libraries find eventlet and import it, with pages of warnings.
    with warnings.catch_warnings(action="ignore"):
        # This must come before the import of any part of oslo.service that depends on it.
        backend.init_backend(backend.BackendType.THREADING)
        from vnuioa_agent.cmd.wiring import build_agent
        from vnuioa_agent.service.daemon import Daemon

    version = importlib.metadata.version("vnuioa")
    conf = cfg.ConfigOpts()
    options.register_opts(conf)
    log.register_options(conf)
    log.set_defaults(default_log_levels=log.get_default_log_levels() + _QUIET_LIBRARIES)
    try:
        load.parse(conf, sys.argv[1:], project="vnuioa", version=version)
        log.setup(conf, "vnuioa")
        allow_many_open_files()
        agent = build_agent(conf, Libvirt(conf.libvirt.connection_uri), Libnuma, Clock())
    except (Error, OSError, log.LogConfigError) as error:
        print(f"vnuioa-agent: {one_line(error)}", file=sys.stderr)
        return 1

    mode = "enforce" if agent.enforcer else "observe"
    LOG.info("vnuioa-agent %s is starting in %s mode, with policy %s", version, mode, conf.policy)
    Daemon(agent).run()
    return 0
