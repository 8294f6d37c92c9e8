"""Entry points. They alone read options and wire the parts together."""
