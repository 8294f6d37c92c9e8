"""A simulated fleet, for `tools/bench simulate`."""
