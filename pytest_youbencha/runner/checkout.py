"""From a task's words to the starting tree."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError, Place, shown
from pytest_youbencha.core.trial import CopyIn, Pin, Task, Trial
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.core.words import some
from pytest_youbencha.runner import hooks
from pytest_youbencha.runner.run import TrialRun
from pytest_youbencha.sandbox.processes.output import OutputFile
from pytest_youbencha.workspace.git import GitError
from pytest_youbencha.workspace.origin import Lookup, Origin, find_origin
from pytest_youbencha.workspace.workspace import Workspace


def origin_of(
    trial: Trial,
    variables: Variables,
    pin: Pin,
    deadline: Deadline,
    allowed_hosts: tuple[str, ...] = (),
    *,
    offline: bool = False,
) -> Origin:
    task = trial.task
    source = replace(
        task.source,
        repo=variables.expand(task.source.repo),
        branch=task.source.branch and variables.expand(task.source.branch),
        commit=task.source.commit and variables.expand(task.source.commit),
    )
    reference = task.reference and replace(
        task.reference, value=variables.expand(task.reference.value)
    )
    lookup = Lookup(task.file.parent, pin, deadline, allowed_hosts, offline, _private_files(trial))
    try:
        return find_origin(source, reference, lookup)
    except ConfigError as error:
        raise ConfigError(error.cause, error.place or Place(task.file), error.key) from None


def find_commits(run: TrialRun) -> None:
    run.announce("checkout")
    origin = run.origin = _origin(run)
    run.variables.own["BRANCH"] = origin.branch
    # A linked work tree keeps its history in another folder.
    site = run.sandbox.site
    run.sandbox.site = replace(site, hidden=(*site.hidden, origin.objects.parent))


def lay_out(run: TrialRun) -> None:
    """Make the checkout and run the hooks. A trial that is reused from the store needs neither."""
    if not run.first_time("checkout"):
        return
    _with_sound_cache(run, partial(_check_out, run))
    prepare_sandbox(run)
    run.workspace.copy_in(copied_in(run.trial, [a.definition_folders for a in run.agents]))
    hooks.run_pre_hooks(run)
    run.workspace.record_start()
    run.reached.add("laid out")


def settle_start(run: TrialRun) -> None:
    """The starting tree is final: find the reference, and keep what a retry or a test needs."""
    lay_out(run)
    _with_sound_cache(run, partial(run.workspace.find_reference, reference_path(run.trial.task)))
    run.warnings += [warning for warning in _warnings(run) if warning not in run.warnings]
    for evaluator in run.evaluators.values():
        evaluator.accept_start(run.workspace)
    may_retry = any(agent.paid for agent in run.agents) and not run.earlier
    wanted = any(evaluator.needs_dependencies for evaluator in run.evaluators.values())
    if may_retry or wanted or run.context.open_ended:
        run.workspace.keep_dependencies(run.deadline)


def start_over(run: TrialRun) -> None:
    run.workspace.start_over(run.deadline, partial(prepare_sandbox, run))


def prepare_sandbox(run: TrialRun) -> None:
    if not run.sandbox.isolated:
        return
    path = run.folder.artifacts / "sandbox.log"
    with OutputFile(path, run.redactor, run.context.echo) as log:
        run.sandbox.prepare(run.deadline, log)
    if not path.stat().st_size:
        path.unlink()


def copied_in(trial: Trial, definition_folders: list[tuple[str, ...]]) -> list[CopyIn]:
    """`copy_in`, after the project's agent definitions for each step that names an agent."""
    task = trial.task
    definitions = {
        folder: source
        for step, folders in zip(trial.setup.steps, definition_folders, strict=True)
        if step.agent.agent_name
        for folder in folders
        if (source := task.nearest(folder))
    }
    return [*(CopyIn(source, folder) for folder, source in definitions.items()), *task.copy_in]


def reference_path(task: Task) -> Path | None:
    if task.reference and task.reference.kind in ("patch", "folder"):
        return task.file.parent / task.reference.value
    return None


def _check_out(run: TrialRun) -> None:
    assert run.origin
    run.workspace = Workspace(run.folder, run.origin, run.trial.task.source.history)
    run.workspace.check_out(run.deadline, run.trial.task.start_patch)


def _origin(run: TrialRun) -> Origin:
    context = run.context
    return origin_of(
        run.trial, run.variables, context.link.pin, run.deadline, context.allowed_repo_hosts
    )


def _with_sound_cache(run: TrialRun, read: Callable[[], None]) -> None:
    """If the cache is damaged, or another worker is replacing it, fetch and read once more."""
    origin = run.origin
    assert origin
    try:
        return read()
    except GitError:
        if not origin.mirror:
            raise
    with origin.mirror.locked():
        origin.mirror.discard_if_damaged(origin.base, origin.reference or origin.base)
    run.origin = _origin(run)
    return read()


def _warnings(run: TrialRun) -> Iterator[str]:
    """About a starting tree that may not be what the user has in mind."""
    workspace = run.workspace
    if workspace.submodules:
        yield (
            f"submodules are empty folders in the checkout: {some(workspace.submodules, 5)}. "
            f"If the task needs them, run `git submodule update --init` in a pre-execution hook"
        )
    if workspace.uses_lfs:
        yield "files in Git LFS are pointers in the checkout. Bring any that matter with copy_in"
    root = workspace.origin.local
    for file in _answers(run.trial.task):
        if root and root in file.parents and str(file.relative_to(root)) in workspace.paths:
            yield (
                f"the agent can read {shown(file)}, which is committed in the repository. Set "
                f"'commit' to one from before it was added, or keep it in another repository"
            )


def _answers(task: Task) -> list[Path]:
    """The reference and hidden tests, where they are files."""
    named = (value for check in task.checks for value in check.config.values())
    patches = [v for v in named if isinstance(v, Path) and v.suffix in (".patch", ".diff")]
    return [*filter(None, [reference_path(task)]), *patches]


def _private_files(trial: Trial) -> tuple[Path, ...]:
    """What a plain folder may hold that would give the answer away."""
    task = trial.task
    configs = [
        *(check.config for check in task.checks),
        *(s.agent.config for s in trial.setup.steps),
    ]
    named = [v for config in configs for v in config.values() if isinstance(v, Path)]
    reference = reference_path(task)
    return (task.file, trial.workspace_dir, *named, *filter(None, [reference]))
