"""Starting a supervised process, and keeping what it prints."""
