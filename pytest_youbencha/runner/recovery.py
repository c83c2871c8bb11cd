"""Reads what a run that broke off left of an agent's finished work."""

from dataclasses import replace

from pytest_youbencha.agents.base import Job
from pytest_youbencha.agents.process import ProcessAgent
from pytest_youbencha.agents.runner import recover_call
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.results.jsonfile import write_json
from pytest_youbencha.results.result import StepResult, TrialResult
from pytest_youbencha.runner import placeholders, results
from pytest_youbencha.runner.run import Prepared, StepRun, Work, WorkSource
from pytest_youbencha.workspace.run_folder import RunFolder


def unstored_result(prepared: Prepared, folder: RunFolder) -> TrialResult | None:
    """Return the result in another run's folder, if its agent finished and it was never stored."""
    if not folder.unstored_work.exists():
        _write_down_an_exit(prepared, folder)
    if folder.unstored_work.exists() and folder.results.exists():
        return TrialResult.read(folder.results)
    return None


def _write_down_an_exit(prepared: Prepared, folder: RunFolder) -> None:
    """Do what a run had no time for, if it was killed at the very moment that its agent exited.

    The call is read from its raw output, so this serves only where one call is the whole work.
    """
    step, agent = prepared.trial.setup.steps[0], prepared.agents[0]
    is_one_call = len(prepared.agents) == 1 and not step.post
    if not (is_one_call and isinstance(agent, ProcessAgent) and folder.results.exists()):
        return
    earlier = TrialResult.read(folder.results)
    # A result that names its steps was written after the call, and did not find it finished.
    if earlier.steps:
        return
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
        return
    work = Work(WorkSource.FRESH, [StepRun(step.name, agent.name, result)])
    results.write_log(replace(prepared, folder=folder), work)
    completed = {
        "steps": [StepResult.of(step.name, agent.name, result)],
        "metrics": earlier.metrics.model_copy(update={"agent_duration_ms": result.duration_ms}),
    }
    write_json(folder.results, earlier.model_copy(update=completed).to_json())
    write_atomically(folder.unstored_work, "")
