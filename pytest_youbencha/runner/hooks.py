"""Runs a trial's hooks, and the commands that a setup puts around its steps."""

import time
from pathlib import Path
from typing import Literal

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError, Failure, TrialError
from pytest_youbencha.core.trial import HookSpec, SandboxSpec, Step, slug
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.hooks.base import Hook, HookContext, HookError
from pytest_youbencha.hooks.kinds import POST_EVALUATION, PRE_EXECUTION
from pytest_youbencha.hooks.script import Script
from pytest_youbencha.results.result import HookResult, TrialResult
from pytest_youbencha.runner import artifacts, placeholders
from pytest_youbencha.runner.run import Opened, Prepared, Progress
from pytest_youbencha.sandbox import auto, withheld
from pytest_youbencha.sandbox.backends.host import HostSandbox
from pytest_youbencha.sandbox.base import Access, Sandbox, Site
from pytest_youbencha.workspace import outputs
from pytest_youbencha.workspace.run_folder import RunFolder

_SETUP_COMMAND_MS = 20 * 60_000


def output_folder(folder: RunFolder, sandbox: Sandbox) -> Path:
    """Return `$ARTIFACTS_DIR` before the agent. A sandbox may write to one folder there only."""
    return folder.artifacts / "hook-output" if sandbox.confines else folder.artifacts


def get_ready(opened: Opened, variables: Variables) -> list[Hook]:
    """Return the pre-execution hooks.

    Every hook's secrets are learned, and unusable values are found while that still costs nothing.
    """
    task = opened.trial.task
    pre_hooks = [
        PRE_EXECUTION[spec.name](spec.config, variables, task.file.parent)
        for spec in task.pre_hooks
    ]
    for hook in pre_hooks:
        opened.redactor.add(hook.secrets())
    for spec in task.post_hooks:
        try:
            hook = _post_hook(opened, variables, spec, "")
            outputs.remember(opened.context.started_in / path for path in hook.outputs())
        except ConfigError:
            if spec.required:
                raise
    return pre_hooks


def run_pre_hooks(prepared: Prepared) -> None:
    if prepared.pre_hooks:
        prepared.announce(Progress.PRE_HOOKS)
    for number, hook in enumerate(prepared.pre_hooks, 1):
        kept = auto.for_users_commands(
            prepared.sandbox.spec, prepared.redactor, str(hook.config), hook.identity_files()
        )
        with prepared.sandbox.granting(kept):
            _run_in_sandbox(prepared, hook, "pre_execution", f"pre-{number}-script")
    for step in prepared.trial.setup.steps:
        run_step_commands(prepared, step, "pre")


def run_step_commands(prepared: Prepared, step: Step, when: Literal["pre", "post"]) -> None:
    for number, code in enumerate(step.pre if when == "pre" else step.post, 1):
        config = {
            "command": placeholders.in_shell_code(prepared, code),
            "env": {**step.agent.env, **placeholders.environment(prepared)},
            "timeout_ms": _SETUP_COMMAND_MS,
        }
        hook = Script(config, prepared.variables, prepared.trial.task.file.parent)
        _run_in_sandbox(prepared, hook, f"step_{when}", f"{slug(step.name)}-{when}-{number}", step)


def _run_in_sandbox(
    prepared: Prepared, hook: Hook, when: str, label: str, step: Step | None = None
) -> None:
    output = output_folder(prepared.folder, prepared.sandbox)
    output.mkdir(exist_ok=True)
    access = Access(
        writable=(output, *placeholders.shared_folders(prepared)),
        hosts=(*prepared.sandbox.spec.allow_hosts, *(step.agent.allow_hosts if step else ())),
        variables=tuple(step.agent.required_env) if step else (),
    )
    context = HookContext(
        prepared.sandbox,
        prepared.deadline,
        prepared.redactor,
        _log(prepared, label),
        access,
        prepared.context.echo,
    )
    sandbox, refused = prepared.sandbox, prepared.sandbox.refused_hosts()
    if error := _attempt(prepared, hook, context, when, "script"):
        prepared.deadline.require(f"a hook ran: {error}")
        which = "after the agent, an option's post command " if when == "step_post" else ""
        lines = withheld.hosts(sandbox, refused, context.log, "add it to `allow_hosts`")
        if step or not sandbox.spec.is_loose:
            lines += withheld.variables(sandbox, context.log)
        kind = Failure.TIMEOUT if error.timed_out else Failure.PRE_HOOK
        raise TrialError(kind, "\n".join([f"{which}{error}", *lines]))


def run_post_hooks(opened: Opened, variables: Variables, result: TrialResult) -> TrialError | None:
    """Run each, whatever became of the others, and return the first required one's failure.

    They are outside the trial's timeout.
    """
    opened.announce(Progress.POST_HOOKS)
    results, failure = result.to_json(), None
    # An earlier run may have been killed among the hooks, after it had written its history line.
    repeated = result.trial.reused and not result.trial.rescored

    def append_history(path: str, line: str, append: bool) -> None:
        opened.context.append_history(path, line, append, repeated)

    site = Site(opened.context.started_in, opened.folder.scratch)
    with HostSandbox(SandboxSpec(), site) as host:
        for number, spec in enumerate(opened.trial.task.post_hooks, 1):
            context = HookContext(
                host,
                Deadline(),
                opened.redactor,
                _log(opened, f"post-{number}-{spec.name}"),
                echo=opened.context.echo,
                results=results,
                append_history=append_history,
            )
            problem = _run_post_hook(opened, variables, spec, result, context)
            if problem and spec.required:
                failure = failure or TrialError(Failure.POST_HOOK, problem)
            elif problem:
                opened.warn(problem)
    return failure


def _run_post_hook(
    opened: Opened, variables: Variables, spec: HookSpec, result: TrialResult, context: HookContext
) -> str | None:
    """Return what went wrong, if anything."""
    try:
        hook = _post_hook(opened, variables, spec, result.summary.overall_status)
        error = _attempt(opened, hook, context, "post_evaluation", spec.name)
    except TrialError as unfit:
        skipped = HookResult(
            when="post_evaluation",
            name=spec.name,
            status="skipped",
            message=unfit.message,
            duration_ms=0,
            log=None,
        )
        opened.record_hook(skipped)
        return f"the {spec.name} hook was skipped: {unfit.message}"
    return f"the {spec.name} hook failed: {error}" if error else None


def _post_hook(opened: Opened, variables: Variables, spec: HookSpec, status: str) -> Hook:
    folder, task = opened.folder, opened.trial.task
    variables = variables.including(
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
    opened.redactor.add(hook.secrets())
    return hook


def _attempt(
    opened: Opened, hook: Hook, context: HookContext, when: str, name: str
) -> HookError | None:
    error, started = None, time.monotonic()
    try:
        hook.run(context)
    except HookError as raised:
        error = raised
    finally:
        if isinstance(hook, Script):
            artifacts.clean_hook_output(opened)
    result = HookResult(
        when=when,
        name=name,
        status="failed" if error else "passed",
        message=str(error or ""),
        duration_ms=round((time.monotonic() - started) * 1000),
        log=str(context.log.relative_to(opened.folder.path)) if context.log.exists() else None,
    )
    opened.record_hook(result)
    return error


def _log(opened: Opened, label: str) -> Path:
    return opened.folder.artifacts / "hooks" / f"{label}.log"
