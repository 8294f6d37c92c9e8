"""Enforcing: it carries out what `vnuioa_agent.decide` decides.

`controller` acts on each sample. Beside it run `watch` and `copier`, each second, and `boots`, for
each guest that starts. All take and drop cpusets through `leases`.
"""
