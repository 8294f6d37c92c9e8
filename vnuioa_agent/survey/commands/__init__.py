"""`vnuioa survey`."""
