"""`--yb-dry-run`: what would run, be reused and be paid for, found with no agent or network."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

import pytest

from pytest_youbencha.controller.controller import Controller
from pytest_youbencha.core.errors import TrialError
from pytest_youbencha.core.redaction import Redactor, without_login
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.core.words import count, dollars, duration
from pytest_youbencha.plugin.items import TrialItem
from pytest_youbencha.runner import identity
from pytest_youbencha.runner.forecast import likely_identity
from pytest_youbencha.verdicts import wording

_CELLS_LISTED = 2000


def lines(items: Sequence[pytest.Item], controller: Controller) -> Iterator[str]:
    trials = [item for item in items if isinstance(item, TrialItem)]
    reused = {item for item in trials if _would_be_reused(item)}
    by_task: dict[object, list[TrialItem]] = {}
    for item in trials[:_CELLS_LISTED]:
        by_task.setdefault(item.trial.task.file, []).append(item)
    redactor = Redactor(os.environ)
    for of_task in by_task.values():
        yield from map(redactor.text, _task_lines(of_task[0].trial))
        for item in of_task:
            yield f"  {'reuse' if item in reused else 'run  '}     {item.nodeid}"
    if len(trials) > _CELLS_LISTED:
        yield f"and {len(trials) - _CELLS_LISTED:,} more: --collect-only lists them all"
    new = [item for item in trials if item not in reused]
    paid = sum(any(not a.costless for a in item.registry.agents_of(item.trial)) for item in new)
    yield ""
    yield f"{count(len(trials), 'trial')}: {len(reused)} reused, {len(new)} to run, {paid} paid for"
    if reused:
        yield "Reuse also needs each CLI's version, and each remote branch, to be as it was."
    if new:
        yield from _forecast([item.trial for item in new], controller)
    yield from wording.forecast(controller.rules, controller.plan.selected)


def _task_lines(trial: Trial) -> Iterator[str]:
    task, source = trial.task, trial.task.source
    at = source.commit or source.branch
    hooks = [f"{h.name} (before)" for h in task.pre_hooks] + [h.name for h in task.post_hooks]
    limit = trial.timeout_s or trial.agent_timeout_s
    yield task.name
    yield f"  repo      {without_login(source.repo)}{f' at {at}' if at else ''}"
    if not trial.label:
        yield f"  agent     {trial.setup.id}"
    yield f"  checks    {', '.join(check.name for check in task.checks)}"
    if hooks:
        yield f"  hooks     {', '.join(hooks)}"
    yield f"  limits    sandbox {trial.sandbox.backend}{f', timeout {limit:g} s' if limit else ''}"


def _would_be_reused(item: TrialItem) -> bool:
    trial, client = item.trial, item.worker.client
    with suppress(TrialError):
        if trial.reuse and (stored := client.stored_identities(trial)):
            now = likely_identity(trial, item.registry, client.pin)
            return any(identity.may_match(now, earlier) for earlier in stored)
    return False


def _forecast(trials: list[Trial], controller: Controller) -> Iterator[str]:
    estimates = controller.estimates
    costs = [estimates.usd(trial.task.name, trial.setup.id) for trial in trials]
    times = [estimates.seconds(trial.task.name, trial.setup.id) for trial in trials]
    for name, values, shown in (("cost", costs, dollars), ("time", times, _duration)):
        known = [value for value in values if value is not None]
        if not known:
            yield f"Expected {name}: unknown, with no earlier results to go by."
            continue
        rest = f" for {count(len(known), 'trial')}; unknown for {len(values) - len(known)}"
        amount = shown(sum(known)) + (rest if None in values else "")
        yield f"Expected {name}, from earlier results: {amount}."
    if controller.budget and sum(cost or 0 for cost in costs) > controller.budget.limit:
        yield f"The budget of {dollars(controller.budget.limit)} would stop the run early."


def _duration(seconds: float) -> str:
    return f"{duration(seconds)} on one worker"
