"""The few calls that need privilege, and the helper process that makes them."""
