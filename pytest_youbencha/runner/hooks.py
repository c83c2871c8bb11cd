"""Runs a trial's hooks, and the commands that a setup puts around its steps."""

import time
from pathlib import Path
from typing import Literal

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError, Failure, TrialError
from pytest_youbencha.core.trial import HookSpec, SandboxSpec, Step, slug
from pytest_youbencha.hooks.base import Hook, HookContext, HookError
from pytest_youbencha.hooks.script import Script
from pytest_youbencha.registry import POST_EVALUATION, PRE_EXECUTION
from pytest_youbencha.results.result import HookResult, TrialResult
from pytest_youbencha.runner import artifacts, placeholders
from pytest_youbencha.runner.run import Progress, TrialRun
from pytest_youbencha.sandbox import auto, withheld
from pytest_youbencha.sandbox.backends.host import HostSandbox
from pytest_youbencha.sandbox.base import Access, SandboxPaths
from pytest_youbencha.workspace import outputs

_SETUP_COMMAND_MS = 20 * 60_000


def output_folder(run: TrialRun) -> Path:
    """Return `$ARTIFACTS_DIR` before the agent. A sandbox may write to one folder there only."""
    if run.sandbox.confines:
        return run.folder.artifacts / "hook-output"
    return run.folder.artifacts


def get_ready(run: TrialRun) -> list[Hook]:
    """Return the pre-execution hooks.

    Every hook's secrets are learned, and unusable values are found while that still costs nothing.
    """
    task = run.trial.task
    pre_hooks = [
        PRE_EXECUTION[spec.name](spec.config, run.variables, task.file.parent)
        for spec in task.pre_hooks
    ]
    for hook in pre_hooks:
        run.redactor.add(hook.secrets())
    for spec in task.post_hooks:
        try:
            hook = _post_hook(run, spec, "")
            outputs.remember(run.context.options.started_in / path for path in hook.outputs())
        except ConfigError:
            if spec.required:
                raise
    return pre_hooks


def run_pre_hooks(run: TrialRun) -> None:
    if run.pre_hooks:
        run.announce(Progress.PRE_HOOKS)
    for number, hook in enumerate(run.pre_hooks, 1):
        kept = auto.for_users_commands(
            run.sandbox.spec, run.redactor, str(hook.config), hook.identity_files()
        )
        with run.sandbox.granting(kept):
            _run_in_sandbox(run, hook, "pre_execution", f"pre-{number}-script")
    for step in run.trial.setup.steps:
        run_step_commands(run, step, "pre")


def run_step_commands(run: TrialRun, step: Step, when: Literal["pre", "post"]) -> None:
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
    output = output_folder(run)
    output.mkdir(exist_ok=True)
    access = Access(
        writable=(output, *placeholders.shared_folders(run)),
        hosts=(*run.sandbox.spec.allow_hosts, *(step.agent.allow_hosts if step else ())),
        variables=tuple(step.agent.required_env) if step else (),
    )
    context = HookContext(
        run.sandbox,
        run.deadline,
        run.redactor,
        _log(run, label),
        access,
        run.context.echo,
    )
    sandbox, refused = run.sandbox, run.sandbox.refused_hosts()
    if error := _attempt(run, hook, context, when, "script"):
        run.deadline.require(f"a hook ran: {error}")
        which = "after the agent, an option's post command " if when == "step_post" else ""
        lines = withheld.hosts(sandbox, refused, context.log, "add it to `allow_hosts`")
        if step or not sandbox.spec.is_loose:
            lines += withheld.variables(sandbox, context.log)
        kind = Failure.TIMEOUT if error.timed_out else Failure.PRE_HOOK
        raise TrialError(kind, "\n".join([f"{which}{error}", *lines]))


def run_post_hooks(run: TrialRun, result: TrialResult) -> TrialError | None:
    """Run each, whatever became of the others, and return the first required one's failure.

    They are outside the trial's timeout.
    """
    run.announce(Progress.POST_HOOKS)
    results, failure = result.to_json(), None
    # An earlier run may have been killed among the hooks, after it had written its history line.
    repeated = result.trial.reused and not result.trial.rescored

    def append_history(path: str, line: str, append: bool) -> None:
        run.context.append_history(path, line, append, repeated)

    site = SandboxPaths(run.context.options.started_in, run.folder.scratch)
    with HostSandbox(SandboxSpec(), site) as host:
        for number, spec in enumerate(run.trial.task.post_hooks, 1):
            context = HookContext(
                host,
                Deadline(),
                run.redactor,
                _log(run, f"post-{number}-{spec.name}"),
                echo=run.context.echo,
                results=results,
                append_history=append_history,
            )
            problem = _run_post_hook(run, spec, result, context)
            if problem and spec.required:
                failure = failure or TrialError(Failure.POST_HOOK, problem)
            elif problem:
                run.warn(problem)
    return failure


def _run_post_hook(
    run: TrialRun, spec: HookSpec, result: TrialResult, context: HookContext
) -> str | None:
    """Run one post hook, and return what went wrong, if anything."""
    try:
        hook = _post_hook(run, spec, result.summary.overall_status)
        error = _attempt(run, hook, context, "post_evaluation", spec.name)
    except TrialError as unfit:
        skipped = HookResult(
            when="post_evaluation",
            name=spec.name,
            status="skipped",
            message=unfit.message,
            duration_ms=0,
            log=None,
        )
        run.hook_results.append(skipped)
        return f"the {spec.name} hook was skipped: {unfit.message}"
    return f"the {spec.name} hook failed: {error}" if error else None


def _post_hook(run: TrialRun, spec: HookSpec, status: str) -> Hook:
    folder, task = run.folder, run.trial.task
    variables = run.variables.including(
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
    run: TrialRun, hook: Hook, context: HookContext, when: str, name: str
) -> HookError | None:
    error, started = None, time.monotonic()
    try:
        hook.run(context)
    except HookError as raised:
        error = raised
    finally:
        if isinstance(hook, Script):
            artifacts.clean_hook_output(run)
    result = HookResult(
        when=when,
        name=name,
        status="failed" if error else "passed",
        message=str(error or ""),
        duration_ms=round((time.monotonic() - started) * 1000),
        log=str(context.log.relative_to(run.folder.path)) if context.log.exists() else None,
    )
    run.hook_results.append(result)
    return error


def _log(run: TrialRun, label: str) -> Path:
    return run.folder.artifacts / "hooks" / f"{label}.log"
