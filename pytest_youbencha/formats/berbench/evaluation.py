"""The BERBench documents that give trials: an evaluation, and a task by itself."""

from collections.abc import Sequence
from pathlib import Path

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.trial import AgentSpec, Backend, SandboxSpec, Setup, Step, Task, Trial
from pytest_youbencha.formats.base import AgentOverrides, Format, Reuse
from pytest_youbencha.formats.berbench import reading
from pytest_youbencha.formats.berbench.axes import axes_of
from pytest_youbencha.formats.berbench.bench import BENCH_FOLDER, Bench, bench_folder_of
from pytest_youbencha.formats.berbench.documents import Block, EvaluationFile, WorkflowFile
from pytest_youbencha.formats.berbench.hidden_paths import refuse_hidden_arguments
from pytest_youbencha.formats.berbench.matrix import BlockAxes, blocks_of, expand
from pytest_youbencha.formats.berbench.tasks import BenchTask, load_tasks
from pytest_youbencha.formats.berbench.tools import load_catalogue
from pytest_youbencha.formats.request import Request, RunSettings, first
from pytest_youbencha.formats.validation import YamlNode

DEFAULT_CELL_TIMEOUT_S = 20 * 60.0
_TASKS_SHOWN = 10


class BenchFormat(Format):
    """What the documents of a project share: its time limit, its store and its sandbox."""

    reuse = Reuse.UNLESS_FRESH
    labels_every_trial = True
    times_the_agent_only = True

    def __init__(
        self, path: Path, request: Request, bench: Bench, attempts: int | None = None
    ) -> None:
        super().__init__(path, request)
        self.bench = bench
        own, users = bench.config.defaults, bench.user.values.defaults
        self.settings = RunSettings(
            attempts=first(attempts, own.attempts), timeout_s=own.cell_timeout
        )
        self.fallbacks = RunSettings(
            attempts=users.attempts, timeout_s=users.cell_timeout or DEFAULT_CELL_TIMEOUT_S
        )
        self.store = bench.store()
        self._tasks: dict[Path, BenchTask] = {}
        """The tasks that will run, by their file."""

    def sandbox(self, task: Task, backend: Backend | None) -> SandboxSpec:
        written = self._tasks[task.file]
        spec, note = self.bench.sandbox(backend, written.dockerfile)
        if note not in self.notes:
            self.notes.insert(0, note)
        then, now = written.validated_in, spec.backend
        if then and (then == "container") != (now == "container"):
            cause = (
                f"validated with the sandbox {then} and now run with {now}, where other programs "
                f"are installed. Check it with `yb task validate {written.id}`"
            )
            self.warnings.append((Place(task.file), cause))
        return spec

    def _admit(self, task: BenchTask, *, preview: bool) -> None:
        """Keep a task that is valid, and skip any other with the reason."""
        if preview and task.validated_elsewhere:
            self.notes.append(
                f"task {task.id}: validated by another tool; a run validates it first"
            )
        elif why := task.why_skipped():
            self.skipped.append((task.name, why))
            return
        self._tasks[task.file] = task


class EvaluationFormat(BenchFormat):
    """Every valid task of the project, with every setup that the evaluation describes."""

    def __init__(self, path: Path, request: Request, *, checking: bool = False) -> None:
        """With `checking`, the file is only being validated, and may have no valid task yet."""
        path = path.absolute()
        kind, node = _open_in_place(path)
        if kind != "Evaluation":
            raise node["kind"].error(
                f"a {kind} cannot be run. Name a file in .ber/bench/evaluations, and pick tasks "
                f"with -k"
            )
        self._checking = checking
        self._document = reading.read(path, EvaluationFile)
        super().__init__(
            path, request, Bench.at(path.parent.parent), self._document.values.attempts
        )
        self._catalogue = load_catalogue(self.bench, request.registry)
        self.warnings = self._catalogue.warnings
        self.warnings += _missing_dockerfile(self.bench)
        for task in load_tasks(self.bench):
            self._admit(task, preview=checking or request.preview)

    def setups(self, overrides: AgentOverrides) -> list[Setup]:
        blocks = blocks_of(self._document, self._catalogue, overrides)
        # The size is checked first, since making a huge matrix would take all the memory.
        self.refuse_too_many(sum(block.size for block in blocks), len(self._tasks) or 1)
        self._setups = expand(blocks)
        return self._setups

    def tasks(self) -> list[Task]:
        if not self._tasks and self._checking:
            self.warnings.append((Place(self.path), "there is no valid task to run yet"))
        elif not self._tasks:
            reasons = [f"\n  {name}: {why}" for name, why in self.skipped[:_TASKS_SHOWN]]
            advice = "".join(reasons) or " Make one with `yb task scan` and `yb task create`"
            raise ConfigError(f"there is no valid task to run.{advice}", Place(self.path))
        return [task.task(self.request) for task in self._tasks.values()]

    def review(self, trials: Sequence[Trial]) -> None:
        if any(trial.sandbox.backend != "none" for trial in trials):
            refuse_hidden_arguments(self._setups, self.bench.root, self._document.node["tools"])

    def error_in_size(self, cause: str) -> ConfigError:
        return self._document.node["tools"].error(cause)


