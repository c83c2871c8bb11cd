"""Evaluators: each gives one check of a change."""
