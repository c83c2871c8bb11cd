"""The former interface, until its last callers have moved to `Planner` and `TaskFormat`."""

from dataclasses import replace

from pytest_youbencha.core.trial import SandboxSpec, Setup, Task, Trial, trial_label
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.evaluation import TaskFormat
from pytest_youbencha.formats.berbench.tasks import BenchTask
from pytest_youbencha.formats.planner import Planner
from pytest_youbencha.formats.request import Request


class Cells:
    def __init__(self, bench: Bench, request: Request) -> None:
        self._bench, self.request, self._planner = bench, request, Planner(request)
        self.notes: list[str] = []

    def sandbox(self, task: BenchTask) -> SandboxSpec:
        plan = self._planner.plan(TaskFormat(task, self.request, "noop"))
        self.notes += [note for note in plan.notes if note not in self.notes]
        return plan.trials[0].sandbox

    def trial(self, task: Task, sandbox: SandboxSpec, setup: Setup, attempt: int) -> Trial:
        file = TaskFormat(BenchTask.at(task.file, self._bench), self.request, "noop")
        trial = self._planner.trial(file)
        task = replace(task, copy_in=trial.task.copy_in)
        return replace(
            trial, task=task, setup=setup, attempt=attempt, label=trial_label(setup, attempt)
        )
