"""The compute-node agent and the `vnuioa` command."""
