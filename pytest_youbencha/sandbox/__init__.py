"""The one place that starts agent, hook and test processes."""