class TaskFormat(BenchFormat):
    """One task, valid or not, with a free agent such as `noop`. Validation runs these."""

    reuse = Reuse.NEVER

    def __init__(
        self, task: BenchTask, request: Request, agent: str, *, with_must_pass: bool = True
    ) -> None:
        super().__init__(task.file, request, task.bench, attempts=1)
        self._tasks[task.file] = task
        self._agent = agent
        self._with_must_pass = with_must_pass

    def setups(self, overrides: AgentOverrides) -> list[Setup]:
        return [Setup(self._agent, (Step(AgentSpec(self._agent)),))]

    def tasks(self) -> list[Task]:
        return [self._tasks[self.path].task(self.request, with_must_pass=self._with_must_pass)]


class _CheckedDocument(BenchFormat):
    """A document that is not an evaluation, read as a run would read it."""

    def __init__(self, path: Path, request: Request, kind: str, node: YamlNode) -> None:
        bench = Bench.at(bench_folder_of(path) or request.project / BENCH_FOLDER)
        super().__init__(path, request, bench)
        catalogue = load_catalogue(bench, request.registry)
        self.warnings = catalogue.warnings
        if kind == "Task":
            task = BenchTask.at(path, bench)
            task.task(request)
            self._admit(task, preview=True)
        elif kind == "Workflow":
            # A step may leave its model to the evaluation, so only what it does give is checked.
            name = str(node["tool"].value)
            catalogue.workflows[name] = reading.read(path, WorkflowFile)
            expand([BlockAxes(name, axes_of(Block(tool=name), node, catalogue), (), node)])
        elif kind == "Project":
            self.warnings += _missing_dockerfile(bench)

    def setups(self, overrides: AgentOverrides) -> list[Setup]:
        return []

    def tasks(self) -> list[Task]:
        return [task.task(self.request) for task in self._tasks.values()]


def document_to_check(path: Path, request: Request) -> Format:
    """A document of any kind, for `yb validate`. Only an evaluation gives trials."""
    path = path.absolute()
    kind, node = _open_in_place(path)
    if kind == "Evaluation":
        return EvaluationFormat(path, request, checking=True)
    return _CheckedDocument(path, request, kind, node)


def _missing_dockerfile(bench: Bench) -> list[tuple[Place | None, str]]:
    if not bench.config.dockerfile or bench.dockerfile:
        return []
    cause = f"there is no {bench.config.dockerfile}, so no container is used"
    return [(bench.node["dockerfile"].place, cause)]


def _open_in_place(path: Path) -> tuple[str, YamlNode]:
    kind, node = reading.open_document(path)
    if kind not in (expected := _kinds_at(path)):
        raise reading.misplaced(node, expected)
    return kind, node


def _kinds_at(path: Path) -> tuple[str, ...]:
    bench_folder = bench_folder_of(path)
    if path.suffix not in reading.EXTENSIONS:
        return ()
    if path.is_relative_to(users := reading.user_folder()):
        parts = path.with_suffix("").relative_to(users).parts
        own = {"config": "UserConfig", "credentials": "Credentials", "pricing": "Pricing"}
        if len(parts) == 1 and parts[0] in own:
            return (own[parts[0]],)
        return ("Tool", "Workflow") if parts[:-1] == ("tools",) else ()
    match path.with_suffix("").relative_to(bench_folder).parts if bench_folder else ():
        case ("config",):
            return ("Project",)
        case ("tasks", _, "task"):
            return ("Task",)
        case ("evaluations", _):
            return ("Evaluation",)
        case ("tools", _):
            return ("Tool", "Workflow")
    return ()
