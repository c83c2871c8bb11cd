"""Extra rows for junit and pytest-html.

Real items would run the agent once for each evaluator under xdist, and `subtests` are counted but
not listed. So these reports go to the two report writers alone: the terminal, `--lf` and `-x`
count trials.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pytest

from pytest_youbencha.plugin import html
from pytest_youbencha.reports import trial_text
from pytest_youbencha.results.result import CheckResult
from pytest_youbencha.session.records import Finished

RowOutcome = Literal["passed", "failed", "error", "skipped", "xfailed"]

_WRITERS = ("_pytest.junitxml", "pytest_html")


def emit_row(
    config: pytest.Config,
    nodeid: str,
    outcome: RowOutcome,
    message: str,
    properties: Mapping[str, object] | None = None,
    extras: Sequence[object] = (),
    seconds: float = 0.0,
) -> None:
    send = _to_writers(config)
    if send is None:
        return
    path = nodeid.partition("::")[0]

    def report(when: Any, result: Any = "passed", text: Any = None, **more: Any) -> None:
        send(report=pytest.TestReport(nodeid, (path, 0, nodeid), {}, result, text, when, **more))

    shown: dict[str, Any] = {"duration": seconds, "extras": list(extras)}
    if outcome == "error":
        report("setup", "failed", message, **shown)
    elif outcome == "skipped":
        report("setup", "skipped", (path, 0, message), **shown)
    elif outcome == "xfailed":
        report("setup")
        report("call", "skipped", message, wasxfail=message.partition("\n")[0], **shown)
    else:
        report("setup")
        report("call", outcome, message if outcome == "failed" else None, **shown)
    report("teardown", user_properties=list((properties or {}).items()))


def emit_check_rows(
    config: pytest.Config, report: pytest.TestReport, finished: Finished, *, excused: bool
) -> None:
    """Write a row for each check. With `excused`, a gate decides and a failure is not red."""
    if finished.result is None or _to_writers(config) is None:
        return
    file, _, name = report.nodeid.rpartition("::")
    task, bracket, label = name.partition("[")
    for check in finished.result.evaluators:
        outcome = _outcome(check, excused=excused and finished.record.outcome == "failed")
        row = re.sub(r"::+|[\[\]]", "-", check.evaluator)
        emit_row(
            config,
            f"{file}::{task}::{row}{bracket}{label}",
            outcome,
            trial_text.check_text(check) if check.ran else check.message,
            trial_text.check_properties(check),
            html.extras(config, [finished.record], check),
            check.duration_ms / 1000,
        )


def _outcome(check: CheckResult, *, excused: bool) -> RowOutcome:
    if check.status == "passed":
        return "passed"
    if check.status == "failed":
        return "xfailed" if excused else "failed"
    return "error" if check.ran else "skipped"


def emit_teardown(config: pytest.Config, report: pytest.TestReport) -> None:
    """Close a row for the writers, since a dead worker never reports its teardown."""
    if send := _to_writers(config):
        node = getattr(report, "node", None)
        send(
            report=pytest.TestReport(
                report.nodeid, report.location, {}, "passed", None, "teardown", node=node
            )
        )


def _to_writers(config: pytest.Config) -> Any:
    listeners = config.hook.pytest_runtest_logreport.get_hookimpls()
    others = [i.plugin for i in listeners if not i.function.__module__.startswith(_WRITERS)]
    if len(others) == len(listeners):
        return None
    return config.pluginmanager.subset_hook_caller("pytest_runtest_logreport", others)
