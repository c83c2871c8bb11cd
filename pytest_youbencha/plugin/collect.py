"""Files become items: one for each trial, or one error for a file that cannot be read."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from pytest_youbencha.core.cache import keep_cache
from pytest_youbencha.core.errors import ConfigError, Place, TrialError
from pytest_youbencha.formats.base import Format
from pytest_youbencha.planning.selection import SkippedTask
from pytest_youbencha.plugin.items import Placeholder, TrialItem
from pytest_youbencha.plugin.options import planner_for
from pytest_youbencha.plugin.startup import worker_of
from pytest_youbencha.plugin.worker import Worker

_CACHE_LOCK = pytest.StashKey[ExitStack]()


class TrialFile(pytest.File):
    def __init__(self, *, format: type[Format], **arguments: Any) -> None:
        super().__init__(**arguments)
        self.format = format

    def collect(self) -> Iterator[pytest.Item]:
        worker = worker_of(self.config)
        # Planning puts files into the cache that the run's last trial still needs.
        if _CACHE_LOCK not in self.config.stash:
            self.config.stash[_CACHE_LOCK] = keep_cache()
            self.config.add_cleanup(self.config.stash[_CACHE_LOCK].close)
        try:
            planner = planner_for(self)
            plan = planner.plan(self.format(self.path, planner.options))
            self._warn(plan.warnings)
        except TrialError as error:
            yield self._broken(error.message, worker)
            return
        worker.notes += plan.notes
        attempts = max((trial.attempt for trial in plan.trials), default=1)
        for trial in plan.trials:
            item = TrialItem.of(self, trial, planner.options.registry, worker)
            item.attempts = attempts
            yield item
        for name, reason in plan.skipped:
            placeholder = Placeholder.skipped(self, name, reason, worker)
            placeholder.task = SkippedTask(name, reason, is_outdated=name in plan.outdated)
            yield placeholder
        if plan.unchanged:
            worker.unchanged = True
            yield Placeholder.skipped(self, "unchanged", "there is no edit to compare", worker)

    def _broken(self, message: str, worker: Worker) -> Placeholder:
        name, tags = self.format.name_and_tags(self.path)
        # No `-m` hides the item, and with `--strict-markers` one may still name the file's tags.
        for tag in tags:
            worker.marker(tag)
        return Placeholder.of(self, name, message, worker, None)

    def _warn(self, found: Iterable[tuple[Place | None, str]]) -> None:
        for place, message in found:
            place = place or Place(self.path)
            category = pytest.PytestCollectionWarning
            try:
                warnings.warn_explicit(message, category, str(place.file), place.line or 1)
            except category:
                raise ConfigError(f"{message}, and warnings are errors here", place) from None
