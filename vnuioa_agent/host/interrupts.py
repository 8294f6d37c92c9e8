"""Which CPUs a NIC's interrupts are sent to."""

from pathlib import Path

from vnuioa_agent.host.files import read_ids


def interrupt_cpus(root: Path, nic: str) -> dict[int, frozenset[int]]:
    """Return the CPUs that each of a NIC's interrupts can land on, by its number."""
    device = (root / "sys/class/net" / nic / "device").resolve()
    # A virtio NIC's are listed on the PCI device above it.
    listed = list(device.glob("msi_irqs/*")) or list(device.parent.glob("msi_irqs/*"))
    found = {}
    for number in sorted(int(path.name) for path in listed):
        directory = root / f"proc/irq/{number}"
        cpus = read_ids(directory / "effective_affinity_list")
        if cpus is None:
            cpus = read_ids(directory / "smp_affinity_list")
        if cpus:
            found[number] = cpus
    return found
