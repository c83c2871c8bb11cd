"""Reads users' files. `discovery` says which `Format` reads one, and that says what it holds."""
