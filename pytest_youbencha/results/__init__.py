"""A trial's own files, and prices."""
