"""What the agent and the scheduler plugin both know. Standard library only."""
