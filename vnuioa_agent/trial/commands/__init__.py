"""`vnuioa trial`."""
