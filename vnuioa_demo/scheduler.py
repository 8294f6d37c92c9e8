"""Nova's own filter and weigher handlers, run over simulated hosts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import nova.conf
from nova import objects
from nova.scheduler import filters, host_manager, weights
from oslo_utils import timeutils

from vnuioa_demo.agent import placement_options
from vnuioa_demo.host import SimulatedHost

CONF = nova.conf.CONF
objects.register_all()

OUR_FILTER = "vnuioa_nova.filter.LocalityFilter"
OUR_WEIGHER = "vnuioa_nova.weigher.LocalityWeigher"


def configure_nova(placement_url: str, directory: Path) -> None:
    """Point Nova's global options at a placement, and have every request read fresh reports."""
    options = "".join(
        f"{key} = {value}\n" for key, value in placement_options(placement_url).items()
    )
    path = directory / "nova.conf"
    path.write_text(f"[placement]\n{options}[vnuioa]\nrefresh_interval = 0\nmax_wait = 30\n")
    CONF([], default_config_files=[str(path)], default_config_dirs=[], use_env=False)


def request_spec(vcpus: int, memory_mib: int, extra_specs: Mapping[str, str]) -> Any:
    """Return the RequestSpec for a boot."""
    return objects.RequestSpec(
        instance_uuid="00000000-0000-0000-0000-000000000000",
        flavor=objects.Flavor(
            vcpus=vcpus, memory_mb=memory_mib, root_gb=1, ephemeral_gb=0, extra_specs=extra_specs
        ),
        image=objects.ImageMeta(properties=objects.ImageMetaProps()),
        scheduler_hints={},
        instance_group=None,
        numa_topology=None,
        pci_requests=None,
        requested_destination=None,
    )


def host_state(host: SimulatedHost) -> Any:
    """Return what Nova knows of a host: its totals and what is in use, but nothing of its NICs."""
    state = host_manager.HostState(host.name, host.name, "cell1")
    domains = host.domains()
    state.uuid = host.compute_uuid
    state.service = {"disabled": False, "forced_down": False, "last_seen_up": timeutils.utcnow()}
    state.vcpus_total = sum(map(len, host.cpus))
    state.vcpus_used = sum(domain.vcpus for domain in domains)
    state.cpu_allocation_ratio = 4.0
    state.total_usable_ram_mb = host.hardware.mib_per_node * len(host.cpus)
    state.free_ram_mb = state.total_usable_ram_mb - sum(domain.memory_mib for domain in domains)
    state.hypervisor_version = 0
    return state


class Scheduler:
    """Nova's default filters and weighers, with or without ours, loaded as Nova loads them."""

    def __init__(self, with_vnuioa: bool, more_filters: Sequence[str] = ()) -> None:
        options = CONF.filter_scheduler
        self._filter_handler = filters.HostFilterHandler()
        self._weight_handler = weights.HostWeightHandler()
        available = self._filter_handler.get_matching_classes(options.available_filters)
        by_name = {cls.__name__: cls for cls in available}
        filter_classes = [by_name[name] for name in (*options.enabled_filters, *more_filters)]
        weigher_names = list(options.weight_classes)
        if with_vnuioa:
            filter_classes += self._filter_handler.get_matching_classes([OUR_FILTER])
            weigher_names.append(OUR_WEIGHER)
        self._filters = [cls() for cls in filter_classes]
        self._weighers = [cls() for cls in self._weight_handler.get_matching_classes(weigher_names)]

    def rank(self, states: Sequence[Any], spec: Any) -> list[str]:
        """Return the names of the hosts that pass the filters, best first."""
        passed = self._filter_handler.get_filtered_objects(self._filters, states, spec)
        weighed = self._weight_handler.get_weighed_objects(self._weighers, passed, spec)
        return [entry.obj.host for entry in weighed]
