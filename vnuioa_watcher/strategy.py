"""The strategy `vnuioa_rebalance`, which gives Watcher the plan of `vnuioa fleet rebalance`."""

import dataclasses
import functools
import logging
from typing import Any

import oslo_messaging
from keystoneauth1 import adapter, loading
from oslo_config import cfg
from watcher.decision_engine.strategy.strategies import base

from vnuioa_agent.api import rpc
from vnuioa_agent.model.errors import Unavailable, one_line
from vnuioa_agent.rebalance.cloud import Cloud, Server
from vnuioa_agent.rebalance.gather import gather
from vnuioa_agent.rebalance.planner import Limits, Plan, plan
from vnuioa_watcher import goal

LOG = logging.getLogger(__name__)

_PARAMETERS: dict[str, dict[str, Any]] = {
    "max_migrations": {"type": "integer", "minimum": 1, "description": "The most to propose."},
    "min_gain": {
        "type": "number",
        "minimum": 0.01,
        "description": "The least that a migration must add to its guest's score.",
    },
    "minutes": {
        "type": "number",
        "minimum": 0,
        "description": "How long a guest must have sat where it is.",
    },
    "allow_cold": {
        "type": "boolean",
        "description": "Also propose migrations that reboot a guest.",
    },
}


@functools.cache
def _transport(url: str | None) -> Any:
    """One serves every audit, as each holds connections."""
    return oslo_messaging.get_rpc_transport(cfg.CONF, url)


class RebalanceStrategy(base.BaseStrategy):
    """Migrates the guests that sit badly, and that their own host cannot help."""

    _plan = Plan((), ())

    @classmethod
    def get_name(cls) -> str:
        """Return the name that an audit gives."""
        return "vnuioa_rebalance"

    @classmethod
    def get_display_name(cls) -> str:
        """Return the name for people."""
        return "vNUIOA rebalance"

    get_translatable_display_name = get_display_name

    @classmethod
    def get_goal_name(cls) -> str:
        """Return the goal that it serves."""
        return goal.NAME

    @classmethod
    def get_schema(cls) -> dict[str, Any]:
        """Return an audit's parameters."""
        defaults = dataclasses.asdict(Limits())
        return {"properties": {n: {**p, "default": defaults[n]} for n, p in _PARAMETERS.items()}}

    @classmethod
    def get_config_opts(cls) -> list[cfg.Opt]:
        """Return the options in watcher.conf."""
        return [
            cfg.StrOpt("transport_url", secret=True, help="The agents' bus, if not Watcher's."),
            cfg.FloatOpt("timeout", default=20, min=0.1, help="Seconds for an agent to answer."),
            cfg.StrOpt("region_name", help="The region of Nova and placement, if not Watcher's."),
            cfg.ListOpt("valid_interfaces", help="Their endpoints' interfaces, if not Watcher's."),
        ]

    def pre_execute(self) -> None:
        """Fail unless Watcher has its model of the hosts."""
        self._pre_execute()

    def do_execute(self, audit: Any = None) -> None:
        """Plan among the hosts and guests that the audit's scope leaves in that model."""
        config, model = self.config, self.compute_model
        limits = Limits(**{n: v for n, v in self.input_parameters.items() if n in _PARAMETERS})
        cloud = Cloud(self._client("placement", "placement"), self._client("nova", "compute"))
        nodes = {node.hostname: node for node in model.get_all_compute_nodes().values()}
        instances = {u: i for u, i in model.get_all_instances().items() if not i.watcher_exclude}
        ask = functools.partial(
            rpc.call, _transport(config.transport_url), timeout_s=config.timeout, quiet=False
        )
        # An empty plan would say that all is well.
        if not (computes := [compute for compute in cloud.computes() if compute.host in nodes]):
            raise Unavailable("no host in the audit's scope is up, enabled and has a report")
        hosts, left_out = gather(computes, ask, limits)
        for host, cause in left_out.items():
            LOG.info("Leaving out %s: %s", host, cause)
        if not hosts:
            raise Unavailable(f"every host is left out, such as for this: {min(left_out.values())}")

        def server_of(uuid: str) -> Server:
            return cloud.server(uuid) if uuid in instances else Server("", "it is out of scope")

        self._plan = plan(hosts, server_of, limits)
        for guest, source, destination, live, _ in self._plan.migrations:
            kind = "live" if live else "cold"
            self.add_action_migrate(instances[guest.uuid], kind, nodes[source], nodes[destination])
        for guest, host, reason in self._plan.left:
            LOG.info("Leaving %s (%s) on %s, as %s", one_line(guest.name), guest.uuid, host, reason)

    def _client(self, section: str, service_type: str) -> adapter.Adapter:
        """Reach a service with the account and in the region that Watcher itself uses for it."""
        conf, config = cfg.CONF, self.config
        # Earlier releases of Watcher have only a section such as [nova_client].
        own = dict(conf[section if section in conf else f"{section}_client"])
        session = self.osc.session
        if section in conf and (auth := loading.load_auth_from_conf_options(conf, section)):
            session = loading.load_session_from_conf_options(conf, section, auth=auth)
        options = {
            "region_name": config.region_name or own["region_name"],
            "interface": config.valid_interfaces
            or own.get("valid_interfaces")
            or ["internal", "public"],
            "endpoint_override": own.get("endpoint_override"),
        }
        return adapter.Adapter(session, service_type=service_type, **options)

    def post_execute(self) -> None:
        """Give the plan its efficacy indicators."""
        self.solution.set_efficacy_indicators(**goal.indicators_of(self._plan))
