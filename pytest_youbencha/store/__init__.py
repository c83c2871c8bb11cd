"""Keeps every trial, so that nothing is paid for twice."""
