"""The adapter for Claude Code."""

from pytest_youbencha.agents.claude.agent import ClaudeCode

__all__ = ["ClaudeCode"]
