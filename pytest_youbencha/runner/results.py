"""Decides a trial's outcome, and builds its `TrialResult` and `youbencha.log.json`."""

import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from pytest_youbencha import __version__
from pytest_youbencha.core.errors import MEANINGS, Failure
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.core.redaction import Masking, Redactor, without_login
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.core.usage import Spend, total
from pytest_youbencha.results.check import Check
from pytest_youbencha.results.jsonfile import plain, write_json
from pytest_youbencha.results.record import Outcome
from pytest_youbencha.results.result import (
    FORMAT_VERSION,
    AgentInfo,
    ArtifactIndex,
    CheckCounts,
    CheckResult,
    EnvironmentInfo,
    Execution,
    Metrics,
    SandboxInfo,
    StepResult,
    TaskInfo,
    TokenUsage,
    TrialCost,
    TrialInfo,
    TrialResult,
    agent_status,
)
from pytest_youbencha.results.transcript import AgentResult, now
from pytest_youbencha.runner.check import not_run
from pytest_youbencha.runner.run import Prepared, TrialRun, Work, WorkSource
from pytest_youbencha.store import identity
from pytest_youbencha.trajectories.trajectory import Trajectory

_LOG = "artifacts/youbencha.log.json"
_IDS = {
    "trial": ("id", "task", "setup", "run", "fingerprint", "identity"),
    "test_case": ("commit",),
    "change": ("start", "end"),
}
_NO_WORK = Work(WorkSource.FRESH)


@dataclass(frozen=True)
class TrialVerdict:
    outcome: Outcome
    failure: Failure | None = None
    message: str = ""


_UNFINISHED = TrialVerdict("error", Failure.INTERRUPTED, "interrupted: the trial has not ended")


def verdict_of(run: TrialRun) -> TrialVerdict:
    """Passed means that there were checks, and that every one ran and passed."""
    work, checks = run.work or _NO_WORK, run.checks
    if run.error and run.error.kind == Failure.BUDGET and not work.steps:
        return _no_verdict(Failure.BUDGET, run.error.message, "not_run")
    if run.error:
        return _no_verdict(run.error.kind, run.error.message)
    if work.timed_out and not run.trial.grade_after_timeout:
        return TrialVerdict("failed", Failure.TIMEOUT, _timeout_message(run.trial))
    if failed := [check for check in checks if check.status == "failed"]:
        return TrialVerdict("failed", None, _messages(failed))
    if unsure := [check for check in checks if check.status != "passed"]:
        late = any(check.failure == Failure.TIMEOUT for check in unsure)
        return _no_verdict(Failure.TIMEOUT if late else Failure.NO_VERDICT, _messages(unsure))
    if not checks or len(checks) < len(run.trial.task.checks):
        return _no_verdict(Failure.NO_VERDICT, "no check was run")
    return TrialVerdict("passed")


def _fingerprint(run: TrialRun) -> str | None:
    """A trial that is scored by hand has none, since today's files did not make its work."""
    if not run.identity or run.trial.rescore:
        return None
    return identity.fingerprint(run.identity)


def result_of(run: TrialRun, verdict: TrialVerdict | None = None) -> TrialResult:
    """Return the result as it stands now, with no secret in it."""
    verdict, work = verdict or verdict_of(run), run.work or _NO_WORK
    why = MEANINGS[verdict.failure or Failure.NO_VERDICT].label
    checks = run.checks or [not_run(spec.name, why) for spec in run.trial.task.checks]
    cost = TrialCost.of(work.spend, total(check.spend for check in checks))
    files = [f"artifacts/{artifact.path}" for check in checks for artifact in check.artifacts]
    earlier_hooks = work.earlier.hooks if work.earlier and work.source is WorkSource.STORED else []
    result = TrialResult(
        version=FORMAT_VERSION,
        trial=_trial(run, work, verdict),
        test_case=_test_case(run),
        execution=_execution(run, work),
        agent=_agent(run.trial, work),
        evaluators=[CheckResult.of(check) for check in checks],
        summary=_counts(checks, verdict),
        metrics=_metrics(run, work, checks, cost.usd),
        cost=cost,
        change=work.change_info,
        steps=[StepResult.of(step.name, step.agent, step.result) for step in work.steps],
        sandbox=_sandbox(run, work),
        hooks=[*earlier_hooks, *run.hook_results],
        warnings=run.warnings,
        artifacts=ArtifactIndex(
            agent_log=_LOG if work.steps else "",
            reports=[],
            evaluator_artifacts=list(dict.fromkeys(files)),
        ),
    )
    if environment := _task_environment(run, work):
        result = result.model_copy(update={"environment": environment})
    return _without_secrets(result, run.redactor)


