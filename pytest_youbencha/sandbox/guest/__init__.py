"""Code that runs inside a sandbox, on the standard library of Python 3.9 or newer."""
