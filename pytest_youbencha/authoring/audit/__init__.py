"""Tests a task's checks on changes whose right verdict is known."""
