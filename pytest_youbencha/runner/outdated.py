"""Stored work that an agent would do otherwise today, although its fingerprint is the same."""

from collections.abc import Sequence
from pathlib import Path

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.runner.artifacts import output_folder


def why_outdated(trial: Trial, agents: Sequence[Agent], artifacts: Path) -> str | None:
    """Return why the trial whose artifacts these are must run again, or None if it need not."""
    for step, agent in zip(trial.setup.steps, agents, strict=True):
        output = output_folder(artifacts, trial.setup, step)
        if reason := agent.why_outdated(output, trial.sandbox):
            return reason
    return None
