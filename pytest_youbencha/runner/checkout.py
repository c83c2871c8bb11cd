"""From a task's words to the starting tree."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.folders import repository_around
from pytest_youbencha.core.trial import CopyIn, Pin, Task, Trial
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.core.words import some
from pytest_youbencha.runner import hooks
from pytest_youbencha.runner.run import Opened, Prepared
from pytest_youbencha.sandbox.processes.output import OutputFile
from pytest_youbencha.workspace import dependencies
from pytest_youbencha.workspace.answers import PATCH_ENDINGS, TaskFiles
from pytest_youbencha.workspace.git import Git
from pytest_youbencha.workspace.origin import Lookup, Origin, find_origin
from pytest_youbencha.workspace.start import Start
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


def fetch_origin(opened: Opened, variables: Variables) -> Origin:
    context = opened.context
    return origin_of(
        opened.trial, variables, context.pin, opened.deadline, context.allowed_repo_hosts
    )


def start_of(trial: Trial, agents: Sequence[Agent], origin: Origin) -> Start:
    """Return what the starting tree is made of, besides its commit."""
    task = trial.task
    copies = copied_in(trial, [agent.definition_folders for agent in agents])
    return Start(
        TaskFiles.read(task.file, answers(task), _roots(task, origin)),
        TaskFiles.read(task.file, answers(task), [task.project]),
        task.start_patch,
        task.reference_path,
        copies,
        trial.setup.variant,
    )


def lay_out(prepared: Prepared) -> Workspace:
    """Make the checkout, copy files in and run the hooks."""
    trial, origin = prepared.trial, prepared.origin
    start = start_of(trial, prepared.agents, origin)

    def check_out() -> Workspace:
        workspace = Workspace(prepared.folder, origin, start)
        workspace.check_out(prepared.deadline)
        return workspace

    workspace = origin.read(check_out)
    _prepare_sandbox(prepared)
    if trial.task.environment:
        _get_environment(prepared, workspace)
    workspace.copy_in()
    if prepared.pre_hooks or any(step.pre for step in trial.setup.steps):
        with workspace.running_hooks():
            hooks.run_pre_hooks(prepared)
        # No hard link leads out of a mount.
        if not prepared.sandbox.has_mounts:
            dependencies.unshare(workspace.path)
    workspace.record_start()
    return workspace


def settle_start(prepared: Prepared, workspace: Workspace, *, for_agent: bool) -> None:
    """Once the starting tree is final, find the reference and keep what a retry or test needs."""
    task, evaluators = prepared.trial.task, prepared.evaluators.values()
    prepared.origin.read(lambda: workspace.find_reference(task.reference_path))
    if switched_off := sorted(workspace.trees.switched_off):
        prepared.warn(
            f"git's settings say not to fetch these submodules or LFS files, so the checkout lacks "
            f"their content: {some(switched_off, 5)}"
        )
    for evaluator in evaluators:
        evaluator.accept_start(workspace)
    may_retry = for_agent and any(agent.paid for agent in prepared.agents)
    wanted = any(evaluator.needs_dependencies for evaluator in evaluators)
    if may_retry or wanted or prepared.context.open_ended:
        workspace.keep_dependencies(prepared.deadline)


def start_over(prepared: Prepared, workspace: Workspace) -> None:
    def at_head() -> None:
        _prepare_sandbox(prepared)
        prepared.environment.attach(workspace, prepared.sandbox, prepared.deadline)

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
    plan = prepared.origin.read(lambda: building.plan_for(task, workspace, answers(task)))
    prepared.environment.current = building.environment_for(plan, prepared, workspace)
    prepared.environment.attach(workspace, prepared.sandbox, prepared.deadline)


def _roots(task: Task, origin: Origin) -> list[Path]:
    """Return the folders on this machine that are the task's repository, or a clone of it."""
    roots = [origin.local] if origin.local else []
    around = repository_around(task.file.parent)
    if around and around not in roots and Git(around / ".git", around).commit_of(origin.base):
        roots.append(around)
    return roots


def answers(task: Task) -> list[Path]:
    """Return the reference and hidden tests, where they are files."""
    found = [path] if (path := task.reference_path) else []
    for check in task.checks:
        for key, value in check.config.items():
            if isinstance(value, Path) and (key == "tests_patch" or value.suffix in PATCH_ENDINGS):
                found.append(value)
    return found


def _private_files(trial: Trial) -> tuple[Path, ...]:
    """Return what a plain folder may hold that would give the answer away, or is replaced."""
    task = trial.task
    replaced = trial.setup.variant.left_out if trial.setup.variant else ()
    configs = [
        *(check.config for check in task.checks),
        *(s.agent.config for s in trial.setup.steps),
    ]
    named = [v for config in configs for v in config.values() if isinstance(v, Path)]
    reference = task.reference_path
    return (task.file, trial.workspace_dir, *named, *filter(None, [reference]), *replaced)