def write_unfinished(run: TrialRun) -> None:
    """Write what stands there if the process is killed."""
    result = result_of(run, _UNFINISHED)
    if run.work is None:
        result = _before_the_agent(result)
    write_result(run, result)


def write_result(run: TrialRun, result: TrialResult) -> None:
    """`result` comes from `result_of`, which leaves only values that JSON can hold."""
    data = result.model_dump(exclude_unset=True, warnings=False)
    # A trial writes this four times, and the standard library indents in slow Python.
    write_atomically(run.folder.results, to_json(data, indent=2) + b"\n")


def write_log(prepared: Prepared, work: Work) -> None:
    result, redactor = work.agent_result, prepared.redactor
    calls = [step.result for step in work.steps]
    faults = [fault for call in calls for fault in (*call.earlier_faults, call.fault) if fault]
    effort = prepared.agents[-1].spec.effort
    unredacted = redactor.text(result.final_message, Masking.OUTPUT) == result.final_message
    log = {
        "version": FORMAT_VERSION,
        "agent": {
            "name": work.steps[-1].agent,
            "version": result.version or "",
            "adapter_version": __version__,
        },
        "model": {
            "name": result.model or "",
            "provider": result.provider or "",
            "parameters": {"effort": effort} if effort else {},
        },
        "execution": {
            "started_at": result.started_at,
            "completed_at": result.completed_at,
            "duration_ms": result.duration_ms,
            "exit_code": result.exit_code,
            "status": agent_status(result),
        },
        "messages": result.messages,
        "final_message": result.final_message,
        "final_message_complete": result.message_is_whole and unredacted,
        "usage": TokenUsage.of(result.spend).to_json() | {"estimated_cost_usd": result.spend.usd},
        "errors": [{"message": f.message, "timestamp": result.completed_at} for f in faults],
        "environment": _environment()
        | {"youbencha_version": __version__, "working_directory": prepared.folder.modified.name},
    }
    write_json(prepared.folder.log, plain(redactor.data(log, Masking.OUTPUT)))


def _without_secrets(result: TrialResult, redactor: Redactor) -> TrialResult:
    """Ids stay whole, since other runs are matched by them. A cache's key may hold a commit's."""
    clean = result.cleaned(lambda value: plain(redactor.data(value, Masking.OUTPUT)))
    parts = {}
    for name, ids in _IDS.items():
        if part := getattr(result, name):
            whole = {key: getattr(part, key) for key in ids}
            parts[name] = getattr(clean, name).model_copy(update=whole)
    return clean.model_copy(update=parts)


def _no_verdict(kind: Failure, message: str, outcome: Outcome = "error") -> TrialVerdict:
    return TrialVerdict(outcome, kind, f"{MEANINGS[kind].label}: {message}")


def _messages(checks: Sequence[Check]) -> str:
    return "\n".join(f"{check.evaluator}: {check.message}" for check in checks)


def _timeout_message(trial: Trial) -> str:
    seconds = min(filter(None, (trial.timeout_s, trial.agent_timeout_s)), default=0)
    unit = ". A suite's timeout is in milliseconds" if seconds < 10 else ""
    return f"time ran out while the agent worked (timeout {seconds:g} s){unit}"


def _before_the_agent(result: TrialResult) -> TrialResult:
    """The agent may read this file, so it names no source or check. Its cost is not known yet."""
    blank = dict.fromkeys(result.test_case.model_fields_set, "") | {"name": result.trial.task}
    usage = {"token_usage": TokenUsage.of(Spend())}
    return result.model_copy(
        update={
            "test_case": result.test_case.model_copy(update=blank),
            "execution": result.execution.model_copy(update=usage),
            "evaluators": [],
            "metrics": result.metrics.model_copy(update={"cost_usd": None}),
            "cost": TrialCost.of(Spend(), Spend()),
        }
    )


def _trial(run: TrialRun, work: Work, verdict: TrialVerdict) -> TrialInfo:
    trial, facets = run.trial, dict(run.identity)
    ran_in = run.folder.path.name if run.opened else ""
    if work.earlier:
        ran_in = work.earlier.trial.run
    if work.earlier and trial.rescore:
        # The facets of the work are those that held when it was done.
        facets = work.earlier.trial.identity | {identity.CHECKS: facets[identity.CHECKS]}
    info = TrialInfo(
        id=run.id,
        task=trial.task.name,
        setup=trial.setup.id,
        attempt=trial.attempt,
        outcome=verdict.outcome,
        failure=verdict.failure,
        message=verdict.message,
        reused=work.source is not WorkSource.FRESH,
        rescored=work.source is WorkSource.RESCORED,
        run=ran_in,
        min_pass_rate=trial.task.min_pass_rate,
        fingerprint=_fingerprint(run),
        identity=facets,
    )
    if (variant := trial.setup.variant) and variant.control:
        info = info.model_copy(
            update={"control": variant.control, "changes": list(variant.differences)}
        )
    return info


