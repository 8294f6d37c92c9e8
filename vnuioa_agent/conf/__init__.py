"""The agent's options. Nothing here is global: each entry point makes its own ConfigOpts."""
