"""The adapter for OpenAI's Codex CLI."""

from pytest_youbencha.agents.codex.agent import Codex

__all__ = ["Codex"]
