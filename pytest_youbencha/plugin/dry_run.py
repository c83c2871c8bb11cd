"""`--yb-dry-run`: what would run, be reused and be paid for, found with no agent or network."""

import os
from collections.abc import Iterator, Sequence

import pytest

from pytest_youbencha.analysis import forecast
from pytest_youbencha.core.redaction import Redactor, without_login
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.core.words import count, dollars, duration
from pytest_youbencha.plugin.items import TrialItem
from pytest_youbencha.session.session import Session

_CELLS_LISTED = 2000


def lines(items: Sequence[pytest.Item], session: Session) -> Iterator[str]:
    trials = [item for item in items if isinstance(item, TrialItem)]
    reuse = {item: item.worker.runner.forecast.of(item.trial, item.registry) for item in trials}
    reused = {item for item in trials if reuse[item].is_likely}
    by_task: dict[object, list[TrialItem]] = {}
    for item in trials[:_CELLS_LISTED]:
        by_task.setdefault(item.trial.task.file, []).append(item)
    redactor = Redactor(os.environ)
    for of_task in by_task.values():
        yield from map(redactor.text, _task_lines(of_task[0].trial))
        for item in of_task:
            yield f"  {'reuse' if item in reused else 'run  '}     {item.nodeid}"
            if obstacle := reuse[item].obstacle:
                yield redactor.text(f"            because {obstacle}")
    if len(trials) > _CELLS_LISTED:
        yield f"and {len(trials) - _CELLS_LISTED:,} more: --collect-only lists them all"
    new = [item for item in trials if item not in reused]
    paid = sum(any(not a.costless for a in item.registry.agents_of(item.trial)) for item in new)
    yield ""
    yield f"{count(len(trials), 'trial')}: {len(reused)} reused, {len(new)} to run, {paid} paid for"
    if reused:
        yield "Reuse also needs each CLI's version, and each remote branch, to be as it was."
    if new:
        yield from _forecast(new, session)
    yield from forecast.lines(session.admission.rules, session.plan.selected)
    if session.plan.paid_again:
        yield ""
        yield from session.plan.paid_again.splitlines()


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
    if why := trial.sandbox.why_unconfined:
        refusal = f"Only replay, reference and noop can run, since {why}"
        yield from (f"            {line}" for line in refusal.splitlines())


def _forecast(items: list[TrialItem], session: Session) -> Iterator[str]:
    estimates, trials = session.estimates, [item.trial for item in items]
    costs = [estimates.usd(trial.task.name, trial.setup.id) for trial in trials]
    times = [estimates.seconds(trial.task.name, trial.setup.id) for trial in trials]
    chances = session.admission.chances_of_running([session.planned[item.nodeid] for item in items])
    if chances:
        yield (
            f"With --yb-stop-early, about {round(sum(chances)):,} of the "
            f"{count(len(trials), 'trial')} will run if nothing has changed."
        )
        if session.admission.rules.max_cost_increase is not None:
            yield "It may take more to settle --yb-max-cost-increase."
    for name, values, shown in (("cost", costs, dollars), ("time", times, _duration)):
        known = [value for value in values if value is not None]
        if not known:
            yield f"Expected {name}: unknown, with no earlier results to go by."
            continue
        amount = shown(sum(known))
        if chances:
            likely = sum((v or 0) * chance for v, chance in zip(values, chances, strict=True))
            amount = f"{shown(likely)}, or {amount} if every trial is needed"
        if None in values:
            amount += f" for {count(len(known), 'trial')}; unknown for {len(values) - len(known)}"
        yield f"Expected {name}, from earlier results: {amount}."
    if sum(cost or 0 for cost in costs) > session.budget.limit:
        verb = "could" if chances else "would"
        yield f"The budget of {dollars(session.budget.limit)} {verb} stop the run early."


def _duration(seconds: float) -> str:
    return f"{duration(seconds)} on one worker"
