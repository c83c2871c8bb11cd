"""An evaluation becomes trials: every valid task with every setup, for each attempt."""

from collections.abc import Sequence
from pathlib import Path

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.formats.berbench import reading
from pytest_youbencha.formats.berbench.axes import axes_of
from pytest_youbencha.formats.berbench.bench import BENCH_FOLDER, Bench, bench_folder_of
from pytest_youbencha.formats.berbench.cells import Cells
from pytest_youbencha.formats.berbench.documents import Block, EvaluationFile, WorkflowFile
from pytest_youbencha.formats.berbench.hidden_paths import refuse_hidden_arguments
from pytest_youbencha.formats.berbench.matrix import Plan, expand
from pytest_youbencha.formats.berbench.setups import plans_of
from pytest_youbencha.formats.berbench.tasks import BenchTask, load_tasks
from pytest_youbencha.formats.berbench.tools import load_catalogue
from pytest_youbencha.formats.entries import Spot
from pytest_youbencha.formats.request import MAX_TRIALS, Loaded, Request, first

_TASKS_SHOWN = 10


def load_evaluation(path: Path, request: Request) -> Loaded:
    kind, spot = _open_in_place(path.absolute())
    if kind != "Evaluation":
        raise spot["kind"].error(
            f"a {kind} cannot be run. Name a file in .ber/bench/evaluations, and pick tasks with -k"
        )
    loaded = _load(path.absolute(), request, request.preview)
    if not loaded.trials:
        reasons = [f"\n  {name}: {why}" for name, why in loaded.skipped[:_TASKS_SHOWN]]
        advice = "".join(reasons) or " Make one with `yb task scan` and `yb task create`"
        raise ConfigError(f"there is no valid task to run.{advice}", Place(path))
    return loaded


def check_document(path: Path, request: Request) -> Loaded:
    """Read a document of any kind as a run would. Only an evaluation gives trials."""
    path = path.absolute()
    kind, spot = _open_in_place(path)
    if kind == "Evaluation":
        loaded = _load(path, request, preview=True)
        if not loaded.trials:
            loaded.warnings.append((Place(path), "there is no valid task to run yet"))
        return loaded
    bench = Bench.at(bench_folder_of(path) or request.project / BENCH_FOLDER)
    cells, catalogue = Cells(bench, request), load_catalogue(bench, request.registry)
    loaded = Loaded(warnings=catalogue.warnings)
    if kind == "Task":
        task = BenchTask.at(path, bench)
        task.task(request)
        _runnable([task], loaded, cells, preview=True)
    elif kind == "Workflow":
        # A step may leave its model to the evaluation, so only what it does give is checked.
        name = str(spot["tool"].value)
        catalogue.workflows[name] = reading.read(path, WorkflowFile)
        expand([Plan(name, axes_of(Block(tool=name), spot, catalogue), (), spot)])
    elif kind == "Project":
        _warn_of_missing_dockerfile(bench, loaded)
    return loaded


def _load(path: Path, request: Request, preview: bool) -> Loaded:
    evaluation = reading.read(path, EvaluationFile)
    bench = Bench.at(path.parent.parent)
    cells, catalogue = Cells(bench, request), load_catalogue(bench, request.registry)
    plans = plans_of(evaluation, catalogue, request.options)
    loaded = Loaded(warnings=catalogue.warnings)
    _warn_of_missing_dockerfile(bench, loaded)
    tasks = _runnable(load_tasks(bench), loaded, cells, preview)
    attempts = _attempts(evaluation.values, bench, request)
    setups = sum(plan.size for plan in plans)
    if setups * attempts * (len(tasks) or 1) > MAX_TRIALS:
        raise evaluation.spot["tools"].error(
            f"{setups:,} setups x {len(tasks):,} tasks x {attempts:,} attempts are more than the "
            f"limit of {MAX_TRIALS:,} trials a file. Split the evaluation, or shorten a list"
        )
    expanded = expand(plans)
    planned = [(task.task(request), cells.sandbox(task)) for task in tasks]
    if any(sandbox.backend != "none" for _, sandbox in planned):
        refuse_hidden_arguments(expanded, bench.root, evaluation.spot["tools"])
    loaded.trials = [
        cells.trial(task, sandbox, setup, attempt)
        for attempt in range(1, attempts + 1)
        for task, sandbox in planned
        for setup in expanded
    ]
    loaded.notes[:0] = cells.notes
    return loaded


def _attempts(evaluation: EvaluationFile, bench: Bench, request: Request) -> int:
    given = first(
        request.options.attempts,
        evaluation.attempts,
        bench.config.defaults.attempts,
        request.defaults.attempts,
        bench.user.values.defaults.attempts,
    )
    return given or 1


def _runnable(
    tasks: Sequence[BenchTask], loaded: Loaded, cells: Cells, preview: bool
) -> list[BenchTask]:
    runnable = []
    for task in tasks:
        if preview and task.validated_elsewhere:
            loaded.notes.append(
                f"task {task.id}: validated by another tool; a run validates it first"
            )
        elif why := task.why_skipped():
            loaded.skipped.append((task.name, why))
            continue
        elif (task.validated_in == "container") != (
            (now := cells.sandbox(task).backend) == "container"
        ):
            cause = (
                f"validated with the sandbox {task.validated_in} and now run with {now}, where "
                f"other programs are installed. Check it with `yb task validate {task.id}`"
            )
            loaded.warnings.append((Place(task.file), cause))
        runnable.append(task)
    return runnable


def _warn_of_missing_dockerfile(bench: Bench, loaded: Loaded) -> None:
    if bench.config.dockerfile and not bench.dockerfile:
        cause = f"there is no {bench.config.dockerfile}, so no container is used"
        loaded.warnings.append((bench.spot["dockerfile"].place, cause))


def _open_in_place(path: Path) -> tuple[str, Spot]:
    kind, spot = reading.open_document(path)
    if kind not in (expected := _kinds_at(path)):
        raise reading.misplaced(spot, expected)
    return kind, spot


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
