"""The name that the plugin imports."""

from pytest_youbencha.analysis.report import Report

__all__ = ["Report"]
