"""Finds the tasks that a command is about: in suites and evaluations, or by a task's own name."""

from collections.abc import Sequence
from pathlib import Path

import click

from pytest_youbencha.cli.session import Project, read_project, trials_of
from pytest_youbencha.core.errors import unknown
from pytest_youbencha.core.trial import AgentSpec, Task, Trial
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.evaluation import TaskFormat
from pytest_youbencha.formats.berbench.tasks import BenchTask, task_files
from pytest_youbencha.planning.planner import Planner


class _WholeTask(TaskFormat):
    """A task with its own and its project's evaluators. A judge with no type is Claude Code."""

    def tasks(self) -> list[Task]:
        return [self._with_all_checks(self._tasks[self.path], [AgentSpec("claude-code")])]


def one_trial_for_each_task(
    names: Sequence[str], options: Sequence[str] = (), keyword: str | None = None
) -> tuple[Project, list[Trial]]:
    """`keyword` picks from suites and evaluations, as pytest's `-k` does."""
    files = {name: _task_file(name) for name in names}
    paths = [name for name, file in files.items() if not file]
    project = read_project(paths, *options, *([f"-k={keyword}"] if keyword else []))
    trials = trials_of(project)
    if keyword:
        trials = list(project.selected)
    for file in filter(None, files.values()):
        task = BenchTask.at(file, Bench.around(file.parent))
        trials.append(Planner(project.request).trial(_WholeTask(task, project.request, "noop")))
    return project, list({(trial.task.file, trial.task.name): trial for trial in trials}.values())


def _task_file(name: str) -> Path | None:
    """None for a path that is not a BERBench task."""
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
