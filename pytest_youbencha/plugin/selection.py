"""Settles which trials this run holds, and has the session accept the plan."""

from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from pytest_youbencha.core.errors import ConfigError, Place, TrialError
from pytest_youbencha.plugin.items import Placeholder, TrialItem
from pytest_youbencha.plugin.request import planner_for
from pytest_youbencha.plugin.worker import Worker
from pytest_youbencha.results.record import PlannedTrial
from pytest_youbencha.results.result import TrialResult
from pytest_youbencha.session.plan import InvalidFile, RunPlan
from pytest_youbencha.store import new_defaults
from pytest_youbencha.workspace.run_folder import artifacts_in


class SelectionPlugin:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, Any, Any]:
        collected = list(items)
        held_back = _not_for_marks_to_hide(items, config)
        items[:] = [item for item in items if item not in held_back]
        result = yield
        items += held_back
        _submit_plan(items, collected, self._worker)
        return result


def _not_for_marks_to_hide(items: list[pytest.Item], config: pytest.Config) -> list[Placeholder]:
    """`-m` must not hide an invalid file: the mistake may be in its tags."""
    if not config.option.markexpr:
        return []
    unwanted = tuple(config.option.deselect or ())
    invalid = (item for item in items if isinstance(item, Placeholder) and item.tags_unknown)
    return [item for item in invalid if not item.nodeid.startswith(unwanted)]


def _submit_plan(items: list[pytest.Item], collected: list[pytest.Item], worker: Worker) -> None:
    """`items` are what pytest's filters left of `collected`. They are changed in place."""
    has_trials = any(isinstance(item, TrialItem | Placeholder) for item in items)
    if not items or not (has_trials or worker.options.gate_required):
        return
    session, options = items[0].session, worker.options
    try:
        if not has_trials:
            raise ConfigError("the gate cannot give a verdict: this run holds no trial")
        repeats, clashes = _repeats_and_clashes(items)
        _deselect(items, repeats)
        if options.rescore:
            _choose_for_rescore(items, options.rescore)
        selected = set(items)
        if options.shard:
            _deselect(items, _other_shards(items, *options.shard))
        trials = [i for i in collected if isinstance(i, TrialItem) and i not in repeats]
        ours = [item for item in items if isinstance(item, TrialItem)]
        for store in {item.trial.store for item in ours}:
            worker.session.open_store(store)
        plan = RunPlan(
            trials=_planned(trials, selected, set(items)),
            invalid=_invalid(items),
            name_clashes=clashes,
            notes=worker.notes,
            skipped=[item.task for item in items if isinstance(item, Placeholder) and item.task],
            unchanged=worker.unchanged,
            paid_again=_paid_again([item for item in trials if item in selected], worker),
        )
        accepted = worker.session.accept_plan(plan)
        if accepted.order:
            _reorder(items, accepted.order)
        if accepted.gate_could_fail:
            worker.session.note(_untested_instructions([i for i in trials if i in selected]))
    except TrialError as refusal:
        _deselect(items, {item for item in items if isinstance(item, TrialItem)})
        items.append(
            Placeholder.of(session, "plan", refusal.message, worker, nodeid="youbencha::plan")
        )
        worker.session.report_refusal(refusal.message, _invalid(items))


def _untested_instructions(items: list[TrialItem]) -> list[str]:
    """A gate that could fail is taken to guard the project's instruction files too."""
    trials = [item.trial for item in items]
    if not trials:
        return []
    try:
        return planner_for(items[0]).variants.unreceived(trials)
    except TrialError as error:
        return [f"warning: cannot tell which instruction files the trials receive: {error.message}"]


def _paid_again(items: list[TrialItem], worker: Worker) -> str | None:
    """Return the message about stored trials that a new default would have paid for again."""
    options, outdated = worker.options, []
    if worker.may_pay_again or (options.preview and not options.dry_run):
        return None
    for item in items:
        if options.dry_run or not item.get_closest_marker("skip"):
            forecast = worker.runner.forecast
            if stored := forecast.outdated(item.trial, item.registry, fetch=not options.dry_run):
                outdated.append(stored)
    return new_defaults.message(outdated) if outdated else None


