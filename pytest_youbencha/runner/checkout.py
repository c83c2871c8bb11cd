"""Makes the starting tree: the commit's files, the environment, what is copied in, and hooks."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError, Place, TrialError
from pytest_youbencha.core.folders import repository_around
from pytest_youbencha.core.trial import CopyIn, Pin, Task, Trial
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.core.words import some
from pytest_youbencha.environments.build import BuildJob
from pytest_youbencha.environments.plan import BuildPlan
from pytest_youbencha.environments.provide import provide
from pytest_youbencha.environments.recipe import BuildError
from pytest_youbencha.runner import hooks
from pytest_youbencha.runner.run import Progress, TrialRun
from pytest_youbencha.sandbox.processes.output import OutputFile
from pytest_youbencha.workspace import dependencies
from pytest_youbencha.workspace.answers import PATCH_ENDINGS, TaskFiles
from pytest_youbencha.workspace.git import Git
from pytest_youbencha.workspace.origin import Lookup, Origin, find_origin
from pytest_youbencha.workspace.patches import read_patch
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
    """Find a task's commits, and fetch them if need be."""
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


def start_of(trial: Trial, agents: Sequence[Agent], origin: Origin) -> Start:
    """Return what the starting tree is made of, besides its commit."""
    task = trial.task
    copies = copied_in(trial, agents)
    return Start(
        TaskFiles.read(task.file, _answers(task), _roots(task, origin)),
        TaskFiles.read(task.file, _answers(task), [task.project]),
        task.start_patch,
        task.reference_path,
        copies,
        trial.setup.variant,
    )


def check_out(run: TrialRun) -> None:
    """Make the checkout, copy files in and run the hooks, unless that has been done."""
    if run.is_checked_out:
        return
    trial, origin = run.trial, run.origin
    start = start_of(trial, run.agents, origin)

    def write_files() -> Workspace:
        workspace = Workspace(run.folder, origin, start)
        workspace.check_out(run.deadline)
        return workspace

    run.workspace = workspace = origin.read(write_files)
    _prepare_sandbox(run)
    if trial.task.environment:
        _provide_environment(run)
    workspace.copy_in()
    if _has_pre_hooks(run):
        with workspace.running_hooks():
            hooks.run_pre_hooks(run)
        # No hard link leads out of a mount.
        if not run.sandbox.has_mounts:
            dependencies.unshare(workspace.path)
    workspace.record_start()
    run.is_checked_out = True


def build(run: TrialRun) -> None:
    """Build the agent's tree, outside the trial's time, so that the agent can run the tests."""
    environment, workspace = run.environment, run.workspace
    if not environment or not environment.builds_each_tree or _runs_no_program(run):
        return
    path = run.folder.artifacts / "build.log"
    with run.clock.paused(), OutputFile(path, run.redactor, run.context.echo) as log:
        limit = run.deadline.within(environment.plan.spec.timeout_s)
        files = workspace.trees.entries(workspace.start)
        failure = environment.build(run.sandbox, limit, log, workspace.dependencies, files)
    run.deadline.require("building the checkout")
    workspace.disregard_build()
    if failure and run.trial.task.reference:
        # The check of the reference tells a broken build from one that the agent is to mend.
        run.warn(f"environment: in the starting tree, {failure.problem}. See build.log")
    elif failure:
        raise BuildError(
            f"in the starting tree, {failure.problem}",
            "Correct 'environment.build'. If the task is to mend the build, give it a reference",
            log=path,
            tail=log.tail(12),
        )


@contextmanager
def agents_services(run: TrialRun) -> Iterator[None]:
    """Run the task's services in the agent's sandbox. Starting them takes none of its time."""
    with ExitStack() as running:
        if run.environment and run.environment.plan.spec.services and not _runs_no_program(run):
            path = run.folder.artifacts / "services.log"
            with run.clock.paused(), OutputFile(path, run.redactor) as log:
                running.enter_context(run.environment.services(run.sandbox, run.deadline, log))
        yield


def _runs_no_program(run: TrialRun) -> bool:
    return not any(agent.runs_programs for agent in run.agents)


def _has_pre_hooks(run: TrialRun) -> bool:
    return bool(run.pre_hooks) or any(step.pre for step in run.trial.setup.steps)


