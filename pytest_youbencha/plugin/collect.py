"""Files become items: one for each trial, or one error for a file that cannot be read."""

import gc
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import pytest

from pytest_youbencha.core.errors import ConfigError, Place, TrialError
from pytest_youbencha.core.trial import slug
from pytest_youbencha.formats import loader
from pytest_youbencha.formats.request import Loaded
from pytest_youbencha.formats.suite import SuiteReader
from pytest_youbencha.formats.suite_schema import valid_tag
from pytest_youbencha.formats.suite_task import name_of
from pytest_youbencha.plugin.items import Placeholder, TrialItem
from pytest_youbencha.plugin.worker import Worker


@contextmanager
def _garbage_collector_paused() -> Iterator[None]:
    """Items all stay alive, and the collector would walk a large matrix again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class TrialFile(pytest.File):
    @abstractmethod
    def load(self, reader: SuiteReader) -> Loaded: ...

    def name_and_tags(self) -> tuple[str, list[str]]:
        """As far as they can be read from an invalid file."""
        return slug(self.path.stem), []

    def collect(self) -> list[pytest.Item]:
        with _garbage_collector_paused():
            return list(self._items())

    def _items(self) -> Iterator[pytest.Item]:
        worker = Worker.of(self.config)
        try:
            reader = worker.reader_for(self)
            loaded = self.load(reader)
            self._warn(loaded.warnings)
        except TrialError as error:
            yield self._broken(error.message, worker)
            return
        worker.notes += loaded.notes
        for trial in loaded.trials:
            yield TrialItem.of(self, trial, reader.request.registry, worker)
        for name, reason in loaded.skipped:
            item = Placeholder.of(self, name, reason, worker)
            item.add_marker(pytest.mark.skip(reason=reason))
            yield item

    def _broken(self, message: str, worker: Worker) -> Placeholder:
        name, tags = self.name_and_tags()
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


class SuiteFile(TrialFile):
    def load(self, reader: SuiteReader) -> Loaded:
        return reader.load(self.path)

    def name_and_tags(self) -> tuple[str, list[str]]:
        try:
            document = loader.load(self.path)
        except ConfigError:
            return name_of(self.path), []
        given, tags = document.get("tags"), []
        for tag in given if isinstance(given, list) else [given]:
            with suppress(ValueError):
                tags += [valid_tag(tag)] if isinstance(tag, str) else []
        return name_of(self.path, document.get("name")), tags


class BenchFile(TrialFile):
    def load(self, reader: SuiteReader) -> Loaded:
        from pytest_youbencha.formats.berbench.evaluation import load_evaluation

        return load_evaluation(self.path, reader.request)


COLLECTORS: dict[str, type[TrialFile]] = {"suite": SuiteFile, "bench": BenchFile}
