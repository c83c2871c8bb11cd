"""Decides a trial's outcome, and writes its `results.json` and `inputs.json`."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pytest_youbencha import __version__
from pytest_youbencha.core.errors import MEANINGS, ConfigError, Failure, Place, TrialError
from pytest_youbencha.core.redaction import MASK, Masking, Redactor, is_secret, without_login
from pytest_youbencha.core.textfile import decode
from pytest_youbencha.core.trial import Step, Trial
from pytest_youbencha.core.usage import Spend, total
from pytest_youbencha.results import inputs
from pytest_youbencha.results.check import Check
from pytest_youbencha.results.jsonfile import plain, write_json
from pytest_youbencha.results.record import Outcome
from pytest_youbencha.results.result import (
    FORMAT_VERSION,
    AgentInfo,
    ArtifactIndex,
    CheckCounts,
    CheckResult,
    DrawInfo,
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
from pytest_youbencha.runner import artifacts, checkout
from pytest_youbencha.runner.run import Stage, TrialRun, TrialVerdict, Work, WorkSource
from pytest_youbencha.store import identity
from pytest_youbencha.trajectories.trajectory import Trajectory
from pytest_youbencha.workspace import own_files
from pytest_youbencha.workspace.start import Overlay

_LOG = "artifacts/youbencha.log.json"
_IDS = {
    "trial": ("id", "task", "setup", "run", "fingerprint", "identity"),
    "test_case": ("commit",),
    "change": ("start", "end"),
}
_INSTRUCTIONS = (".md", ".mdc")
"""Other files that are copied in may hold credentials, and these texts end up in comments."""
_MOST_REPLACED_FILES = 50
_UNFINISHED = TrialVerdict("error", Failure.INTERRUPTED, "interrupted: the trial has not ended")


def verdict_of(run: TrialRun) -> TrialVerdict:
    """Decide the outcome. Passed means that there were checks, and that each ran and passed.

    A Python test's asserts are its checks, so it gives the verdict itself.
    """
    work, checks = run.work, run.checks
    if run.error and run.error.kind == Failure.BUDGET and not work.steps:
        return _no_verdict(Failure.BUDGET, run.error.message, "not_run")
    if run.error:
        return _no_verdict(run.error.kind, run.error.message)
    if work.timed_out and not run.trial.grade_after_timeout:
        return TrialVerdict("failed", Failure.TIMEOUT, _timeout_message(run.trial))
    if run.verdict_of_test:
        return run.verdict_of_test
    if failed := [check for check in checks if check.status == "failed"]:
        return TrialVerdict("failed", None, _messages(failed))
    if unsure := [check for check in checks if check.status != "passed"]:
        late = any(check.failure == Failure.TIMEOUT for check in unsure)
        return _no_verdict(Failure.TIMEOUT if late else Failure.NO_VERDICT, _messages(unsure))
    if not checks or len(checks) < len(run.trial.task.checks):
        return _no_verdict(Failure.NO_VERDICT, "no check was run")
    return TrialVerdict("passed")


def not_run(name: str, why: str) -> Check:
    """Return the check that stands for an evaluator which did not run."""
    return Check("error", f"not run: {why}", ran=False, evaluator=name, timestamp=now())


def result_to_score(folder: Path) -> TrialResult:
    """Return the result in an earlier run's artifacts, or raise if its agent did not finish."""
    path = folder / "results.json"
    earlier = TrialResult.read(path)
    if not earlier.agent_finished:
        raise ConfigError("its agent did not finish, so there is nothing to score", Place(path))
    return earlier


def _fingerprint(run: TrialRun) -> str | None:
    """Return None for a trial that is scored by hand, since today's files did not make its work."""
    if not run.identity or run.trial.rescore:
        return None
    return identity.fingerprint(run.identity)


