"""The `container` back end."""
