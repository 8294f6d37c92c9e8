"""What the log, `doctor` and `explain` say of a guest whose domain lacks its extra specs."""

CAUSE = (
    "Nova before 32 writes no extra specs in a domain, so the agent cannot see vnuioa:locality=off"
)
FIX = (
    "List the flavors that have it in [guests] exclude_flavors, set [guests] "
    "manage_without_extra_specs = true, and reload the agent."
)
