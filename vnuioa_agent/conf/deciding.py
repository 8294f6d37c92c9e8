"""From the configuration to the options of the deciding step."""

from oslo_config import cfg

from vnuioa_agent.conf.load import settings
from vnuioa_agent.decide.options import Options
from vnuioa_agent.policies import POLICIES


def decide_options(conf: cfg.ConfigOpts) -> Options:
    """Return what the agent decides by."""
    moves = conf.moves
    return Options(
        settings=settings(conf, live=True),
        policy=POLICIES[conf.policy],
        interval_s=conf.sample_interval,
        samples=max(1, round(moves.smoothing / conf.sample_interval)),
        cooldown_s=moves.cooldown,
        copy_mib_per_s=moves.copy_rate,
        calls_per_s=moves.call_rate,
        rollback_window_s=moves.trial,
        harmful_wait=moves.harmful_wait,
        starved_wait=moves.starved_wait,
        demand_per_vcpu=moves.demand_per_vcpu,
        cache_leases=moves.cache_leases,
    )
