"""A run's gates from start to end: what they refuse, what they conclude, and where that is kept."""

import glob
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_youbencha.analysis.forecast import why_underpowered
from pytest_youbencha.analysis.gate import Gate
from pytest_youbencha.analysis.report import Report
from pytest_youbencha.analysis.run import Rules, Run, StopEarly, tallies
from pytest_youbencha.analysis.sources import load_baseline
from pytest_youbencha.analysis.summary import Summary
from pytest_youbencha.core import words
from pytest_youbencha.core.errors import ConfigError, Failure, Place, shown
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.results.record import PlannedTrial, TrialKey

# `yb report` needs no agent or evaluator, and the options would load them all.
if TYPE_CHECKING:
    from pytest_youbencha.options import Options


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
    """What the gates made of a run."""

    report: Report | None = None
    """None when the run held no trial."""
    faults: list[str] = field(default_factory=list)
    """Why the run is red, whatever its items say."""
    errors_allowed: bool = False
    """Every item that failed is an error that the gate allows, so the run is green."""
    summary_error: str | None = None
    summary_note: str | None = None
    """Where the summary was written."""


def rules_for(options: "Options", order: Sequence[PlannedTrial]) -> Rules:
    """Return the gates that the options ask for. `order` has the trials as they will start."""
    baseline = None
    if options.baseline:
        baseline = load_baseline(options.baseline, summaries_only=True)
    rules = Rules(baseline, options.max_errors, options.against, margin=options.margin)
    if not rules.has_baseline:
        return rules
    stop_early = None
    if options.stop_early and not _is_sharded(options):
        controls = {trial.setup: trial.control for trial in order if trial.control}
        stop_early = StopEarly([TrialKey.of(trial) for trial in order], controls)
    return replace(rules, max_cost_increase=options.max_cost_increase, stop_early=stop_early)


def refuse_if_unfit(
    trials: Sequence[PlannedTrial], gaps: Sequence[str], rules: Rules, options: "Options"
) -> None:
    """Raise ConfigError, before anything is paid for, if the run could not give its answer.

    `gaps` says how the selection of `trials` would falsify a gate.
    """
    if options.summary and not options.dry_run:
        _refuse_unwritable(options.summary)
    if _is_sharded(options) and _writes_its_baseline(options):
        raise ConfigError("a shard cannot replace the baseline. Give --yb-summary another path")
    if rules.cover_any(trial for trial in trials if trial.selected):
        why = gaps[0] if gaps else why_underpowered(rules, trials)
        if why:
            raise ConfigError(f"the gate cannot give a verdict: {why}")


def remove_earlier_summary(options: "Options") -> None:
    """Remove a shard's summary, so that yesterday's cannot stand in if its job writes none."""
    path = options.summary
    if options.shard and not options.preview and path and not _writes_its_baseline(options):
        with suppress(OSError):
            if path.is_file():
                path.unlink()


def conclude(run: Run, rules: Rules, options: "Options", end: SessionEnd) -> Conclusion:
    """Apply the gates and write the summary."""
    faults = []
    if not run.records and not options.gate_required:
        # An ini file's baseline must not fail a bare `pytest`, which skips the paid trials.
        rules = Rules(max_errors=rules.max_errors, margin=rules.margin)
    elif not run.records and not run.shard:
        faults.append("the gate cannot give a verdict: every trial was skipped (-rs says why)")
    if run.shard and _has_other_failures(run, end):
        # A shard's job is allowed to fail, so its summary must bring this to the last job.
        gap = f"something other than a trial failed in shard {run.shard}"
        run = replace(run, gaps=[*run.gaps, gap])
    report = Report.of(run, rules)
    conclusion = Conclusion(report, faults)
    if report.gate and not report.gate.held:
        names = words.some(row.name for row in report.gate.red_rows)
        faults.append(f"the gate did not hold: {names}")
    elif report.gate:
        conclusion.errors_allowed = _only_allowed_errors(report.gate, end)
    # Trials that a failed agent held back are only skipped, which pytest counts as green.
    held = [r for r in run.records if r.outcome == "not_run" and r.failure != Failure.INTERRUPTED]
    if held and not end.failure_count:
        faults.append(f"{words.count(len(held), 'trial')} did not run (-rs says why)")
    _write_summary(conclusion, options, end)
    return conclusion


def _write_summary(conclusion: Conclusion, options: "Options", end: SessionEnd) -> None:
    """Write the summary, if one is asked for, and note in `conclusion` where it went."""
    report, path, remark = conclusion.report, options.summary, ""
    if report is None or path is None:
        return
    if _writes_its_baseline(options):
        if not report.run.records:
            return
        failed = end.stopped or (end.failure_count > 0 and not conclusion.errors_allowed)
        why = why_no_baseline(report, is_red=failed or bool(conclusion.faults))
        if options.unused_baseline:
            why = "this run was not compared with it"
        if why:
            path, remark = set_aside(path), f" (the baseline stays, since {why})"
    try:
        write_atomically(path, Summary.of(report, path.parent).text())
    except OSError as error:
        conclusion.summary_error = f"{shown(path)} could not be written: {error.strerror}"
        conclusion.faults.append(conclusion.summary_error)
    else:
        conclusion.summary_note = f"summary file: {shown(path)}{remark}"


def _is_sharded(options: "Options") -> bool:
    return options.shard is not None and options.shard[1] > 1


def _writes_its_baseline(options: "Options") -> bool:
    summary, baseline = options.summary, options.baseline or options.unused_baseline
    return summary is not None and baseline is not None and is_part_of(summary, baseline)


def _only_allowed_errors(gate: Gate, end: SessionEnd) -> bool:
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


def is_part_of(path: Path, baseline: Path) -> bool:
    """Say whether writing this file would change a baseline: a file, a folder or a glob."""
    real = Path(os.path.realpath(path))
    pattern = os.path.realpath(os.path.expanduser(baseline))
    if os.path.exists(pattern):
        named = [pattern]
    elif fnmatch(str(real), pattern):
        return True
    else:
        named = glob.glob(pattern, recursive=True, include_hidden=True)
    places = [place for place in (real, *real.parents) if place.exists()]
    return any(place.samefile(name) for name in named if os.path.exists(name) for place in places)


def set_aside(path: Path) -> Path:
    """Return where a summary goes in place of the baseline. No search for summaries finds it."""
    return path.with_name(f"{path.name}.rejected")


def why_no_baseline(report: Report, *, is_red: bool) -> str | None:
    """Say why a run must not take the place of the baseline that it was compared with."""
    run, rules = report.run, report.rules
    if is_red:
        return "this run is red"
    if run.shard or run.shortfalls():
        return "this run is not whole"
    if rules.stop_early and len(run.records) < len(rules.stop_early.order):
        return "this run stopped early"
    now = tallies(run.records)
    lacking: set[str] = set()
    before = rules.baseline.tallies if rules.baseline else {}
    for setup, tasks in before.items():
        lacking.update(f"{task} [{setup}]" for task in tasks if task not in now.get(setup, {}))
    if lacking:
        return f"this run has no verdict for {words.some(sorted(lacking), 3)}"
    return None
