"""What a suite runs before the agent and after evaluation."""
