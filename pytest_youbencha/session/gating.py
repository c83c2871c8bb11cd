"""A run's gates from start to end: which plans they refuse, and what they make of the run.

Workers load this module with the controller's client, and judge nothing. So the functions import
what they need themselves.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_youbencha.analysis.baseline import is_part_of, set_aside, why_no_baseline
from pytest_youbencha.analysis.rules import Dealt, Rules, StopEarly
from pytest_youbencha.analysis.run import Run
from pytest_youbencha.core import words
from pytest_youbencha.core.errors import ConfigError, Failure, Place, shown
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.results.record import PlannedTrial
from pytest_youbencha.session.options import Options
from pytest_youbencha.session.plan import RunPlan

if TYPE_CHECKING:
    from pytest_youbencha.analysis.gate import Gate
    from pytest_youbencha.analysis.report import Report


@dataclass(frozen=True)
class SessionEnd:
    """How the test session ended, as far as the gates must know."""

    stopped: bool
    """Ctrl-C, `-x` or the like cut it short."""
    failed_ids: Sequence[str]
    """The id of each report that failed."""
    failure_count: int
    """Other plugins fail a session by counting this up, with no report."""


@dataclass
class Conclusion:
    report: "Report | None" = None
    """None when the run held no trial."""
    faults: list[str] = field(default_factory=list)
    """Why the run is red, whatever its items say."""
    errors_allowed: bool = False
    """Every item that failed is an error that the gate allows, so the run is green."""
    summary_error: str | None = None
    summary_note: str | None = None
    """Where the summary was written."""


def rules_for(options: Options, order: Sequence[PlannedTrial]) -> Rules:
    """`order` holds this shard's trials, as they will be dealt."""
    from pytest_youbencha.analysis.merge import load_baseline

    baseline = load_baseline(options.baseline, summaries_only=True) if options.baseline else None
    rules = Rules(baseline, options.max_errors, options.against)
    if not rules.has_baseline:
        return rules
    stop_early = None
    if options.stop_early and not (options.shard and options.shard[1] > 1):
        controls = {trial.setup: trial.control for trial in order if trial.control}
        stop_early = StopEarly([Dealt.of(trial) for trial in order], controls)
    return replace(rules, max_cost_increase=options.max_cost_increase, stop_early=stop_early)


def refuse_if_unfit(
    plan: RunPlan, rules: Rules, options: Options, gaps_of: Callable[[RunPlan], Sequence[str]]
) -> None:
    """Raise ConfigError, before anything is paid for, if the run could not give its answer."""
    if plan.has_nothing_to_compare:
        return
    gated = rules.cover_any(plan.selected)
    if plan.name_clashes and (gated or options.summary):
        raise ConfigError(plan.name_clashes[0])
    if options.dist_each:
        raise ConfigError("--dist each would pay for every trial on every worker. Drop it")
    if options.summary and not options.dry_run:
        _refuse_unwritable(options.summary)
    if options.shard and options.shard[1] > 1 and _writes_its_baseline(options):
        raise ConfigError("a shard cannot replace the baseline. Give --yb-summary another path")
    if gated:
        from pytest_youbencha.analysis.sensitivity import why_underpowered

        if why := next(iter(gaps_of(plan)), None) or why_underpowered(rules, plan.trials):
            raise ConfigError(f"the gate cannot give a verdict: {why}")


def conclude(run: Run, rules: Rules, options: Options, end: SessionEnd) -> Conclusion:
    """Apply the gates and write the summary."""
    from pytest_youbencha.analysis.report import Report
    from pytest_youbencha.analysis.summary import Summary

    conclusion, asked = Conclusion(), rules
    if not run.records and not options.gate_required:
        # An ini file's baseline must not fail a bare `pytest`, which skips the paid trials.
        rules = Rules(max_errors=rules.max_errors)
    elif not run.records and not run.shard:
        why = "every trial was skipped (-rs says why)"
        conclusion.faults.append(f"the gate cannot give a verdict: {why}")
    if run.shard and _has_other_failures(run, end):
        # A shard's job is allowed to fail, so its summary must bring this to the last job.
        gap = f"something other than a trial failed in shard {run.shard}"
        run = replace(run, gaps=[*run.gaps, gap])
    conclusion.report = report = Report.of(run, rules)
    if report.gate and not report.gate.held:
        names = words.some(row.name for row in report.gate.rows if row.status != "passed")
        conclusion.faults.append(f"the gate did not hold: {names}")
    elif report.gate:
        conclusion.errors_allowed = _only_allowed_errors(report.gate, end)
    # Trials that a failed agent held back are only skipped, which pytest counts as green.
    held = [r for r in run.records if r.outcome == "not_run" and r.failure != Failure.INTERRUPTED]
    if held and not end.failure_count:
        conclusion.faults.append(f"{words.count(len(held), 'trial')} did not run (-rs says why)")
    if path := options.summary:
        conclusion.summary_note = f"summary file: {shown(path)}"
        failed = end.stopped or (end.failure_count > 0 and not conclusion.errors_allowed)
        why_not = why_no_baseline(run, asked, is_red=failed or bool(conclusion.faults))
        if why_not and _writes_its_baseline(options):
            path = set_aside(path)
            conclusion.summary_note = (
                f"summary file: {shown(path)} (the baseline stays, since {why_not})"
            )
        try:
            write_atomically(path, Summary.of(report, path.parent).text())
        except OSError as error:
            conclusion.summary_error = f"{shown(path)} could not be written: {error.strerror}"
            conclusion.faults.append(conclusion.summary_error)
    return conclusion


def remove_earlier_summary(options: Options) -> None:
    """A shard's job may fail. If it writes nothing, yesterday's summary must not stand in."""
    path = options.summary
    if options.shard and not options.preview and path and not _writes_its_baseline(options):
        with suppress(OSError):
            if path.is_file():
                path.unlink()


def _writes_its_baseline(options: Options) -> bool:
    summary, baseline = options.summary, options.baseline
    return summary is not None and baseline is not None and is_part_of(summary, baseline)


def _only_allowed_errors(gate: "Gate", end: SessionEnd) -> bool:
    failed = set(end.failed_ids)
    each_counted_once = 0 < end.failure_count == len(end.failed_ids) == len(failed)
    return each_counted_once and not end.stopped and failed <= gate.tolerated


def _has_other_failures(run: Run, end: SessionEnd) -> bool:
    explained = {record.id for record in run.records if record.outcome != "passed"}
    return end.failure_count > len(explained.intersection(end.failed_ids))


def _refuse_unwritable(path: Path) -> None:
    if path.is_dir():
        raise ConfigError("is a folder. Give --yb-summary the name of a file", Place(path))
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        cause = f"cannot be written in {shown(folder)}. Give --yb-summary another path"
        raise ConfigError(cause, Place(path))
