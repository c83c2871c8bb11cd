"""The `landlock` back end."""
