"""The daemon `vnuioa-agent`: its process, its threads and its cycle."""
