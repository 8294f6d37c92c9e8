"""`vnuioa doctor` as the running agent answers it, for another host to ask."""

from collections.abc import Callable, Mapping
from typing import Any

from oslo_config import cfg

from vnuioa_agent.api.methods import Api
from vnuioa_agent.api.view import View
from vnuioa_agent.cli.doctor import checks
from vnuioa_agent.cli.doctor.checks import Finding, Result
from vnuioa_agent.cli.doctor.cpus import lack_of_cpus


class _AgentsChecks(checks.Checks):
    """The agent has given up root, so it tells of what it has seen in place of trying anew."""

    def __init__(self, conf: cfg.ConfigOpts, api: Api) -> None:
        super().__init__(conf, api.machine)
        self._view: Callable[[], View] = api.view

    def _privileges(self) -> Finding:
        return Finding(Result.SUCCESS, "the agent has started")

    def _libvirt(self) -> Finding:
        view = self._view()
        if "libvirt" in view.failing:
            return Finding(Result.FAILURE, "it does not answer", "Start libvirtd or virtqemud.")
        self._domains, self._listed = [*view.sample.domains.values(), *view.sample.stopped], True
        return Finding(Result.SUCCESS, "it answers")

    def _nova(self) -> Finding:
        nova = self._machine.protected.nova().cpus
        if lack := lack_of_cpus(self._fabric[0], nova, self._domains):
            return Finding(Result.WARNING, *lack)
        return Finding(Result.SUCCESS, "the agent can read it")

    def _status(self) -> Mapping[str, Any]:
        return self._view().status()


def diagnose(conf: cfg.ConfigOpts, api: Api, mistakes: Mapping[str, bool]) -> dict[str, Any]:
    """Return the document of `vnuioa doctor`."""
    return checks.as_json(
        [checks.of_configuration(conf, mistakes), *_AgentsChecks(conf, api).run()]
    )
