"""`vnuioa doctor`."""