def result_of(run: TrialRun, verdict: TrialVerdict | None = None) -> TrialResult:
    """Return the result as it stands now, with no secret in it."""
    verdict, work = verdict or verdict_of(run), run.work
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
    if not run.has_reached(Stage.ACTED):
        result = _before_the_agent(result)
    write_result(run, result)


def write_result(run: TrialRun, result: TrialResult) -> None:
    write_json(run.folder.results, result.to_json())


def _without_secrets(result: TrialResult, redactor: Redactor) -> TrialResult:
    """Redact all but the ids, by which runs are matched. A cache's key may hold a commit's."""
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
    return f"time ran out while the agent worked (timeout {seconds:g} s)"


def _before_the_agent(result: TrialResult) -> TrialResult:
    """Blank the source, the draw, the checks and the cost, since the agent may read this result."""
    blank = dict.fromkeys(result.test_case.model_fields_set, "") | {"name": result.trial.task}
    usage = {"token_usage": TokenUsage.of(Spend())}
    return result.model_copy(
        update={
            # A withheld section's title may be the rule itself.
            "trial": result.trial.model_copy(update={"draw": None}),
            "test_case": result.test_case.model_copy(update=blank),
            "execution": result.execution.model_copy(update=usage),
            "evaluators": [],
            "metrics": result.metrics.model_copy(update={"cost_usd": None}),
            "cost": TrialCost.of(Spend(), Spend()),
        }
    )


def _trial(run: TrialRun, work: Work, verdict: TrialVerdict) -> TrialInfo:
    trial, facets = run.trial, dict(run.identity)
    ran_in = run.folder.path.name if run.has_reached(Stage.OPENED) else ""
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
        variant=(trial.setup.variant.name or None) if trial.setup.variant else None,
        planned_attempts=_planned_attempts(trial, work),
    )
    if (variant := trial.setup.variant) and variant.control:
        info = info.model_copy(
            update={"control": variant.control, "changes": list(variant.differences)}
        )
    if variant and variant.draw:
        info = info.model_copy(update={"draw": DrawInfo(**vars(variant.draw))})
    return info


def _planned_attempts(trial: Trial, work: Work) -> int | None:
    """Return the attempts a task of the first run that could have compared this trial."""
    if work.earlier is None:
        return trial.attempts
    variant, then = trial.setup.variant, work.earlier.trial
    is_newly_compared = variant and variant.control and not then.control
    return trial.attempts if is_newly_compared else then.planned_attempts


def _test_case(run: TrialRun) -> TaskInfo:
    task = run.trial.task
    origin = run.origin if run.has_reached(Stage.PREPARED) else None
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
        environment=artifacts.machine() | {"workspace_dir": "."},
        run_folder=run.folder.path.name if run.has_reached(Stage.OPENED) else None,
        token_usage=TokenUsage.of(work.spend),
    )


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
        behaviour=trajectory.behaviour if trajectory else None,
        evaluators={check.evaluator: _numbers(check) for check in checks},
    )


def _numbers(check: Check) -> dict[str, Any]:
    return {str(k): value for k, value in check.metrics.items() if isinstance(value, int | float)}


def _task_environment(run: TrialRun, work: Work) -> EnvironmentInfo | None:
    if work.earlier and work.source is WorkSource.STORED:
        return work.earlier.environment
    if not (environment := run.environment):
        return None
    record = environment.record
    return EnvironmentInfo(
        id=environment.id,
        built=environment.was_built,
        build_seconds=record.seconds,
        python=record.python,
        toolchains=record.toolchains,
        reasons=[*environment.plan.reasons, *record.notes],
        commands=record.commands,
        packages=record.packages,
    )


def _sandbox(run: TrialRun, work: Work) -> SandboxInfo:
    if not run.has_reached(Stage.PREPARED):
        return SandboxInfo(backend=run.trial.sandbox.backend, limits={}, denied_requests=[])
    if work.earlier is None:
        return SandboxInfo.model_validate(run.sandbox.describe())
    if work.source is WorkSource.STORED:
        return work.earlier.sandbox
    return work.earlier.sandbox.model_copy(update={"rescored_in": run.sandbox.describe()})


