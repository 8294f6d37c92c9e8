"""What hyper-threads are worth."""

# Intel's own figure for what Hyper-Threading gains is up to 30%.
DEFAULT_WORTH = 0.3
# At 0 a node's load would no longer tell how many of its threads are busy.
LEAST_WORTH = 0.05


def work_of(busy_cpus: float, cores: int, sibling_worth: float) -> float:
    """Return what busy CPUs get done, in cores. The kernel gives each core one before any two."""
    return busy_cpus - max(0, busy_cpus - cores) * (1 - sibling_worth)
