"""The agent that runs on each compute host, and the command `vnuioa`."""

VERSION = "0.3.0"
