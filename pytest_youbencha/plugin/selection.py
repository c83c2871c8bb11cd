"""Settles which trials this run holds, and has the controller accept the plan."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_youbencha.core.errors import ConfigError, Place, TrialError
from pytest_youbencha.plugin.items import Placeholder, TrialItem
from pytest_youbencha.results.bundle import read_json
from pytest_youbencha.results.record import PlannedTrial
from pytest_youbencha.workspace.run_folder import artifacts_in

if TYPE_CHECKING:
    from pytest_youbencha.plugin.worker import Worker


def before_filters(items: list[pytest.Item], worker: "Worker") -> list[pytest.Item]:
    """Returns all items. `-m` must not hide an invalid file: the mistake may be in its tags."""
    collected, option = list(items), worker.config.option
    if option.markexpr:
        unwanted = tuple(option.deselect or ())
        invalid = (item for item in items if isinstance(item, Placeholder) and item.tags_unknown)
        worker.held_back = [item for item in invalid if not item.nodeid.startswith(unwanted)]
        items[:] = [item for item in items if item not in worker.held_back]
    return collected


def after_filters(items: list[pytest.Item], collected: list[pytest.Item], worker: "Worker") -> None:
    items += worker.held_back
    has_trials = any(isinstance(item, TrialItem | Placeholder) for item in items)
    if not items or not (has_trials or worker.gate_asked):
        return
    session, options = items[0].session, worker.options
    try:
        if not has_trials:
            raise ConfigError("the gate cannot give a verdict: this run holds no trial")
        repeats = _repeated_cells(items, worker)
        _deselect(items, repeats)
        if options.rescore:
            _choose_for_rescore(items, options.rescore)
        if options.max_cost is not None:
            _interleave(items)
        selected = set(items)
        if options.shard:
            _deselect(items, _other_shards(items, *options.shard))
        trials = [i for i in collected if isinstance(i, TrialItem) and i not in repeats]
        _send_plan(trials, selected, items, worker)
    except TrialError as refusal:
        _deselect(items, {item for item in items if isinstance(item, TrialItem)})
        items.append(
            Placeholder.of(session, "plan", refusal.message, worker, nodeid="youbencha::plan")
        )
        worker.link.ask("plan", planned=None, invalid=_invalid(items), notes=[])


def _send_plan(
    trials: list[TrialItem], selected: set[pytest.Item], items: list[pytest.Item], worker: "Worker"
) -> None:
    ours = set(items)
    planned = [
        PlannedTrial(
            item.nodeid,
            item.trial.task.name,
            item.trial.setup.id,
            item.trial.attempt,
            item.trial.task.min_pass_rate,
            selected=item in selected,
            in_shard=item in ours or item not in selected,
        )
        for item in trials
    ]
    for store in {item.trial.store for item in trials if item in ours}:
        worker.link.ask("open_store", store=worker.link.portable(store))
    listed = [{name: getattr(trial, name) for name in trial.__slots__} for trial in planned]
    worker.link.ask("plan", planned=listed, invalid=_invalid(items), notes=worker.notes)


def _invalid(items: list[pytest.Item]) -> dict[str, list[str]]:
    return {
        item.nodeid: [item.name, item.message] for item in items if isinstance(item, Placeholder)
    }


def _repeated_cells(items: list[pytest.Item], worker: "Worker") -> set[pytest.Item]:
    """Two evaluations may hold one cell: it is paid for once. Two suites may only share a name."""
    first: dict[tuple[str, str, int], TrialItem] = {}
    task_files: dict[str, Path] = {}
    repeats: set[pytest.Item] = set()
    clashes: dict[str, tuple[Place, Place]] = {}
    gated = worker.options.summary is not None
    for item in (item for item in items if isinstance(item, TrialItem)):
        trial, task = item.trial, item.trial.task
        gated |= worker.is_gated(trial)
        if (known := task_files.setdefault(task.name, task.file)) != task.file:
            clashes.setdefault(task.name, (Place(task.file), Place(known)))
        elif first.setdefault((task.name, trial.setup.id, trial.attempt), item) is not item:
            repeats.add(item)
    for name, (place, other) in clashes.items():
        cause = f"it is called '{name}', like {other}, and results are compared by name. Rename one"
        if gated:
            raise ConfigError(cause, place)
        worker.notes.append(f"{place}: {cause}")
    return repeats


def _choose_for_rescore(items: list[pytest.Item], folder: Path) -> None:
    """The item of the earlier trial's task, to be scored under that trial's setup and attempt."""
    artifacts = artifacts_in(folder)
    earlier = read_json(artifacts / "results.json").get("trial")
    if not earlier:
        cause = "only a run of pytest-youbencha can be scored again. Use the replay agent"
        raise ConfigError(cause, Place(artifacts / "results.json"))
    trials = [item for item in items if isinstance(item, TrialItem)]
    same_task = [item for item in trials if item.trial.task.name == earlier["task"]]
    if not same_task and any(isinstance(item, Placeholder) for item in items):
        _deselect(items, set(trials))
        return
    if not same_task:
        raise ConfigError(
            f"its task, '{earlier['task']}', is not among those collected", Place(folder)
        )
    wanted = (earlier["setup"], earlier["attempt"])
    item = next(
        (i for i in same_task if (i.trial.setup.id, i.trial.attempt) == wanted), same_task[0]
    )
    item.trial = replace(
        item.trial,
        task=replace(item.trial.task, min_pass_rate=None),
        setup=replace(item.trial.setup, id=earlier["setup"]),
        attempt=earlier["attempt"],
        rescore=artifacts,
    )
    _deselect(items, set(items) - {item})


def _interleave(items: list[pytest.Item]) -> None:
    """Every file's first attempts before any second one, in case the budget ends the run early."""
    trials = sorted((i for i in items if isinstance(i, TrialItem)), key=lambda i: i.trial.attempt)
    in_order = iter(trials)
    items[:] = [next(in_order) if isinstance(item, TrialItem) else item for item in items]


def _other_shards(items: list[pytest.Item], index: int, count: int) -> set[pytest.Item]:
    """Dealt out in the order of their ids, which is the same on every machine."""
    ordered = sorted(items, key=lambda item: (not isinstance(item, TrialItem), item.nodeid))
    return set(items) - set(ordered[index - 1 :: count])


def _deselect(items: list[pytest.Item], unwanted: set[pytest.Item]) -> None:
    if unwanted:
        items[0].config.hook.pytest_deselected(items=[item for item in items if item in unwanted])
        items[:] = [item for item in items if item not in unwanted]
