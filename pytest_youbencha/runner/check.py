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
from pytest_youbencha.core.trial import CheckSpec
from pytest_youbencha.core.usage import FREE, Spend
from pytest_youbencha.evaluators.base import Evaluator, Subject
from pytest_youbencha.formats.entries import keys_elsewhere, read_checks
from pytest_youbencha.formats.suite_schema import EvaluatorEntry
from pytest_youbencha.formats.validation import YamlNode
from pytest_youbencha.results.check import Check
from pytest_youbencha.results.transcript import AgentResult, now
from pytest_youbencha.runner import artifacts
from pytest_youbencha.runner.prepare import make_evaluator
from pytest_youbencha.runner.results import not_run
from pytest_youbencha.runner.run import Progress, Stage, TrialRun, WorkSource
from pytest_youbencha.workspace.trees import Change

SECONDS_AFTER_TIMEOUT = 30
"""For measuring what an agent left when the trial's time ran out."""

_SECONDS_TO_STOP = 8


def check(run: TrialRun) -> None:
    """Get a check from each of the task's evaluators, or from the store."""
    if not run.can_go_on_from(Stage.ACTED):
        return
    run.stage, work = Stage.CHECKED, run.work
    with run.recording_errors():
        if work.earlier and work.source is WorkSource.STORED:
            run.checks = [entry.check() for entry in work.earlier.evaluators]
            return
        _run_checks(run)
        if run.workspace.reference:
            artifacts.write_reference(run, run.workspace.reference)


def _run_checks(run: TrialRun) -> None:
    work = run.work
    evaluators = {name: e for name, e in run.evaluators.items() if name not in work.verdicts}
    run.account.wait_for_turn(judge for e in evaluators.values() for judge in e.agents())
    run.announce(Progress.CHECKS)
    deadline = run.deadline
    if work.timed_out and run.trial.grade_after_timeout:
        deadline = Deadline(run.trial.timeout_s)
    elif work.timed_out:
        evaluators = {name: e for name, e in evaluators.items() if not e.runs_programs}
        deadline = Deadline(SECONDS_AFTER_TIMEOUT)
    given = dict(work.verdicts)
    try:
        _run_evaluators(run, evaluators, deadline, into=given)
    finally:
        run.checks = [given.get(name, not_run(name, "time ran out")) for name in run.evaluators]
    if run.deadline.cancelled:
        raise TrialError(Failure.INTERRUPTED, "the run was stopped")


def check_reference(run: TrialRun) -> None:
    """Raise if a check that is free to try cannot pass even on the reference.

    This takes none of the trial's time, and leaves nothing where its agent could look.
    """
    workspace = run.workspace
    if workspace.reference is None:
        return
    kinds = [type(evaluator) for evaluator in run.evaluators.values()]
    if any(kind.check_reference is not Evaluator.check_reference for kind in kinds):
        run.announce(Progress.REFERENCE)
    scratch = run.folder.scratch / "sandboxes" / "reference"
    scratch.mkdir(parents=True)
    with run.clock.paused(), run.sandbox.beside(workspace.path, scratch) as sandbox:
        # What these tests reach says nothing about what the agent could.
        sandbox.keep_own_record()
        subject = _subject(run, workspace.reference, AgentResult())
        for name, evaluator in run.evaluators.items():
            evaluator.check_reference(replace(subject, name=name, sandbox=sandbox, private=True))
    remove(run.folder.scratch / "evaluators")


def check_on_request(run: TrialRun, name: str, config: Mapping[str, Any], number: int) -> Check:
    """Run the evaluator that Python code asks for, for the `number`th time under that name.

    The check counts in a Python test's trial. A suite's checks stay those of its file.
    """
    if run.context.open_ended:
        # The test's own code between two calls does not use up the trial's time.
        run.deadline.restart(run.trial.timeout_s)
    spec = _requested_check(run, name, config, number)
    evaluator = make_evaluator(run, spec)
    evaluator.accept_start(run.workspace)
    run.account.wait_for_turn(evaluator.agents())
    given: dict[str, Check] = {}
    try:
        _run_evaluators(run, {spec.name: evaluator}, run.deadline, into=given)
    finally:
        if run.context.open_ended:
            run.checks += given.values()
    return given[spec.name]


def _requested_check(run: TrialRun, name: str, config: Mapping[str, Any], number: int) -> CheckSpec:
    task, registry = run.trial.task, run.context.options.registry
    run.redactor.add_variables(os.environ)
    context = ValidationContext(
        task.file.parent, run.variables, keys_elsewhere(registry), warnings_are_errors=True
    )
    [spec] = read_checks(
        [EvaluatorEntry(name=name)],
        YamlNode([{"name": name, "config": dict(config)}], Place(task.file), "evaluate"),
        registry,
        context,
        [step.agent for step in run.trial.setup.steps],
        has_reference=task.reference is not None,
    )
    for place, warning in context.warnings:
        raise ConfigError(warning, place or Place(task.file), name)
    if number > 1:
        spec = replace(spec, name=f"{spec.name}#{number}")
    return spec


def _run_evaluators(
    run: TrialRun, evaluators: Mapping[str, Evaluator], limit: Deadline, into: dict[str, Check]
) -> None:
    """Run each in a thread of its own, and charge what they spend.

    `into` gets a check for each, also when an interrupt is raised, since judges were paid.
    """
    deadline = limit.within(None)
    work = run.work
    assert work.change
    subject = _subject(run, work.change, work.agent_result)
    subject = replace(subject, deadline=deadline)
    if (left := run.account.left) is not None:
        # Judges share the budget evenly.
        judging = sum(bool(evaluator.agents()) for evaluator in evaluators.values())
        subject = replace(subject, max_cost_usd=left / max(1, judging))
    slots = threading.Semaphore(run.trial.max_parallel_checks or len(evaluators))
    given: dict[str, Check] = {}

    def evaluate(name: str) -> None:
        with slots:
            given[name] = _one_check(evaluators[name], replace(subject, name=name))

    # These are daemons, because an evaluator that ignores its deadline must not hold up the run.
    threads = [threading.Thread(target=evaluate, args=(name,), daemon=True) for name in evaluators]
    stopped_by: BaseException | None = None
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
    for name, evaluator in evaluators.items():
        into[name] = given[name] if name in given else _overdue(name, evaluator)
        run.account.charge(into[name].spend)
    if stopped_by:
        raise stopped_by


def _join(threads: list[threading.Thread], deadline: Deadline) -> None:
    for thread in threads:
        while thread.is_alive() and not deadline.expired:
            thread.join(0.1)


def _subject(run: TrialRun, change: Change, agent: AgentResult) -> Subject:
    """Return what the evaluators are given, less their names."""
    return Subject(
        "",
        run.trial,
        run.trial.task.prompt_with(run.variables),
        change,
        agent,
        run.workspace,
        run.sandbox,
        run.deadline,
        run.redactor,
        run.variables,
        environment=run.environment,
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
    """Return the cost of an evaluator that broke off. It may have paid a judge by then."""
    return Spend() if evaluator.agents() else FREE
