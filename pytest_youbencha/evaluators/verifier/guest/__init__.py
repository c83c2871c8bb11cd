"""Files that are copied beside the tests and run by the project's Python, 3.6 or newer."""
