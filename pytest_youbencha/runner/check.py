"""The third stage: the evaluators run side by side, on the frozen change."""

import os
import threading
import time
import traceback
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError, Failure, Place, TrialError
from pytest_youbencha.core.folders import remove
from pytest_youbencha.core.settings import ValidationContext
from pytest_youbencha.core.usage import FREE, Spend
from pytest_youbencha.evaluators.base import Evaluator, Subject
from pytest_youbencha.formats.entries import keys_elsewhere, read_checks
from pytest_youbencha.formats.suite_schema import EvaluatorEntry
from pytest_youbencha.formats.validation import YamlNode
from pytest_youbencha.results.check import Check
from pytest_youbencha.results.transcript import AgentResult, now
from pytest_youbencha.runner.prepare import make_evaluator
from pytest_youbencha.runner.run import Checked, Prepared, Progress, Work
from pytest_youbencha.workspace.trees import Change
from pytest_youbencha.workspace.workspace import Workspace

SECONDS_AFTER_TIMEOUT = 30
"""For measuring what an agent left when the trial's time ran out."""

_SECONDS_TO_STOP = 8


def check_reference(prepared: Prepared, workspace: Workspace) -> None:
    """Raise if a check that is free to try cannot pass even on the reference.

    This takes none of the trial's time, and leaves nothing where its agent could look.
    """
    if workspace.reference is None:
        return
    scratch = prepared.folder.scratch / "sandboxes" / "reference"
    scratch.mkdir(parents=True)
    with prepared.clock.paused(), prepared.sandbox.beside(workspace.path, scratch) as sandbox:
        # What these tests reach says nothing about what the agent could.
        sandbox.keep_own_record()
        subject = _subject(prepared, workspace, workspace.reference, AgentResult())
        for name, evaluator in prepared.evaluators.items():
            evaluator.check_reference(replace(subject, name=name, sandbox=sandbox, private=True))
    remove(prepared.folder.scratch / "evaluators")


def run_checks(prepared: Prepared, workspace: Workspace, work: Work) -> Checked:
    """Return a check for each of the task's evaluators."""
    evaluators = {name: e for name, e in prepared.evaluators.items() if name not in work.verdicts}
    prepared.account.wait_for_turn(judge for e in evaluators.values() for judge in e.agents())
    prepared.announce(Progress.CHECKS)
    deadline = prepared.deadline
    if work.timed_out and prepared.trial.grade_after_timeout:
        deadline = Deadline(prepared.trial.timeout_s)
    elif work.timed_out:
        evaluators = {name: e for name, e in evaluators.items() if not e.runs_programs}
        deadline = Deadline(SECONDS_AFTER_TIMEOUT)
    checked = run_evaluators(prepared, workspace, work, evaluators, deadline)
    given = {**work.verdicts, **{check.evaluator: check for check in checked.checks}}
    checks = [given.get(name, not_run(name, "time ran out")) for name in prepared.evaluators]
    stopped_by = checked.stopped_by
    if prepared.deadline.cancelled and not stopped_by:
        stopped_by = TrialError(Failure.INTERRUPTED, "the run was stopped")
    return Checked(checks, stopped_by)


def requested_evaluator(
    prepared: Prepared, workspace: Workspace, name: str, config: Mapping[str, Any], number: int
) -> dict[str, Evaluator]:
    """Return the evaluator that Python code asks for, ready to run, by the name of its check."""
    task, registry = prepared.trial.task, prepared.context.registry
    prepared.redactor.add_variables(os.environ)
    context = ValidationContext(
        task.file.parent, prepared.variables, keys_elsewhere(registry), warnings_are_errors=True
    )
    [spec] = read_checks(
        [EvaluatorEntry(name=name)],
        YamlNode([{"name": name, "config": dict(config)}], Place(task.file), "evaluate"),
        registry,
        context,
        [step.agent for step in prepared.trial.setup.steps],
        has_reference=task.reference is not None,
    )
    for place, warning in context.warnings:
        raise ConfigError(warning, place or Place(task.file), name)
    if number > 1:
        spec = replace(spec, name=f"{spec.name}#{number}")
    evaluator = make_evaluator(prepared, prepared.variables, spec)
    evaluator.accept_start(workspace)
    prepared.account.wait_for_turn(evaluator.agents())
    return {spec.name: evaluator}


