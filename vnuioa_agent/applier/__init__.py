"""Carrying out decisions: the only code that changes anything about a guest."""
