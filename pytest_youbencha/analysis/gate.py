"""Decides whether a run is green under its gates.

Failed attempts do not make a gated run red by themselves, so each way for one to go unjudged
has a row here that is not `passed`.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

from pytest_youbencha.analysis import forecast, looks, measures, stats
from pytest_youbencha.analysis.comparison import (
    Comparison,
    Difference,
    level_for,
    under_the_gate,
)
from pytest_youbencha.analysis.run import (
    Rules,
    Run,
    by_cell,
    causes,
    tallies,
    tally,
)
from pytest_youbencha.analysis.stats import Estimate
from pytest_youbencha.core import words
from pytest_youbencha.core.errors import Failure
from pytest_youbencha.results.record import TrialRecord

RowStatus = Literal["passed", "failed", "error"]

_DIFFERENCES_SHOWN = 10
_NEVER_TOLERATED = (Failure.CONFIG, Failure.POST_HOOK, Failure.BUDGET)
"""Not bad luck with one attempt: a whole task is unread, or the user asked for the failure."""


@dataclass(frozen=True)
class Row:
    """One finding of a gate."""

    name: str
    status: RowStatus
    message: str
    details: Sequence[str] = ()
    properties: Mapping[str, object] = field(default_factory=dict)
    """What junit shows besides the message."""


@dataclass(frozen=True)
class Gate:
    """All findings on a gated run."""

    rows: Sequence[Row]
    comparisons: Sequence[Comparison] = ()
    tolerated: frozenset[str] = frozenset()
    """The ids of the trials whose errors are allowed."""

    @property
    def held(self) -> bool:
        return not self.red_rows

    @property
    def red_rows(self) -> list[Row]:
        return [row for row in self.rows if row.status != "passed"]

    @property
    def objection(self) -> str:
        """A sentence that says why it did not hold. It is empty if it held."""
        reasons = words.capped([f"{row.name}: {row.message}" for row in self.red_rows], 3)
        return f"The gate did not hold: {'; '.join(reasons)}." if reasons else ""


def apply_gate(run: Run, rules: Rules) -> Gate | None:
    """Judge a run by its rules. Return None when no gate was asked for."""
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
    comparisons = under_the_gate(records, rules)
    rows = list(_floors(records, rules))
    if rules.has_baseline:
        rows += _baseline(records, rules, comparisons)
    if rules.max_cost_increase is not None:
        rows += (_cost(comparison, rules, len(comparisons)) for comparison in comparisons)
    rows += [*_unjudged(records, rules, comparisons), *common]
    rows.sort(key=lambda row: row.status == "passed")
    return Gate(rows, comparisons, frozenset(record.id for record in tolerable))


def _floors(records: Sequence[TrialRecord], rules: Rules) -> Iterator[Row]:
    """Hold each task and setup to its `min_pass_rate`."""
    order = rules.stop_early.order if rules.stop_early else ()
    dealt = Counter((trial.setup, trial.task) for trial in order)
    below, unknown, floors = [], [], []
    for setup, tasks in sorted(by_cell(records).items()):
        for task, cell in tasks.items():
            given = [floor for floor in map(rules.floor_of, cell) if floor is not None]
            if not given:
                continue
            floor = max(given)
            floors.append(floor)
            if (counted := tally(cell)) is None:
                unknown.append(f"{task} [{setup}]: no attempt has a verdict")
            elif len(cell) < dealt[setup, task]:
                unknown.append(f"{task} [{setup}]: the run stopped early, with no floor to keep")
            elif counted.rate < floor - 1e-9:
                shortfall = f"{counted.rate:.4g} < min_pass_rate {floor:g}"
                below.append(f"{task} [{setup}]: {counted} passed, {shortfall}")
    if faults := [*below, *unknown]:
        status: RowStatus = "failed" if below else "error"
        if len(faults) == 1:
            yield Row("min-pass-rate", status, faults[0])
        else:
            message = f"{len(faults):,} of {len(floors):,} results do not reach min_pass_rate"
            yield Row("min-pass-rate", status, message, faults)
    elif floors:
        yield Row("min-pass-rate", "passed", _floors_message(floors))


def _baseline(
    records: Sequence[TrialRecord], rules: Rules, comparisons: Sequence[Comparison]
) -> Iterator[Row]:
    """Yield the rows of the comparisons, and one for each setup that escaped them."""
    verdicts = tallies(records)
    if not comparisons:
        yield Row("baseline", "error", forecast.nothing_shared(rules, verdicts))
        return
    could_fail = any(_could_fail(comparison) for comparison in comparisons)
    for comparison in comparisons:
        status: RowStatus = "failed" if comparison.verdict == "regressed" else "passed"
        message = _verdict_message(comparison, rules)
        if why := _why_no_verdict(comparison, len(comparisons)):
            status, message = "error", why
        elif not could_fail:
            status, message = "error", forecast.too_few_passes(rules)
        yield Row(
            f"baseline-{comparison.setup}",
            status,
            message,
            _details(comparison, rules),
            {"verdict": comparison.verdict, "p_value": comparison.p_value},
        )
        if comparison.errors.one_sided:
            message = f"{comparison.errors}, which max-errors does not excuse"
            yield Row(f"errors-{comparison.setup}", "failed", message)
    compared = {comparison.setup for comparison in comparisons}
    for setup, tasks in sorted(by_cell(records).items()):
        if rules.baseline:
            comparable = bool(tasks.keys() & rules.baseline.tallies.get(setup, {}).keys())
        else:
            comparable = any(record.control for cell in tasks.values() for record in cell)
        if setup not in compared and (comparable or not verdicts[setup]):
            yield Row(f"baseline-{setup}", "error", "no attempt has a verdict that can be compared")


def _could_fail(comparison: Comparison) -> bool:
    if comparison.verdict != "inconclusive" or comparison.detectable_drop is not None:
        return True
    # The stopping rule ends no run that could not have shown a loss.
    return comparison.stopped_early


def _why_no_verdict(comparison: Comparison, setups: int) -> str | None:
    if comparison.verdict != "inconclusive" or comparison.stopped_early:
        return None
    stop = comparison.early_stop
    if stop and stop.decision is None:
        return (
            f"the stopping rule had reached no verdict after {stop.used:,} of "
            f"{words.count(stop.planned, 'trial')}, and the next one is missing"
        )
    pairs = list(comparison.tasks.values())
    return forecast.too_few_attempts(pairs, setups, comparison.findings.look)


def _cost(comparison: Comparison, rules: Rules, setups: int) -> Row:
    """Fail when an attempt is shown to cost more than is allowed."""
    assert rules.max_cost_increase is not None
    name, sides = f"cost-{comparison.setup}", comparison.sides
    if not measures.samples(sides, "cost_usd"):
        return Row(name, "error", "no task has a known cost on both sides")
    paid_before = measures.values((task.before for task in sides.values()), "cost_usd")
    pays_now = measures.values((task.after for task in sides.values()), "cost_usd")
    # The attempts whose cost is lost, such as those that ran out of time, may be the dearest.
    unknown = pays_now.count(None)
    lost = f"{words.count(unknown, 'attempt')} reported no cost"
    if unknown > rules.max_errors:
        return Row(name, "error", f"{lost}, more than the {rules.max_errors:,} of max-errors")
    details = [lost] if unknown else []
    if not any(pays_now):
        return Row(name, "passed", "no attempt is known to have cost anything", details)
    if not any(paid_before):
        return Row(name, "failed", "attempts cost nothing before, so any cost is over the limit")
    tail = looks.tail(comparison.findings.look) * min(1, level_for(setups) / stats.TAIL)
    found = measures.estimate(sides, "cost_usd", tail)
    if found.interval is None:
        return Row(name, "error", forecast.TOO_FEW_COSTS)
    status: RowStatus = "failed" if found.is_above(1 + rules.max_cost_increase) else "passed"
    properties = {"ratio": found.ratio, "low": found.interval[0], "high": found.interval[1]}
    overhead = measures.error_overheads(sides, "cost_usd")[1]
    if round(overhead, 2) > 1:
        details.append(f"errors alone make an attempt cost {overhead:.2f} times as much")
    return Row(name, status, _cost_message(found, rules.max_cost_increase), details, properties)


def _unjudged(
    records: Sequence[TrialRecord], rules: Rules, comparisons: Sequence[Comparison]
) -> Iterator[Row]:
    """Fail for failed attempts that no gate covers, as a run with no gate would."""
    judged = {(c.setup, task) for c in comparisons for task in c.tasks}
    # A run that has stopped for a drop may have got to only one side of a task.
    stopped = {c.setup for c in comparisons if c.early_stop and c.verdict == "regressed"}
    controls = {record.control for record in records} if rules.against is not None else set()
    outside = tallies(
        record
        for record in records
        if record.min_pass_rate is None and (record.setup, record.task) not in judged
        if record.setup not in stopped and record.setup not in controls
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
    """Hold the errors to `max_errors`."""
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
    """Return the row that stands for the gate in one shard of a run."""
    failed = sum(record.outcome != "passed" for record in run.records)
    found = f"{words.count(failed, 'trial')} did not pass" if failed else "every trial passed"
    message = (
        f"{found} in shard {run.shard}, and only the whole run can be gated. "
        "Run 'yb report --from' on the summaries of all the shards"
    )
    return Row("shard", "error" if failed else "passed", message)


def _floors_message(floors: Sequence[float]) -> str:
    if not any(floors):
        return "min_pass_rate is 0, which accepts any verdict"
    values = words.some(f"{floor:g}" for floor in sorted(set(floors)))
    return f"every task that has a min_pass_rate ({values}) reached it"


def _verdict_message(comparison: Comparison, rules: Rules) -> str:
    chance = words.p_value(comparison.p_value)
    adjusted = words.p_value(comparison.adjusted_p_value)
    if adjusted != chance:
        chance += f", adjusted {adjusted}"
    if (look := comparison.findings.look) > 1 and comparison.verdict == "inconclusive":
        chance += f"; a run that was extended needs {looks.level(look):.2g}"
    word, before = comparison.word, words.percent(comparison.before)
    if rules.against is not None and comparison.verdict == "inconclusive":
        before += f" at {rules.against}"
    elif rules.against is not None:
        word += f" than {rules.against}"
    tasks = words.count(len(comparison.tasks), "task")
    return f"{word}, from {before} to {words.percent(comparison.after)} on {tasks} ({chance})"


def _details(comparison: Comparison, rules: Rules) -> list[str]:
    moves = [f"{task} {pair.before} -> {pair.after}" for task, pair in comparison.moved.items()]
    if comparison.changes:
        lines = [f"differs from {rules.against}: {change}" for change in comparison.changes]
        lines = words.capped(lines, _DIFFERENCES_SHOWN)
    else:
        lines = _differences(comparison)
    lines.append(f"moved: {words.some(moves, 10)}" if moves else "no task moved")
    stop = comparison.early_stop
    if stop and comparison.stopped_early:
        why = "the drop was clear" if stop.decision == "drop" else "no drop was likely to show"
        lines.append(f"stopped early after {stop.used:,} of {stop.planned:,} trials: {why}")
    else:
        lines += [forecast.reach(comparison.detectable_drop), *_not_compared(comparison)]
    if comparison.errors.before or comparison.errors.after:
        lines.append(str(comparison.errors))
    if reused := comparison.reused_control:
        lines.append(
            f"{reused.trials:,} of the control's {words.count(reused.of, 'trial')} came from the "
            f"store; the oldest ran {reused.age} earlier"
        )
    if rules.baseline and rules.baseline.stopped_early:
        lines.append("the baseline stopped early, so its pass rates are biased. Run it in full")
    return lines


def _cost_message(estimate: Estimate, limit: float) -> str:
    assert estimate.interval
    low, high = estimate.interval
    found = f"an attempt costs {estimate.ratio:.2f} times as much ({low:.2f} to {high:.2f})"
    allowed = f"the {limit * 100:g}% more that max-cost-increase allows"
    if estimate.is_above(1 + limit):
        return f"{found}, which is over {allowed}"
    if not estimate.is_within(1 + limit):
        return f"{found}, which is not shown to be over {allowed}"
    return f"{found}, within {allowed}"


def _not_compared(comparison: Comparison) -> Iterator[str]:
    if comparison.run_only:
        yield f"not compared, only in this run: {words.some(comparison.run_only)}"
    if comparison.baseline_only:
        yield f"not compared, only in the baseline: {words.some(comparison.baseline_only)}"


def _differences(comparison: Comparison) -> list[str]:
    if not comparison.inputs_known:
        return ["what differs is unknown: one of the runs does not record its inputs"]
    lines = []
    for what, group in groupby(comparison.differences, key=lambda difference: difference.what):
        changes = list(group)
        tasks = sorted(task for change in changes for task in change.tasks)
        where = "" if len(tasks) == len(comparison.tasks) else f" in {words.some(tasks, 4)}"
        values = f" ({_values(changes[0])})" if len(changes) == 1 else ""
        lines.append(f"differs from the baseline: {what}{values}{where}")
    return words.capped(lines, _DIFFERENCES_SHOWN) or [
        "no recorded input differs from the baseline"
    ]


def _values(change: Difference) -> str:
    if change.before is None or change.after is None:
        return "added" if change.before is None else "removed"
    return f"{change.before} -> {change.after}"
