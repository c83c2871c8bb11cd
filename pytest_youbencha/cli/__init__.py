"""The `yb` command: one small module for each subcommand."""
