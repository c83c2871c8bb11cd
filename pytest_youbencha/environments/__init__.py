"""What a task needs installed: worked out, built once, cached, and lent to each tree."""
