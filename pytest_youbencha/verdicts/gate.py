"""Decides whether a run is green under its gates.

Failed attempts do not make a gated run red by themselves, so each way for one to go unjudged
has a row here that is not `passed`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pytest_youbencha.core import words
from pytest_youbencha.core.errors import Failure
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.results.rules import Baseline, Rules
from pytest_youbencha.results.run import Run, by_cell, causes, tallies, tally
from pytest_youbencha.verdicts import sensitivity, wording
from pytest_youbencha.verdicts.comparison import Comparison, compare

Status = Literal["passed", "failed", "error"]

_NEVER_TOLERATED = (Failure.CONFIG, Failure.POST_HOOK, Failure.BUDGET)
"""Not bad luck with one attempt: a whole task is unread, or the user asked for the failure."""


@dataclass(frozen=True)
class Row:
    name: str
    status: Status
    message: str
    details: Sequence[str] = ()
    properties: Mapping[str, object] = field(default_factory=dict)
    """What junit shows besides the message."""


@dataclass(frozen=True)
class Gate:
    rows: Sequence[Row]
    comparisons: Sequence[Comparison] = ()
    tolerated: frozenset[str] = frozenset()
    """The ids of the trials whose errors are allowed."""

    @property
    def held(self) -> bool:
        return all(row.status == "passed" for row in self.rows)


def apply_gate(run: Run, rules: Rules) -> Gate | None:
    """None when no gate was asked for."""
    records = run.records
    if not rules.cover_any(records):
        return None
    errors = [record for record in records if record.outcome == "error"]
    tolerable = [
        record
        for record in errors
        if rules.cover(record.min_pass_rate) and record.failure not in _NEVER_TOLERATED
    ]
    common = [*_completeness(run), *_errors(errors, tolerable, rules.max_errors)]
    if run.shard:
        return Gate([_shard(run), *common])
    comparisons = compare(records, rules.baseline) if rules.baseline else []
    rows = [
        *_floors(records),
        *(_baseline(records, rules.baseline, comparisons) if rules.baseline else ()),
        *_unjudged(records, comparisons),
        *common,
    ]
    rows.sort(key=lambda row: row.status == "passed")
    return Gate(rows, comparisons, frozenset(record.id for record in tolerable))


def _floors(records: Sequence[TrialRecord]) -> Iterator[Row]:
    below, unknown, floors = [], [], []
    for setup, tasks in sorted(by_cell(records).items()):
        for task, cell in tasks.items():
            floor = max(
                (r.min_pass_rate for r in cell if r.min_pass_rate is not None), default=None
            )
            if floor is None:
                continue
            floors.append(floor)
            if (counted := tally(cell)) is None:
                unknown.append(f"{task} [{setup}]: no attempt has a verdict")
            elif counted.rate < floor - 1e-9:
                shortfall = f"{counted.rate:.4g} < min_pass_rate {floor:g}"
                below.append(f"{task} [{setup}]: {counted} passed, {shortfall}")
    if faults := [*below, *unknown]:
        status: Status = "failed" if below else "error"
        if len(faults) == 1:
            yield Row("min-pass-rate", status, faults[0])
        else:
            message = f"{len(faults):,} of {len(floors):,} results do not reach min_pass_rate"
            yield Row("min-pass-rate", status, message, faults)
    elif floors:
        yield Row("min-pass-rate", "passed", wording.floors_held(floors))


def _baseline(
    records: Sequence[TrialRecord], baseline: Baseline, comparisons: Sequence[Comparison]
) -> Iterator[Row]:
    if not comparisons:
        yield Row("baseline", "error", sensitivity.nothing_shared(baseline, tallies(records)))
        return
    could_fail = any(
        c.detectable_drop is not None or c.verdict != "inconclusive" for c in comparisons
    )
    for comparison in comparisons:
        name, details = f"baseline-{comparison.setup}", wording.details(comparison)
        properties = {"verdict": comparison.verdict, "p_value": comparison.p_value}
        blind = None
        if comparison.verdict == "inconclusive":
            blind = sensitivity.too_few_attempts(list(comparison.tasks.values()), len(comparisons))
        if blind or not could_fail:
            yield Row(
                name, "error", blind or sensitivity.too_few_passes(baseline), details, properties
            )
        else:
            status: Status = "failed" if comparison.verdict == "regressed" else "passed"
            yield Row(name, status, wording.verdict(comparison), details, properties)
    compared = {comparison.setup for comparison in comparisons}
    verdicts = tallies(records)
    for setup, tasks in sorted(by_cell(records).items()):
        comparable = tasks.keys() & baseline.tallies.get(setup, {}).keys()
        if setup not in compared and (comparable or not verdicts[setup]):
            yield Row(f"baseline-{setup}", "error", "no attempt has a verdict that can be compared")


def _unjudged(records: Sequence[TrialRecord], comparisons: Sequence[Comparison]) -> Iterator[Row]:
    """Where no gate looks, the usual rule holds: green means that every check passed."""
    compared = {(c.setup, task) for c in comparisons for task in c.tasks}
    outside = tallies(
        record
        for record in records
        if record.min_pass_rate is None and (record.setup, record.task) not in compared
    )
    lines = [
        f"{task} [{setup}]: {counted} passed"
        for setup, tasks in sorted(outside.items())
        for task, counted in tasks.items()
        if counted.passed < counted.attempts
    ]
    if lines:
        message = (
            "attempts failed that no gate covers, in tasks or setups that no baseline has. "
            "Give these tasks a min_pass_rate"
        )
        yield Row("ungated", "failed", message, lines)


def _completeness(run: Run) -> Iterator[Row]:
    if reasons := run.shortfalls():
        yield Row("complete", "error", f"the run is not whole: {'; '.join(reasons)}")


def _errors(
    errors: Sequence[TrialRecord], tolerable: Sequence[TrialRecord], limit: int
) -> Iterator[Row]:
    if not errors:
        return
    found = f"{words.count(len(errors), 'error')} ({causes(errors)})"
    if len(errors) > limit:
        yield Row("errors", "error", f"{found}, more than the {limit:,} that max-errors allows")
    elif len(tolerable) < len(errors):
        allowed = {record.id for record in tolerable}
        message = f"{found}. Only an error of a gated attempt can be allowed, and these cannot"
        yield Row("errors", "error", message, [r.id for r in errors if r.id not in allowed])
    else:
        yield Row("errors", "passed", f"{found}, within the {limit:,} that max-errors allows")


def _shard(run: Run) -> Row:
    failed = sum(record.outcome != "passed" for record in run.records)
    found = f"{words.count(failed, 'trial')} did not pass" if failed else "every trial passed"
    message = (
        f"{found} in shard {run.shard}, and only the whole run can be gated. "
        "Run 'yb report --from' on the summaries of all the shards"
    )
    return Row("shard", "error" if failed else "passed", message)