def run_evaluators(
    prepared: Prepared,
    workspace: Workspace,
    work: Work,
    evaluators: Mapping[str, Evaluator],
    limit: Deadline,
) -> Checked:
    """Run each in a thread of its own, and charge what they spend."""
    deadline = limit.within(None)
    assert work.change
    subject = _subject(prepared, workspace, work.change, work.agent_result)
    subject = replace(subject, deadline=deadline)
    if (left := prepared.account.left) is not None:
        # Judges share the budget evenly.
        judging = sum(bool(evaluator.agents()) for evaluator in evaluators.values())
        subject = replace(subject, max_cost_usd=left / max(1, judging))
    slots = threading.Semaphore(prepared.trial.max_parallel_checks or len(evaluators))
    given: dict[str, Check] = {}

    def evaluate(name: str) -> None:
        with slots:
            given[name] = _one_check(evaluators[name], replace(subject, name=name))

    # These are daemons, because an evaluator that ignores its deadline must not hold up the run.
    threads = [threading.Thread(target=evaluate, args=(name,), daemon=True) for name in evaluators]
    stopped_by = None
    try:
        for thread in threads:
            thread.start()
        _join(threads, deadline)
        if not deadline.cancelled:
            _join(threads, Deadline(max((e.overtime_s() for e in evaluators.values()), default=0)))
    except BaseException as error:
        deadline.cancel()
        stopped_by = error
    try:
        _join(threads, Deadline(_SECONDS_TO_STOP))
    except KeyboardInterrupt as error:
        stopped_by = error
    checks = [given[n] if n in given else _overdue(n, e) for n, e in evaluators.items()]
    for check in checks:
        prepared.account.charge(check.spend)
    return Checked(checks, stopped_by)


def not_run(name: str, why: str) -> Check:
    return Check("error", f"not run: {why}", ran=False, evaluator=name, timestamp=now())


def _join(threads: list[threading.Thread], deadline: Deadline) -> None:
    for thread in threads:
        while thread.is_alive() and not deadline.expired:
            thread.join(0.1)


def _subject(
    prepared: Prepared, workspace: Workspace, change: Change, agent: AgentResult
) -> Subject:
    """Return what the evaluators are given, less their names."""
    return Subject(
        "",
        prepared.trial,
        prepared.trial.task.prompt_with(prepared.variables),
        change,
        agent,
        workspace,
        prepared.sandbox,
        prepared.deadline,
        prepared.redactor,
        prepared.variables,
        environment=prepared.environment.current,
    )


def _one_check(evaluator: Evaluator, subject: Subject) -> Check:
    started = time.monotonic()
    try:
        check = evaluator.evaluate(subject)
        if not isinstance(check, Check) or check.status not in ("passed", "failed", "error"):
            check = Check("error", f"the evaluator returned {check!r:.200}, not a Check")
    except TrialError as error:
        check = Check("error", error.message, failure=error.kind, spend=_unaccounted(evaluator))
    except BaseException as error:
        details = traceback.format_exc().splitlines()
        message = f"the evaluator raised {type(error).__name__}: {error}"
        check = Check("error", message, details=details, spend=_unaccounted(evaluator))
    if check.status == "error" and subject.deadline.expired:
        check.failure = Failure.TIMEOUT
    check.evaluator, check.timestamp = subject.name, now()
    check.duration_ms = round((time.monotonic() - started) * 1000)
    return check


def _overdue(name: str, evaluator: Evaluator) -> Check:
    return Check(
        "error",
        "it was still running when the trial ended",
        failure=Failure.TIMEOUT,
        spend=_unaccounted(evaluator),
        evaluator=name,
        timestamp=now(),
    )


def _unaccounted(evaluator: Evaluator) -> Spend:
    """It may have paid a judge before it broke off."""
    return Spend() if evaluator.agents() else FREE
