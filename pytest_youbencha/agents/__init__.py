"""One adapter for each agent, and the runner that agents and judges share."""