def freeze_start(run: TrialRun, *, for_agent: bool) -> None:
    """Take the starting tree as final: find the reference, and keep what a retry or test needs."""
    task, workspace, evaluators = run.trial.task, run.workspace, run.evaluators.values()
    run.origin.read(lambda: workspace.find_reference(task.reference_path))
    if switched_off := sorted(workspace.trees.switched_off):
        run.warn(
            f"git's settings say not to fetch these submodules or LFS files, so the checkout lacks "
            f"their content: {some(switched_off, 5)}"
        )
    for evaluator in evaluators:
        evaluator.accept_start(workspace)
    may_retry = for_agent and any(agent.paid for agent in run.agents)
    wanted = any(evaluator.needs_dependencies for evaluator in evaluators)
    if may_retry or wanted or run.context.open_ended:
        workspace.keep_dependencies(run.deadline)


def start_over(run: TrialRun) -> None:
    """Put the checkout back as the agent was handed it, for another try."""

    def at_head() -> None:
        _prepare_sandbox(run)
        _attach_environment(run)

    # The services go on, and these hold their addresses.
    additions = run.sandbox.additions
    run.workspace.start_over(run.deadline, at_head)
    run.sandbox.additions = additions
    build(run)


def copied_in(trial: Trial, agents: Sequence[Agent]) -> list[CopyIn]:
    """Return `copy_in`, after the project's agent definitions for steps that name an agent."""
    task = trial.task
    definitions = {
        folder: source
        for step, agent in zip(trial.setup.steps, agents, strict=True)
        if step.agent.agent_name
        for folder in agent.definition_folders
        if (source := task.nearest(folder))
    }
    return [*(CopyIn(source, folder) for folder, source in definitions.items()), *task.copy_in]


def _prepare_sandbox(run: TrialRun) -> None:
    if not run.sandbox.confines:
        return
    path = run.folder.artifacts / "sandbox.log"
    with OutputFile(path, run.redactor, run.context.echo) as log:
        run.sandbox.prepare(run.deadline, log)
    if not path.stat().st_size:
        path.unlink()


def plan_environment(task: Task, workspace: Workspace) -> BuildPlan:
    """Work out what a task needs installed, once it has its reference and hidden tests."""
    trees, origin, solved = workspace.trees, workspace.origin, workspace.head
    if reference := workspace.change_of_reference_commit():
        solved = trees.edited(solved, reference.edits())
    for answer in _answers(task):
        # A patch may apply only after the hooks. Whether it does is found out then.
        with suppress(TrialError):
            if answer.is_dir():
                solved = workspace.tree_of(answer)
            else:
                solved = trees.patched(solved, read_patch(answer))
    return BuildPlan.of(task, origin, trees, workspace.head, solved)


def _provide_environment(run: TrialRun) -> None:
    """Take the task's environment from the cache, or build it outside the trial's time."""
    trial, workspace = run.trial, run.workspace
    plan = run.origin.read(lambda: plan_environment(trial.task, workspace))
    job = BuildJob(
        workspace,
        run.sandbox,
        Variables(trial.variables, trial.task.variable_places),
        run.redactor,
        run.deadline,
        log=run.folder.artifacts / "environment.log",
        echo=run.context.echo,
        run_id=partial(run.context.pin, "builds", lambda: uuid.uuid4().hex),
        announce=partial(run.announce, Progress.ENVIRONMENT),
    )
    with run.clock.paused():
        environment = provide(plan, job)
    run.cleanup.callback(environment.close)
    run.cleanup.callback(environment.detach, workspace.path)
    # What a hook left running must end before its files go.
    run.cleanup.callback(run.sandbox.close)
    for warning in environment.record.warnings:
        run.warn(f"environment: {warning}")
    run.environment = environment
    _attach_environment(run)


def _attach_environment(run: TrialRun) -> None:
    if environment := run.environment:
        # Copying the packages takes seconds, and is needed only where something may write to them.
        # A Python test needs the copy too, since it looks at the checkout from outside the sandbox.
        is_unused = _runs_no_program(run) and not (_has_pre_hooks(run) or run.context.open_ended)
        overlays = environment.dependency_folders if is_unused else ()
        environment.attach(run.sandbox, run.deadline, overlays)
        run.workspace.pass_over(environment.paths)
        run.workspace.remove_as_variant_does(
            set(environment.paths).difference(environment.dependency_folders)
        )


def _roots(task: Task, origin: Origin) -> list[Path]:
    """Return the folders on this machine that are the task's repository, or a clone of it."""
    roots = [origin.local] if origin.local else []
    around = repository_around(task.file.parent)
    if around and around not in roots and Git(around / ".git", around).commit_of(origin.base):
        roots.append(around)
    return roots


def _answers(task: Task) -> list[Path]:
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
