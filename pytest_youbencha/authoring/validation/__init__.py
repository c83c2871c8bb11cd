"""Checks that a task can be done, and that doing nothing does not pass it."""
