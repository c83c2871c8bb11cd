"""The adapter for GitHub Copilot CLI."""

from pytest_youbencha.agents.copilot.agent import Copilot

__all__ = ["Copilot"]
