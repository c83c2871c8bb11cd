"""The `bubblewrap` back end."""
