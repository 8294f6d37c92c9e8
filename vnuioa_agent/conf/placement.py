"""Reaching placement: with the agent's own credentials, or with an operator's."""

import argparse
import os
from typing import Any

from keystoneauth1 import adapter, exceptions, loading
from oslo_config import cfg

from vnuioa_agent.conf import load
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.reporting.placement import Placement

# Listing a large cloud takes far longer than an agent's write.
_COMMAND_TIMEOUT_S = 120


def agents_placement(conf: cfg.ConfigOpts) -> Placement | None:
    """Return a client for the `[placement]` section, unless that has no credentials."""
    client = _agents_adapter(conf)
    return Placement(client) if client else None


def _agents_adapter(conf: cfg.ConfigOpts) -> adapter.Adapter | None:
    try:
        auth = loading.load_auth_from_conf_options(conf, "placement")
        if auth is None:
            return None
        session = loading.load_session_from_conf_options(conf, "placement", auth=auth)
        session.app_name = "vnuioa-agent"  # For placement's request log.
        return loading.load_adapter_from_conf_options(conf, "placement", session=session, auth=auth)
    except (exceptions.ClientException, cfg.Error, TypeError) as error:
        load.check(conf.placement, "placement")  # The auth plugin has added options by now.
        raise BadInput(f"[placement] is not valid: {error}") from None


def add_cloud_arguments(parser: Any) -> Any:
    """Let a command be given credentials as the `openstack` client is, or the agent's."""
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--os-cloud",
        metavar="NAME",
        help="a cloud in clouds.yaml (default: OS_CLOUD, or else the other OS_* variables)",
    )
    source.add_argument(
        "--config-file",
        action="append",
        metavar="FILE",
        help="use the [placement] section of an agent's configuration instead",
    )
    return parser


def operators_placement(args: argparse.Namespace) -> Placement:
    """Return a client for the arguments, else the environment, else this host's agent."""
    return Placement(operators_adapter(args))


def operators_adapter(args: argparse.Namespace) -> adapter.Adapter:
    """Return what that client sends its requests through."""
    in_environment = any(os.environ.get(f"OS_{n}") for n in ("CLOUD", "AUTH_URL", "AUTH_TYPE"))
    if args.os_cloud or (in_environment and not args.config_file):
        return _from_cloud(args.os_cloud)
    conf = load.agent_conf(args.config_file)
    conf.set_override("timeout", _COMMAND_TIMEOUT_S, "placement")
    if client := _agents_adapter(conf):
        return client
    if in_environment:
        return _from_cloud(None)
    raise BadInput("there are no credentials for placement; give --os-cloud, or source an openrc")


def _from_cloud(name: str | None) -> adapter.Adapter:
    # Only here, as it takes longer to import than most commands take to run.
    import yaml
    from openstack import config
    from openstack import exceptions as sdk_exceptions

    try:
        cloud = config.OpenStackConfig().get_one(name)
        session = cloud.get_session()
    except yaml.MarkedYAMLError as error:  # Its text may quote a password.
        mark = error.problem_mark
        raise BadInput(f"{mark.name}:{mark.line + 1} is not valid YAML") from None
    except (sdk_exceptions.SDKException, exceptions.ClientException, yaml.YAMLError) as error:
        raise BadInput(f"{error}; check clouds.yaml or the OS_* variables") from None
    session.timeout = session.timeout or _COMMAND_TIMEOUT_S
    return adapter.Adapter(
        session,
        service_type="placement",
        interface=cloud.get_interface("placement"),
        region_name=cloud.get_region_name("placement"),
        endpoint_override=cloud.get_endpoint("placement"),
    )
