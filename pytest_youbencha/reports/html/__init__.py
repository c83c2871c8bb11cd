"""The HTML report: Jinja2 templates, and what they are filled with."""