def write_inputs(run: TrialRun) -> None:
    """Write the texts behind the identity's digests. A trial that cannot do so still counts."""
    trial, facets = run.trial, run.identity
    builder = identity.IdentityBuilder(trial, run.variables, run.redactor.named)
    by_facet = {
        "prompt": builder.prompt(),
        "setup": "\n".join(_lines(_settings(trial.setup.steps))),
        "hooks": "\n".join(_lines([hook.config for hook in trial.task.pre_hooks], "hook")),
    }
    with suppress(OSError):
        texts = {facets[name]: text for name, text in by_facet.items() if name in facets}
        texts |= _instruction_files(run, facets)
        with suppress(TrialError):
            texts |= _replaced_instruction_files(run, facets)
        clean = {
            digest: without_login(run.redactor.text(text, Masking.OUTPUT))
            for digest, text in texts.items()
            if len(text) <= inputs.MAX_TEXT_BYTES
        }
        write_json(run.folder.artifacts / inputs.FILE_NAME, plain(clean))


def _settings(steps: tuple[Step, ...]) -> dict[str, Any]:
    by_step = {}
    for step in steps:
        own = asdict(step)
        by_step[own.pop("name")] = own.pop("agent") | own
    return by_step if len(steps) > 1 else by_step[steps[0].name]


def _lines(value: Any, key: str = "") -> Iterator[str]:
    """Yield one line for each setting, with its whole key, so that a changed line names it."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _lines(item, f"{key}.{name}" if key else name)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _lines(item, f"{key}[{index}]")
    elif isinstance(value, Path):
        yield f"{key}: {value.name}"
    elif isinstance(value, str) and is_secret(key.rpartition(".")[2], value):
        yield f"{key}: {MASK}"
    elif value is not None:
        yield from (f"{key}: {line}" for line in str(value).splitlines() or [""])


def _instruction_files(run: TrialRun, facets: Mapping[str, str]) -> dict[str, str]:
    copied = checkout.copied_in(run.trial, run.agents)
    if variant := run.trial.setup.variant:
        copied += variant.copy_in
    texts = {}
    for name, path in identity.named_files(copied).items():
        wanted = name.endswith(_INSTRUCTIONS) and path.is_file()
        if not wanted or path.stat().st_size > inputs.MAX_TEXT_BYTES:
            continue
        # A variant may have removed it.
        if identity.content(path) == facets.get(name):
            texts[facets[name]] = decode(path.read_bytes())
    return texts


def _replaced_instruction_files(run: TrialRun, facets: Mapping[str, str]) -> dict[str, str]:
    """Return the commit's own files that the agent did not get, and the list of them."""
    overlay = Overlay(checkout.copied_in(run.trial, run.agents), run.trial.setup.variant)
    if not (overlay.targets or overlay.removed):
        return {}
    replaced = {}
    for path, entry in own_files.files_ending_in(run.origin, _INSTRUCTIONS).items():
        # A large folder that is copied in has one facet, and none for each of its files.
        has_no_facet = path in overlay.sources and inputs.FILE + path not in facets
        if overlay.covers(path, entry) and not has_no_facet:
            replaced[path] = entry
    if not replaced:
        return {}
    wanted = tuple(replaced.values())[:_MOST_REPLACED_FILES]
    contents = own_files.contents(run.origin, wanted, inputs.MAX_TEXT_BYTES)
    texts, lines = {}, []
    for path, entry in replaced.items():
        digest = entry.blob[:12]
        if entry in contents:
            digest = hashlib.sha256(contents[entry]).hexdigest()[:12]
            texts[digest] = decode(contents[entry])
        lines.append(f"{digest} {path}")
    return texts | {inputs.key_of_replaced(facets): "\n".join(lines)}
