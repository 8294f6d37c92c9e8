"""Measuring whether locality matters on an operator's own host."""
