"""Runs a trial's hooks, and the commands that a setup puts around its steps."""

import time
from pathlib import Path

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError, Failure, TrialError
from pytest_youbencha.core.trial import HookSpec, SandboxSpec, Step, slug
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.hooks.base import Hook, HookError, Occasion
from pytest_youbencha.hooks.kinds import POST_EVALUATION, PRE_EXECUTION
from pytest_youbencha.hooks.script import Script
from pytest_youbencha.runner import artifacts, placeholders
from pytest_youbencha.runner.run import TrialRun
from pytest_youbencha.sandbox.backends.host import HostSandbox
from pytest_youbencha.sandbox.base import Access, Site

_SETUP_COMMAND_MS = 20 * 60_000


def output_folder(run: TrialRun) -> Path:
    """`$ARTIFACTS_DIR` before the agent. A sandbox may write to one folder among them only."""
    return run.folder.artifacts / "hook-output" if run.sandbox.isolated else run.folder.artifacts


def get_ready(run: TrialRun) -> None:
    """Learn every hook's secrets, and find unusable values while that still costs nothing."""
    task = run.trial.task
    run.pre_hooks = [
        PRE_EXECUTION[spec.name](spec.config, run.variables, task.file.parent)
        for spec in task.pre_hooks
    ]
    for hook in run.pre_hooks:
        run.redactor.add(hook.secrets())
    for spec in task.post_hooks:
        try:
            _post_hook(run, spec, "")
        except ConfigError:
            if spec.required:
                raise


def run_pre_hooks(run: TrialRun) -> None:
    if run.pre_hooks:
        run.announce("pre_hooks")
    for number, hook in enumerate(run.pre_hooks, 1):
        _run_in_sandbox(run, hook, "pre_execution", f"pre-{number}-script")
    for step in run.trial.setup.steps:
        run_step_commands(run, step, "pre")


def run_step_commands(run: TrialRun, step: Step, when: str) -> None:
    for number, code in enumerate(step.pre if when == "pre" else step.post, 1):
        config = {
            "command": placeholders.in_shell_code(run, code),
            "env": {**step.agent.env, **placeholders.environment(run)},
            "timeout_ms": _SETUP_COMMAND_MS,
        }
        hook = Script(config, run.variables, run.trial.task.file.parent)
        _run_in_sandbox(run, hook, f"step_{when}", f"{slug(step.name)}-{when}-{number}", step)


def _run_in_sandbox(
    run: TrialRun, hook: Hook, when: str, label: str, step: Step | None = None
) -> None:
    output_folder(run).mkdir(exist_ok=True)
    access = Access(
        writable=(output_folder(run), *placeholders.shared_folders(run)),
        hosts=(*run.sandbox.spec.allow_hosts, *(step.agent.allow_hosts if step else ())),
        variables=tuple(step.agent.required_env) if step else (),
    )
    occasion = Occasion(
        run.sandbox, run.deadline, run.redactor, _log(run, label), access, run.context.echo
    )
    if error := _attempt(run, hook, occasion, when, "script"):
        run.deadline.require(f"a hook ran: {error}")
        which = "after the agent, an option's post command " if when == "step_post" else ""
        raise TrialError(
            Failure.TIMEOUT if error.timed_out else Failure.PRE_HOOK, f"{which}{error}"
        )


def run_post_hooks(run: TrialRun) -> None:
    """Each runs, whatever became of the others. They are outside the trial's timeout."""
    run.announce("post_hooks")
    context, results = run.context, run.results
    with HostSandbox(SandboxSpec(), Site(context.started_in, run.folder.scratch)) as host:
        for number, spec in enumerate(run.trial.task.post_hooks, 1):
            occasion = Occasion(
                host,
                Deadline(),
                run.redactor,
                _log(run, f"post-{number}-{spec.name}"),
                echo=context.echo,
                results=results,
                append_history=context.link.append_history,
            )
            if not (problem := _run_post_hook(run, spec, occasion)):
                continue
            words = f"the {spec.name} hook {problem}"
            if spec.required:
                run.fail(TrialError(Failure.POST_HOOK, words))
            else:
                run.warnings.append(words)


def _run_post_hook(run: TrialRun, spec: HookSpec, occasion: Occasion) -> str | None:
    try:
        hook = _post_hook(run, spec, run.results["summary"]["overall_status"])
        error = _attempt(run, hook, occasion, "post_evaluation", spec.name)
    except TrialError as unfit:
        about = {"when": "post_evaluation", "name": spec.name, "duration_ms": 0, "log": None}
        run.hooks.append(about | {"status": "skipped", "message": unfit.message})
        return f"was skipped: {unfit.message}"
    return f"failed: {error}" if error else None


def _post_hook(run: TrialRun, spec: HookSpec, status: str) -> Hook:
    folder, task = run.folder, run.trial.task
    variables: Variables = run.variables.including(
        {
            "RESULTS_PATH": str(folder.results),
            "ARTIFACTS_DIR": str(folder.artifacts),
            "WORKSPACE_DIR": str(folder.path),
            "REPO_DIR": str(folder.modified),
            "SUITE_DIR": str(task.file.parent),
            "TEST_CASE_NAME": task.title or task.name,
            "OVERALL_STATUS": status,
            # Unlike commands in a checkout, these may use the project's own repository.
            "GIT_CEILING_DIRECTORIES": "",
        }
    )
    hook = POST_EVALUATION[spec.name](spec.config, variables, task.file.parent)
    run.redactor.add(hook.secrets())
    return hook


def _attempt(
    run: TrialRun, hook: Hook, occasion: Occasion, when: str, name: str
) -> HookError | None:
    error, started = None, time.monotonic()
    try:
        hook.run(occasion)
    except HookError as raised:
        error = raised
    finally:
        if isinstance(hook, Script):
            artifacts.clean_hook_output(run)
    run.hooks.append(
        {
            "when": when,
            "name": name,
            "status": "failed" if error else "passed",
            "message": str(error or ""),
            "duration_ms": round((time.monotonic() - started) * 1000),
            "log": str(occasion.log.relative_to(run.folder.path))
            if occasion.log.exists()
            else None,
        }
    )
    return error


def _log(run: TrialRun, label: str) -> Path:
    return run.folder.artifacts / "hooks" / f"{label}.log"