def _test_case(run: TrialRun) -> TaskInfo:
    task = run.trial.task
    origin = run.prepared.origin if run.prepared else None
    case = TaskInfo(
        name=task.title or task.name,
        description=task.description,
        config_file=os.path.relpath(task.file, task.project),
        config_hash=task.config_hash,
        repo=without_login(task.source.repo),
        branch=task.source.branch or (origin.branch if origin else ""),
        commit=origin.base if origin and not origin.is_folder else "",
    )
    if task.reference and task.reference.kind in ("branch", "commit"):
        return case.model_copy(update={"expected_branch": task.reference.value})
    return case


def _execution(run: TrialRun, work: Work) -> Execution:
    started_at, completed_at = run.clock.started_at, now()
    duration_ms: int | float = round(run.clock.seconds * 1000)
    if work.earlier and work.source is WorkSource.STORED:
        then = work.earlier.execution
        started_at, completed_at, duration_ms = then.started_at, then.completed_at, then.duration_ms
    return Execution(
        started_at=started_at,
        completed_at=completed_at,
        duration_ms=duration_ms,
        youbencha_version=__version__,
        environment=_environment() | {"workspace_dir": "."},
        run_folder=run.folder.path.name if run.opened else None,
        token_usage=TokenUsage.of(work.spend),
    )


def _environment() -> dict[str, Any]:
    system = os.uname()
    return {
        "os": f"{system.sysname} {system.release}",
        "node_version": "",
        "python_version": platform.python_version(),
    }


def _agent(trial: Trial, work: Work) -> AgentInfo:
    if work.steps:
        result, kind, log = work.agent_result, work.steps[-1].agent, _LOG
        status = agent_status(result)
    else:
        result, kind, log = AgentResult(exit_code=-1), trial.setup.steps[0].agent.type, ""
        status = "failed"
    return AgentInfo(
        type=kind,
        youbencha_log_path=log,
        status=status,
        exit_code=result.exit_code,
        model=result.model,
        version=result.version,
        limit_reached=result.limit_reached,
        can_reach_forge=result.can_reach_forge,
    )


def _counts(checks: Sequence[Check], verdict: TrialVerdict) -> CheckCounts:
    statuses = [check.status for check in checks]
    overall = "partial"
    if "failed" in statuses:
        overall = "failed"
    elif verdict.outcome in ("passed", "failed"):
        overall = verdict.outcome
    return CheckCounts(
        total_evaluators=len(checks),
        passed=statuses.count("passed"),
        failed=statuses.count("failed"),
        skipped=statuses.count("error"),
        overall_status=overall,
    )


def _metrics(run: TrialRun, work: Work, checks: Sequence[Check], usd: float | None) -> Metrics:
    change, spend = work.change_info, work.spend
    trajectory = Trajectory.read(run.folder.artifacts) if work.steps else None
    return Metrics(
        files_changed=change.files_changed if change else None,
        lines_added=change.lines_added if change else None,
        lines_removed=change.lines_removed if change else None,
        total_changes=change.lines_added + change.lines_removed if change else None,
        agent_duration_ms=work.agent_result.duration_ms if work.steps else None,
        total_tokens=spend.tokens.total if spend.tokens and spend.tokens_complete else None,
        cost_usd=usd,
        turns=trajectory.turns if trajectory else None,
        actions=trajectory.counts if trajectory else None,
        evaluators={check.evaluator: _numbers(check) for check in checks},
    )


def _numbers(check: Check) -> dict[str, Any]:
    return {str(k): value for k, value in check.metrics.items() if isinstance(value, int | float)}


def _task_environment(run: TrialRun, work: Work) -> EnvironmentInfo | None:
    if work.earlier and work.source is WorkSource.STORED:
        return work.earlier.environment
    return run.prepared.environment.info() if run.prepared else None


def _sandbox(run: TrialRun, work: Work) -> SandboxInfo:
    if run.sandbox is None:
        return SandboxInfo(backend=run.trial.sandbox.backend, limits={}, denied_requests=[])
    if work.earlier is None:
        return SandboxInfo.model_validate(run.sandbox.describe())
    if work.source is WorkSource.STORED:
        return work.earlier.sandbox
    return work.earlier.sandbox.model_copy(update={"rescored_in": run.sandbox.describe()})
