"""Runs the evaluators, side by side, on the frozen change."""

import threading
import time
import traceback
from collections.abc import Mapping

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.evaluators.base import Evaluator, Subject
from pytest_youbencha.results.check import Check
from pytest_youbencha.results.transcript import now
from pytest_youbencha.results.usage import FREE, Spend
from pytest_youbencha.runner import placeholders, spending
from pytest_youbencha.runner.run import TrialRun

SECONDS_AFTER_TIMEOUT = 30
"""For measuring what an agent left when the trial's time ran out."""

_SECONDS_TO_STOP = 8


def run_checks(run: TrialRun) -> None:
    run.announce("checks")
    evaluators, deadline = run.evaluators, run.deadline
    if run.timed_out and not run.trial.grade_after_timeout:
        evaluators = {name: e for name, e in evaluators.items() if not e.runs_programs}
        deadline = Deadline(SECONDS_AFTER_TIMEOUT)
    elif run.timed_out:
        deadline = Deadline(run.trial.timeout_s)
    given: dict[str, Check] = {}
    try:
        evaluate(run, evaluators, deadline, given)
    finally:
        run.checks = [given.get(name, not_run(name, "time ran out")) for name in run.evaluators]
    if run.deadline.cancelled:
        raise TrialError(Failure.INTERRUPTED, "the run was stopped")


def evaluate(
    run: TrialRun, evaluators: Mapping[str, Evaluator], limit: Deadline, into: dict[str, Check]
) -> None:
    """Fill `into` with a check for each evaluator, also when an interrupt ends the wait."""
    deadline = limit.within(None)
    slots = threading.Semaphore(run.trial.max_parallel_checks or len(evaluators))
    judging = sum(bool(evaluator.agents()) for evaluator in evaluators.values())
    left = spending.left(run)
    share = None if left is None else left / max(1, judging)
    given: dict[str, Check] = {}

    def work(name: str) -> None:
        with slots:
            given[name] = _one_check(evaluators[name], _subject(run, name, deadline, share))

    # Daemon threads: an evaluator that ignores its deadline must not hold up the run.
    threads = [threading.Thread(target=work, args=(name,), daemon=True) for name in evaluators]
    for thread in threads:
        thread.start()
    try:
        _join(threads, deadline)
        if not deadline.cancelled:
            _join(threads, Deadline(max((e.overtime_s() for e in evaluators.values()), default=0)))
    except BaseException:
        deadline.cancel()
        raise
    finally:
        _join(threads, Deadline(_SECONDS_TO_STOP))
        for name, evaluator in evaluators.items():
            into[name] = given[name] if name in given else _overdue(name, evaluator)


def not_run(name: str, why: str) -> Check:
    return Check("error", f"not run: {why}", ran=False, evaluator=name, timestamp=now())


def _join(threads: list[threading.Thread], deadline: Deadline) -> None:
    for thread in threads:
        while thread.is_alive() and not deadline.expired:
            thread.join(0.1)


def _subject(run: TrialRun, name: str, deadline: Deadline, max_cost_usd: float | None) -> Subject:
    assert run.change
    return Subject(
        name,
        run.trial,
        placeholders.task_prompt(run.trial.task, run.variables),
        run.change,
        run.agent_result,
        run.workspace,
        run.sandbox,
        deadline,
        run.redactor,
        run.variables,
        max_cost_usd,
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
