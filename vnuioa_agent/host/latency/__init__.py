"""Latency between nodes, where something better than the firmware tells it."""
