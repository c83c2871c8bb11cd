"""Turns users' files into trials.

`discovery` says which `Format` reads a file, the format says what the file holds, and the
`planner` combines that with the run's options and makes the trials.
"""
