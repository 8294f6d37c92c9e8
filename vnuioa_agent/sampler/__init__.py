"""Measuring the host: two readings of the kernel's counters give one snapshot."""
