"""The command `vnuioa`: one module for each command, and its output."""
