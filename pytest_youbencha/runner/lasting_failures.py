"""Tells the controller of a login, quota or CLI that would fail other trials in the same way."""

import hashlib
import platform
from contextlib import suppress

from pytest_youbencha.core.errors import TrialError
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.registry import Registry
from pytest_youbencha.runner.run import TrialRun


def agent_key(trial: Trial, registry: Registry) -> str:
    """Return a value that two trials share when they call the same programs in the same way.

    A setup's id is not enough: every suite with a `command` agent has the id `command`.
    """
    specs = [step.agent for step in trial.setup.steps]
    with_judges = sorted({agent.name for agent in registry.agents_of(trial)})
    # A relative path names another program in each suite's folder.
    values = (value for spec in specs for value in spec.config.values())
    has_path = any(isinstance(value, str) and "/" in value for value in values)
    folder = trial.task.file.parent if has_path else None
    parts = (specs, with_judges, folder, trial.sandbox, trial.variables, platform.node())
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def report_if_lasting(run: TrialRun) -> None:
    if run.error is None or not run.error.is_lasting:
        return
    was_called = run.work is not None
    key = agent_key(run.trial, run.context.registry)
    with suppress(TrialError):
        run.context.client.agent_failed(run.id, key, run.error.kind, was_called=was_called)
