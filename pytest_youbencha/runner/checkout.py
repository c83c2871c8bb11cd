"""From a task's words to the starting tree."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError, Place, shown
from pytest_youbencha.core.trial import CopyIn, Pin, Task, Trial
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.core.words import some
from pytest_youbencha.runner import hooks
from pytest_youbencha.runner.run import Opened, Prepared
from pytest_youbencha.sandbox.processes.output import OutputFile
from pytest_youbencha.workspace.git import GitError
from pytest_youbencha.workspace.origin import Lookup, Origin, find_origin
from pytest_youbencha.workspace.workspace import Workspace

T = TypeVar("T")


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


def fetch_origin(opened: Opened, variables: Variables) -> Origin:
    context = opened.context
    return origin_of(
        opened.trial, variables, context.client.pin, opened.deadline, context.allowed_repo_hosts
    )


def lay_out(prepared: Prepared) -> Workspace:
    """Make the checkout, copy files in and run the hooks."""
    task, variant = prepared.trial.task, prepared.trial.setup.variant
    copies = copied_in(prepared.trial, [agent.definition_folders for agent in prepared.agents])

    def check_out(origin: Origin) -> Workspace:
        workspace = Workspace(prepared.folder, origin, task.source.history)
        workspace.check_out(prepared.deadline, task.start_patch, variant, copies)
        return workspace

    workspace = _with_sound_cache(prepared, check_out)
    has_hooks = prepared.pre_hooks or any(step.pre for step in prepared.trial.setup.steps)
    if not (prepared.sandbox.confines or task.environment or copies or has_hooks):
        workspace.start_as_checked_out()
        return workspace
    _prepare_sandbox(prepared)
    if task.environment:
        _get_environment(prepared, workspace)
    if not variant:
        workspace.copy_in(copies)
    hooks.run_pre_hooks(prepared)
    workspace.record_start()
    return workspace


def settle_start(prepared: Prepared, workspace: Workspace, *, for_agent: bool) -> None:
    """Once the starting tree is final, find the reference and keep what a retry or test needs."""
    task, evaluators = prepared.trial.task, prepared.evaluators.values()
    _with_sound_cache(prepared, lambda origin: workspace.find_reference(reference_path(task)))
    for warning in _warnings(task, workspace):
        prepared.warn(warning)
    for evaluator in evaluators:
        evaluator.accept_start(workspace)
    may_retry = for_agent and any(agent.paid for agent in prepared.agents)
    wanted = any(evaluator.needs_dependencies for evaluator in evaluators)
    if may_retry or wanted or prepared.context.open_ended:
        workspace.keep_dependencies(prepared.deadline)


def start_over(prepared: Prepared, workspace: Workspace) -> None:
    def at_head() -> None:
        _prepare_sandbox(prepared)
        prepared.environment.attach(workspace, prepared.sandbox)

    workspace.start_over(prepared.deadline, at_head)


def copied_in(trial: Trial, definition_folders: list[tuple[str, ...]]) -> list[CopyIn]:
    """Return `copy_in`, after the project's agent definitions for steps that name an agent."""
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


def _prepare_sandbox(prepared: Prepared) -> None:
    if not prepared.sandbox.confines:
        return
    path = prepared.folder.artifacts / "sandbox.log"
    with OutputFile(path, prepared.redactor, prepared.context.echo) as log:
        prepared.sandbox.prepare(prepared.deadline, log)
    if not path.stat().st_size:
        path.unlink()


def _get_environment(prepared: Prepared, workspace: Workspace) -> None:
    from pytest_youbencha.runner import building

    task = prepared.trial.task
    plan = _with_sound_cache(prepared, lambda _: building.plan_for(task, workspace, answers(task)))
    prepared.environment.current = building.environment_for(plan, prepared, workspace)
    prepared.environment.attach(workspace, prepared.sandbox)


def _with_sound_cache(prepared: Prepared, read: Callable[[Origin], T]) -> T:
    """If the cache is damaged, or another worker is replacing it, fetch and read once more."""
    origin = prepared.origin
    try:
        return read(origin)
    except GitError:
        if not origin.mirror:
            raise
    with origin.mirror.locked():
        origin.mirror.discard_if_damaged(origin.base, origin.reference or origin.base)
    return read(fetch_origin(prepared, prepared.variables))


def _warnings(task: Task, workspace: Workspace) -> Iterator[str]:
    """Yield warnings about a starting tree that may not be what the user has in mind."""
    if workspace.submodules:
        yield (
            f"submodules are empty folders in the checkout: {some(workspace.submodules, 5)}. "
            f"If the task needs them, run `git submodule update --init` in a pre-execution hook"
        )
    if workspace.uses_lfs:
        yield "files in Git LFS are pointers in the checkout. Bring any that matter with copy_in"
    root = workspace.origin.local
    for file in answers(task):
        if root and root in file.parents and str(file.relative_to(root)) in workspace.paths:
            yield (
                f"the agent can read {shown(file)}, which is committed in the repository. Set "
                f"'commit' to one from before it was added, or keep it in another repository"
            )


def answers(task: Task) -> list[Path]:
    """Return the reference and hidden tests, where they are files."""
    named = (value for check in task.checks for value in check.config.values())
    patches = [v for v in named if isinstance(v, Path) and v.suffix in (".patch", ".diff")]
    return [*filter(None, [reference_path(task)]), *patches]


def _private_files(trial: Trial) -> tuple[Path, ...]:
    """Return what a plain folder may hold that would give the answer away."""
    task = trial.task
    configs = [
        *(check.config for check in task.checks),
        *(s.agent.config for s in trial.setup.steps),
    ]
    named = [v for config in configs for v in config.values() if isinstance(v, Path)]
    reference = reference_path(task)
    return (task.file, trial.workspace_dir, *named, *filter(None, [reference]))
