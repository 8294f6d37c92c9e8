"""The agent at work: one cycle, and the daemon that repeats it."""
