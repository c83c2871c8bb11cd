"""The adapter for Google's Gemini CLI."""

from pytest_youbencha.agents.gemini.agent import Gemini

__all__ = ["Gemini"]
