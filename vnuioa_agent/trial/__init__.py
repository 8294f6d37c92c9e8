"""Trials: a host's part in one, the commands that run it, and the analysis."""
