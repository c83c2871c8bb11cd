"""Python projects, installed with uv."""
