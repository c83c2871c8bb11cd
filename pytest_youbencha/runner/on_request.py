"""A check that Python code asks for after the agent has run."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Place
from pytest_youbencha.core.settings import Reading
from pytest_youbencha.formats.entries import Spot, keys_elsewhere, read_checks
from pytest_youbencha.formats.suite_schema import EvaluatorEntry
from pytest_youbencha.results.check import Check
from pytest_youbencha.runner import checks, ready, spending
from pytest_youbencha.runner.run import TrialRun


def evaluate(run: TrialRun, name: str, config: Mapping[str, Any]) -> Check:
    """It counts in a Python test's run. A suite's checks stay those of its file."""
    task, registry = run.trial.task, run.context.registry
    run.redactor.add_variables(os.environ)
    reading = Reading(task.file.parent, run.variables, keys_elsewhere(registry))
    [spec] = read_checks(
        [EvaluatorEntry(name=name)],
        Spot([{"name": name, "config": dict(config)}], Place(task.file), "evaluate"),
        registry,
        reading,
        [step.agent for step in run.trial.setup.steps],
        has_reference=task.reference is not None,
    )
    for place, warning in reading.warnings:
        raise Spot(None, place or Place(task.file), name).error(warning.replace(" is ignored", ""))
    if earlier := [c for c in run.requested if c.evaluator.partition("#")[0] == spec.name]:
        spec = replace(spec, name=f"{spec.name}#{len(earlier) + 1}")
    if run.context.open_ended:
        # The test's own code between two calls does not use up the trial's time.
        run.deadline = Deadline(run.trial.timeout_s)
    evaluator = ready.make_evaluator(run, spec)
    evaluator.accept_start(run.workspace)
    spending.wait_for_turn(run, evaluator.agents())
    given: dict[str, Check] = {}
    try:
        checks.evaluate(run, {spec.name: evaluator}, run.deadline, given)
    finally:
        run.requested += given.values()
        if run.context.open_ended:
            run.checks += given.values()
    return given[spec.name]
