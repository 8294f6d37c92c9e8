"""How the commands lay out and word their results."""
