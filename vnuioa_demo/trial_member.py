"""The real agent on a simulated host, wired to follow trials as the daemon's is."""

from vnuioa_agent.api.methods import Api
from vnuioa_agent.conf import load
from vnuioa_agent.conf.machine import build_machine
from vnuioa_agent.conf.reload import Files, daemon_conf
from vnuioa_agent.daemon import servers
from vnuioa_agent.daemon.wiring import build_agent
from vnuioa_agent.privsep.guests import GuestControl
from vnuioa_agent.trial.api import TrialApi
from vnuioa_agent.trial.follower import TrialFollower
from vnuioa_demo.agent import advance, configuration
from vnuioa_demo.host import SimulatedHost

ALLOWED = "[trial]\nallowed = true\n"
_PATH = "etc/vnuioa/vnuioa.conf"


class TrialMember:
    """Its own mode is observe, unless `more_conf` says otherwise."""

    def __init__(self, host: SimulatedHost, more_conf: str = ALLOWED) -> None:
        self.host = host
        self._configure(more_conf)
        self.restart()

    def restart(self) -> None:
        """Build the agent anew from what is on the host's disk."""
        host, args = self.host, [f"--config-file={self.host.tree.root / _PATH}"]
        self.conf = conf = daemon_conf()
        load.parse(conf, args, project="vnuioa")
        self._files, self._machine = Files(conf, args), build_machine(conf)
        control = GuestControl(self._machine.root, self._machine.protected, lambda: host)
        self.follower = TrialFollower(conf, self._machine, host.clock)
        self.follower.follow()
        self.agent = agent = build_agent(conf, self._machine, host, control, host.clock)
        api = Api(self._machine, control, agent.controller.gate.switches, agent.view, None)
        self.api = TrialApi(api, self.follower.trials)
        self.follow()

    def reload(self, more_conf: str) -> None:
        """Change the configuration, and have the agent read it."""
        self._configure(more_conf)
        servers.reload(self.conf, self.agent, self._machine, self._files, self.follower)

    def follow(self) -> None:
        """Do what the daemon does between cycles."""
        servers.follow_trial(self.conf, self.agent, self._machine, self.follower)

    def advance(self, seconds: int) -> None:
        """Let time pass, with all that the daemon would do in it."""
        for _ in range(seconds):
            advance(self.host, self.agent, 1)
            self.follow()

    def _configure(self, more_conf: str) -> None:
        self.host.tree.write(_PATH, configuration(self.host, "observe", None) + more_conf)
