"""Hands the collected items to the planning of the run, and keeps those that it chose."""

from collections.abc import Generator
from typing import Any

import pytest

from pytest_youbencha.core.errors import TrialError
from pytest_youbencha.planning.selection import Candidate, InvalidFile
from pytest_youbencha.plugin.items import Placeholder, TrialItem
from pytest_youbencha.plugin.worker import Worker

REFUSAL_ID = "youbencha::plan"
"""The item that reports why a whole run is refused."""


class SelectionPlugin:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, Any, Any]:
        collected = list(items)
        held_back = _not_for_marks_to_hide(items, config)
        items[:] = [item for item in items if item not in held_back]
        result = yield
        items += held_back
        has_trials = any(isinstance(item, TrialItem | Placeholder) for item in items)
        if has_trials or (items and self._worker.options.gate_required):
            self._select(session, items, collected)
        return result

    def _select(
        self, session: pytest.Session, items: list[pytest.Item], collected: list[pytest.Item]
    ) -> None:
        """Change `items`, which are what pytest's filters left of `collected`, in place."""
        worker, left = self._worker, set(items)
        every_item = dict.fromkeys((*collected, *items))
        candidates = {item: _candidate(item, item in left) for item in every_item}
        order = refusal = None
        try:
            order = worker.runner.submit_plan(
                [*candidates.values()], worker.notes, worker.unchanged
            )
        except TrialError as error:
            refusal = error.message
        unwanted = {item for item in items if not candidates[item].is_due}
        for item in items:
            if isinstance(item, TrialItem):
                item.trial = candidates[item].trial or item.trial
                if refusal:
                    unwanted.add(item)
        if unwanted:
            session.config.hook.pytest_deselected(items=[i for i in items if i in unwanted])
            items[:] = [item for item in items if item not in unwanted]
        if order:
            _reorder(items, order)
        if refusal:
            items.append(Placeholder.of(session, "plan", refusal, worker, nodeid=REFUSAL_ID))
            told = (_candidate(item, True) for item in items)
            worker.session.report_refusal(refusal, {c.id: c.invalid for c in told if c.invalid})


def _candidate(item: pytest.Item, selected: bool) -> Candidate:
    candidate = Candidate(item.nodeid, item.path, selected)
    if isinstance(item, TrialItem):
        candidate.is_ours = True
        candidate.trial, candidate.registry = item.trial, item.registry
        candidate.attempts = item.attempts
        candidate.is_skipped = item.get_closest_marker("skip") is not None
    elif isinstance(item, Placeholder):
        candidate.is_ours = True
        candidate.skipped_task = item.task
        if not item.is_skipped:
            candidate.invalid = InvalidFile(item.name, item.message)
    return candidate


def _not_for_marks_to_hide(items: list[pytest.Item], config: pytest.Config) -> list[Placeholder]:
    """Return the invalid files. `-m` must not hide one, since the mistake may be in its tags."""
    if not config.option.markexpr:
        return []
    unwanted = tuple(config.option.deselect or ())
    invalid = (item for item in items if isinstance(item, Placeholder) and item.tags_unknown)
    return [item for item in invalid if not item.nodeid.startswith(unwanted)]


def _reorder(items: list[pytest.Item], order: list[str]) -> None:
    """Put the trials in the session's order. Other items keep their places."""
    position = {trial_id: number for number, trial_id in enumerate(order)}
    trials = (item for item in items if isinstance(item, TrialItem))
    in_order = iter(sorted(trials, key=lambda item: position.get(item.nodeid, len(order))))
    items[:] = [next(in_order) if isinstance(item, TrialItem) else item for item in items]