def _planned(
    trials: list[TrialItem], selected: set[pytest.Item], in_shard: set[pytest.Item]
) -> list[PlannedTrial]:
    planned = []
    for item in trials:
        trial, options, forecast = item.trial, item.worker.options, item.worker.runner.forecast
        control = trial.setup.variant.control if trial.setup.variant else None
        goes_first = bool(options.stop_early and options.against) and control is None
        planned.append(
            PlannedTrial(
                item.nodeid,
                trial.task.name,
                trial.setup.id,
                trial.attempt,
                trial.task.min_pass_rate,
                selected=item in selected,
                in_shard=item in in_shard or item not in selected,
                attempts=item.attempts,
                control=control,
                is_stored=goes_first and forecast.of(trial, item.registry).is_likely,
            )
        )
    return planned


def _invalid(items: list[pytest.Item]) -> dict[str, InvalidFile]:
    return {
        item.nodeid: InvalidFile(item.name, item.message)
        for item in items
        if isinstance(item, Placeholder) and not item.is_skipped
    }


def _repeats_and_clashes(items: list[pytest.Item]) -> tuple[set[pytest.Item], list[str]]:
    """Two evaluations may hold one cell: it is paid for once. Two suites may only share a name."""
    first: dict[tuple[str, str, int], TrialItem] = {}
    task_files: dict[str, Path] = {}
    repeats: set[pytest.Item] = set()
    clashes: dict[str, str] = {}
    for item in (item for item in items if isinstance(item, TrialItem)):
        trial, task = item.trial, item.trial.task
        if (known := task_files.setdefault(task.name, task.file)) != task.file:
            clashes.setdefault(
                task.name,
                f"{Place(task.file)}: it is called '{task.name}', like {Place(known)}, and "
                "results are compared by name. Rename one",
            )
            continue
        other = first.setdefault((task.name, trial.setup.id, trial.attempt), item)
        if other is item:
            continue
        if (other.trial.task.checks, other.trial.setup.variant) != (
            task.checks,
            trial.setup.variant,
        ):
            raise ConfigError(
                f"it gives {trial.name} other checks or files than {Place(other.path)} does, and "
                f"a run holds one result for it. Run one of these files at a time",
                Place(item.path),
            )
        repeats.add(item)
    return repeats, list(clashes.values())


def _choose_for_rescore(items: list[pytest.Item], folder: Path) -> None:
    """The item of the earlier trial's task, to be scored under that trial's setup and attempt."""
    artifacts = artifacts_in(folder)
    result = TrialResult.read(artifacts / "results.json")
    earlier = result.trial
    if result.is_from_original_tool:
        cause = "only a run of pytest-youbencha can be scored again. Use the replay agent"
        raise ConfigError(cause, Place(artifacts / "results.json"))
    trials = [item for item in items if isinstance(item, TrialItem)]
    same_task = [item for item in trials if item.trial.task.name == earlier.task]
    if not same_task and any(isinstance(item, Placeholder) for item in items):
        _deselect(items, set(trials))
        return
    if not same_task:
        raise ConfigError(
            f"its task, '{earlier.task}', is not among those collected", Place(folder)
        )
    wanted = (earlier.setup, earlier.attempt)
    item = next(
        (i for i in same_task if (i.trial.setup.id, i.trial.attempt) == wanted), same_task[0]
    )
    item.trial = replace(
        item.trial,
        task=replace(item.trial.task, min_pass_rate=None),
        setup=replace(item.trial.setup, id=earlier.setup),
        attempt=earlier.attempt,
        rescore=artifacts,
    )
    _deselect(items, set(items) - {item})


def _reorder(items: list[pytest.Item], order: list[str]) -> None:
    """Put the trials in the session's order. Other items keep their places."""
    position = {trial_id: number for number, trial_id in enumerate(order)}
    trials = (item for item in items if isinstance(item, TrialItem))
    in_order = iter(sorted(trials, key=lambda item: position.get(item.nodeid, len(order))))
    items[:] = [next(in_order) if isinstance(item, TrialItem) else item for item in items]


def _other_shards(items: list[pytest.Item], index: int, count: int) -> set[pytest.Item]:
    """TrialKey out in the order of their ids, which is the same on every machine."""
    ordered = sorted(items, key=lambda item: (not isinstance(item, TrialItem), item.nodeid))
    return set(items) - set(ordered[index - 1 :: count])


def _deselect(items: list[pytest.Item], unwanted: set[pytest.Item]) -> None:
    if unwanted:
        items[0].config.hook.pytest_deselected(items=[item for item in items if item in unwanted])
        items[:] = [item for item in items if item not in unwanted]
