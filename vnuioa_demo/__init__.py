"""`vnuioa demo` and its simulated hosts. It stands apart because it needs both halves."""
