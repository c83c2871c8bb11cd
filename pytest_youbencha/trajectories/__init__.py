"""What an agent did, in one shape for every agent, and `trajectory.json`, which holds it."""
