"""Turns users' files into trials."""
