"""Finds how a project is tested, proves that on one commit, and writes it down."""
