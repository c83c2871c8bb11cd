"""Stored work that an agent would do otherwise today, although its fingerprint is the same."""

from collections.abc import Sequence
from pathlib import Path

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core.trial import Trial, slug


def why_outdated(trial: Trial, agents: Sequence[Agent], artifacts: Path) -> str | None:
    """Return why the trial whose artifacts these are must run again, or None if it need not."""
    steps = trial.setup.steps
    for step, agent in zip(steps, agents, strict=True):
        output = artifacts / ("agent" if len(steps) == 1 else f"steps/{slug(step.name)}")
        if reason := agent.why_outdated(output, trial.sandbox):
            return reason
    return None
