"""Reads a project through pytest, so that `yb` sees its extensions and ini keys."""

import io
import warnings
from collections.abc import Generator, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from pytest_youbencha.cli import invocation
from pytest_youbencha.errors import ConfigError, Place
from pytest_youbencha.formats.request import Request
from pytest_youbencha.plugin.items import Placeholder, TrialItem
from pytest_youbencha.plugin.options import Options
from pytest_youbencha.plugin.request import request_of
from pytest_youbencha.registry import Registry
from pytest_youbencha.trial import Trial

UNREADABLE = (
    "pytest could not read the project: see above. If a conftest.py is the cause, install what it "
    "imports beside pytest-youbencha, or set PYTEST_ADDOPTS=--noconftest"
)


@dataclass
class Collected:
    """What one file holds."""

    trials: list[Trial] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Tasks that will not run, each with the reason."""


@dataclass
class Project:
    request: Request
    """With the agents and evaluators of every conftest that was loaded."""
    options: Options
    files: dict[Path, Collected]
    warnings: list[str]


def read_project(paths: Sequence[str] = (), *options: str) -> Project:
    """Collect `paths`. With none, load only the configuration that holds in the current folder."""
    reader = _Reader(collecting=bool(paths))
    named = invocation.arguments(paths) if paths else _arguments_for_here()
    with redirect_stdout(io.StringIO()) as output:
        status = pytest.main([*named, "--collect-only", "-qq", *options], plugins=[reader])
    if reader.project is None or status not in (0, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise reader.error or ConfigError(f"{output.getvalue().strip()}\n{UNREADABLE}".strip())
    return reader.project


def collect_trials(paths: Sequence[str]) -> tuple[list[Trial], Registry]:
    """Raises ConfigError if a file is invalid."""
    project = read_project(paths)
    return trials_of(project), project.request.registry


def trials_of(project: Project) -> list[Trial]:
    """Raises ConfigError if a file is invalid."""
    if errors := [error for file in project.files.values() for error in file.errors]:
        raise ConfigError("\n".join(errors))
    return [trial for file in project.files.values() for trial in file.trials]


def _arguments_for_here() -> list[str]:
    """Naming a folder would load the conftests of its unit tests too."""
    here, named = Path.cwd(), invocation.arguments(["."])
    root = invocation.setting_of(["."]).root
    conftests = (f / "conftest.py" for f in (here, *here.parents) if f.is_relative_to(root))
    if nearest := next((path for path in conftests if path.is_file()), None):
        return [str(nearest), *named[1:], f"--rootdir={root}"]
    return [*named, "--noconftest"]


class _Reader:
    def __init__(self, collecting: bool) -> None:
        self.project: Project | None = None
        self.error: ConfigError | None = None
        self._collecting = collecting
        self._files: dict[Path, Collected] = {}
        self._warnings: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        config = session.config
        if self._collecting:
            session.perform_collect()
        try:
            request = request_of(config)
        except ConfigError as error:
            self.error = error
        else:
            self.project = Project(request, Options.of(config), self._files, self._warnings)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        if isinstance(collector, pytest.File) and collector.session.isinitpath(collector.path):
            self._files.setdefault(collector.path, Collected())
        return (yield)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """Before any filter: a suite that a conftest deselects is still a suite."""
        file = self._files.setdefault(item.path, Collected())
        if isinstance(item, TrialItem):
            file.trials.append(item.trial)
        elif isinstance(item, Placeholder) and item.get_closest_marker("skip"):
            file.skipped[item.name] = item.message
        elif isinstance(item, Placeholder):
            file.errors.append(item.message)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        if issubclass(warning_message.category, pytest.PytestCollectionWarning):
            place = Place(Path(warning_message.filename), warning_message.lineno)
            self._warnings.append(f"{place}: {warning_message.message}")
