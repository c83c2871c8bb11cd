"""The adapter for opencode."""

from pytest_youbencha.agents.opencode.agent import Opencode

__all__ = ["Opencode"]
