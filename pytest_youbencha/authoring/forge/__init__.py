"""Clients for the GitHub and GitLab APIs."""
