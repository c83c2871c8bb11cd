"""Process 1 of a sandbox: starts commands for the harness and carries their connections out.

It runs on the standard library of Python 3.9 or newer and starts often, so it imports little.
"""
