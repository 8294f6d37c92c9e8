"""What outlasts the agent's process: the journal, the operator's switches, and the lock."""
