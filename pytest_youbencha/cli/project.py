"""Reads a project and its tasks through pytest, so that `yb` sees its extensions and ini keys."""

import io
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path

import click
import pytest

from pytest_youbencha.cli.driver import CONFTEST_HINT, PytestDriver, as_argument
from pytest_youbencha.core.errors import ConfigError, Place, unknown
from pytest_youbencha.core.trial import AgentSpec, Task, Trial
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.evaluation import TaskFormat
from pytest_youbencha.formats.berbench.tasks import BenchTask, task_files
from pytest_youbencha.options import Options
from pytest_youbencha.planning.planner import Planner
from pytest_youbencha.plugin.items import Placeholder, TrialItem
from pytest_youbencha.plugin.options import options_of, registry_of


@dataclass
class Collected:
    """What one file holds."""

    trials: list[Trial] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Tasks that will not run, each with the reason."""


@dataclass
class Project:
    options: Options
    """With the agents and evaluators of every conftest that was loaded."""
    files: dict[Path, Collected]
    warnings: list[str]
    selected: list[Trial]
    """The trials that are left after `-k` and other filters."""


def read_project(paths: Sequence[str] = (), *options: str) -> Project:
    """Collect `paths`. With none, load only the configuration that holds in the current folder."""
    reader = _Reader(collecting=bool(paths))
    named = [as_argument(path) for path in paths]
    driver = PytestDriver.of(named or ["."])
    named = named or _only_conftests(driver.root)
    with redirect_stdout(io.StringIO()) as output:
        status = driver.run(named, [*options, "--collect-only", "-qq"], [reader])
    if reader.project is None or status not in (0, pytest.ExitCode.NO_TESTS_COLLECTED):
        click.echo(output.getvalue(), err=True, nl=False)
        raise ConfigError(f"pytest could not read the project.\n{CONFTEST_HINT}")
    return reader.project


def trials_of(project: Project) -> list[Trial]:
    """Return the trials of all files. Raise ConfigError if one is invalid."""
    if errors := [error for file in project.files.values() for error in file.errors]:
        raise ConfigError("\n".join(errors))
    return [trial for file in project.files.values() for trial in file.trials]


def warning_text(warning: warnings.WarningMessage) -> str | None:
    """Word a warning about a user's file. Python's own are of no use to the user of `yb`."""
    if issubclass(warning.category, pytest.PytestCollectionWarning):
        return f"{Place(Path(warning.filename), warning.lineno)}: {warning.message}"
    return None


def _only_conftests(root: Path) -> list[str]:
    """Return arguments that load this folder's conftests, and not those of its unit tests."""
    here = Path.cwd()
    conftests = (f / "conftest.py" for f in (here, *here.parents) if f.is_relative_to(root))
    nearest = next((path for path in conftests if path.is_file()), None)
    return [str(nearest), f"--rootdir={root}"] if nearest else [".", "--noconftest"]


class _Reader:
    def __init__(self, collecting: bool) -> None:
        self.project: Project | None = None
        self._collecting = collecting
        self._files: dict[Path, Collected] = {}
        self._warnings: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        config = session.config
        if self._collecting:
            session.perform_collect()
        options = options_of(config, registry_of(config))
        kept = [item.trial for item in session.items if isinstance(item, TrialItem)]
        self.project = Project(options, self._files, self._warnings, kept)
        return True

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """Before any filter: a suite that a conftest deselects is still a suite."""
        file = self._files.setdefault(item.path, Collected())
        if isinstance(item, TrialItem):
            file.trials.append(item.trial)
        elif isinstance(item, Placeholder) and item.is_skipped:
            file.skipped[item.name] = item.message
        elif isinstance(item, Placeholder):
            file.errors.append(item.message)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        if text := warning_text(warning_message):
            self._warnings.append(text)


class _WholeTask(TaskFormat):
    """A task with its own and its project's evaluators. A judge with no type is Claude Code."""

    def tasks(self) -> list[Task]:
        return [self._with_all_checks(self._tasks[self.path], [AgentSpec("claude-code")])]


def one_trial_for_each_task(
    names: Sequence[str], options: Sequence[str] = (), keyword: str | None = None
) -> tuple[Project, list[Trial]]:
    """Find the tasks that a command is about: in files, or by a task's own name.

    `keyword` picks from suites and evaluations, as pytest's `-k` does.
    """
    files = {name: _task_file(name) for name in names}
    paths = [name for name, file in files.items() if not file]
    project = read_project(paths, *options, *([f"-k={keyword}"] if keyword else []))
    trials = trials_of(project)
    if keyword:
        trials = list(project.selected)
    for file in filter(None, files.values()):
        task = BenchTask.at(file, Bench.around(file.parent))
        trials.append(Planner(project.options).trial(_WholeTask(task, project.options, "noop")))
    return project, list({(trial.task.file, trial.task.name): trial for trial in trials}.values())


def _task_file(name: str) -> Path | None:
    """Return the file of a BERBench task, or None for a path that is not one."""
    path = Path(name).absolute()
    if path.exists():
        files = [path, *(path / f"task.{ending}" for ending in ("yaml", "yml"))]
        found = (file for file in files if file.is_file() and file.stem == "task")
        return next((file for file in found if file.parent.parent.name == "tasks"), None)
    if "/" in name or path.suffix in (".yaml", ".yml", ".json"):
        raise click.UsageError(f"There is no file or folder {name}.")
    known = task_files(Bench.around(Path.cwd()))
    if name not in known:
        raise click.UsageError(unknown("task", name, known))
    return known[name]
