"""What every cell of a project shares: folders, time limit, sandbox, store and prices."""

from pathlib import Path

from pytest_youbencha.core.errors import Place
from pytest_youbencha.core.trial import SandboxSpec, Setup, Task, Trial, trial_label
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.pricing import user_rates
from pytest_youbencha.formats.berbench.tasks import BenchTask
from pytest_youbencha.formats.entries import Spot
from pytest_youbencha.formats.request import DEFAULT_WORKSPACE_DIR, Request, first
from pytest_youbencha.formats.suite import SuiteReader

DEFAULT_CELL_TIMEOUT_S = 20 * 60.0


class Cells:
    def __init__(self, bench: Bench, request: Request) -> None:
        self._bench, self.request = bench, request
        self._sandboxes: dict[Path | None, tuple[SandboxSpec, str]] = {}
        options, defaults = request.options, request.defaults
        suites = SuiteReader(request)
        rc = suites.rc
        self._workspace_dir = (
            options.workspace_dir
            or defaults.workspace_dir
            or suites.folder(rc.workspace_dir, Spot(None, Place(bench.folder)))
            or request.started_in / DEFAULT_WORKSPACE_DIR
        )
        self._delete = bool(
            first(options.delete_workspace, defaults.delete_workspace, rc.keep_workspace is False)
        )
        self._timeout_s = first(
            options.timeout_s,
            bench.config.defaults.cell_timeout,
            defaults.timeout_s,
            bench.user.values.defaults.cell_timeout,
            DEFAULT_CELL_TIMEOUT_S,
        )
        self._store, self._rates, self._variables = bench.store(), user_rates(), rc.variables

    def sandbox(self, task: BenchTask) -> SandboxSpec:
        if task.dockerfile not in self._sandboxes:
            self._sandboxes[task.dockerfile] = self._bench.sandbox(self.request, task.dockerfile)
        return self._sandboxes[task.dockerfile][0]

    @property
    def notes(self) -> list[str]:
        """The sandboxes that were chosen so far."""
        return list(dict.fromkeys(note for _, note in self._sandboxes.values()))

    def trial(self, task: Task, sandbox: SandboxSpec, setup: Setup, attempt: int) -> Trial:
        return Trial(
            task,
            setup,
            self._workspace_dir,
            attempt,
            trial_label(setup, attempt),
            agent_timeout_s=self._timeout_s,
            grade_after_timeout=True,
            sandbox=sandbox,
            delete_workspace=self._delete,
            reuse=not self.request.fresh,
            store=self._store,
            rates=self._rates,
            variables=self._variables,
        )
