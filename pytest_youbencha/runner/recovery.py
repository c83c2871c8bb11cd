"""Reads what a run that broke off left of an agent's finished work."""

from dataclasses import replace

from pytest_youbencha.agents.base import Job
from pytest_youbencha.agents.process import ProcessAgent
from pytest_youbencha.agents.runner import recover_call
from pytest_youbencha.results.result import StepResult, TrialResult
from pytest_youbencha.runner import placeholders, results, trajectory
from pytest_youbencha.runner.run import Prepared, StepRun, Work, WorkSource
from pytest_youbencha.workspace.run_folder import RunFolder


def unstored_result(prepared: Prepared, folder: RunFolder) -> TrialResult | None:
    """Return the result in another run's folder, if its agent finished and it was never stored."""
    if not folder.results.exists():
        return None
    earlier = TrialResult.read(folder.results)
    if not earlier.steps:
        return _completed_from_output(prepared, folder, earlier)
    return earlier if folder.unstored_work.exists() else None


def _completed_from_output(
    prepared: Prepared, folder: RunFolder, earlier: TrialResult
) -> TrialResult | None:
    """Do what a run had no time for, if it was killed at the very moment that its agent exited.

    The call is read from its raw output, so this serves only where one call is the whole work.
    """
    step, agent = prepared.trial.setup.steps[0], prepared.agents[0]
    if len(prepared.agents) > 1 or step.post or not isinstance(agent, ProcessAgent):
        return None
    job = Job(
        placeholders.in_prompt(prepared, step),
        prepared.sandbox,
        prepared.deadline,
        folder.artifacts / "agent",
        folder.work / "step-1",
        prepared.redactor,
        rates=prepared.trial.rates,
    )
    result = recover_call(agent, job)
    if result is None:
        return None
    work = Work(WorkSource.FRESH, [StepRun(step.name, agent.name, result)])
    there = replace(prepared, folder=folder)
    results.write_log(there, work)
    trajectory.write(there, work)
    completed = {
        "steps": [StepResult.of(step.name, agent.name, result)],
        "metrics": earlier.metrics.model_copy(update={"agent_duration_ms": result.duration_ms}),
    }
    folder.unstored_work.touch()
    return earlier.model_copy(update=completed)
