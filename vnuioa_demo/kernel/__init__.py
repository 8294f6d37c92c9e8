"""The simulated kernel: its CPU scheduler and its memory."""
