"""Compares each setup with a baseline, and each variant with its control."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from pytest_youbencha.analysis import looks, measures, stats
from pytest_youbencha.analysis.early_stop import EarlyStop, StoppingRule
from pytest_youbencha.analysis.findings import Evidence, Findings, Side
from pytest_youbencha.analysis.measures import ActionUsage, CheckRates, Ratio, Sides
from pytest_youbencha.analysis.run import Baseline, Rules, by_cell, has_verdict
from pytest_youbencha.analysis.stats import Pair, Tally, pass_rate
from pytest_youbencha.core import words
from pytest_youbencha.results.record import TrialRecord

Verdict = Literal["regressed", "improved", "inconclusive"]

PLAIN_WORDS = {"regressed": "worse", "improved": "better", "inconclusive": "cannot tell"}
"""Each verdict as a report gives it, with the worst news first."""
_AFTER_A_STOP = 0.1
"""The share of the level that a rise must reach in a run that stopped because it looked good."""


@dataclass(frozen=True)
class Difference:
    """Something besides the results that is not the same in both runs."""

    what: str
    before: str | None
    after: str | None
    tasks: Sequence[str]


@dataclass(frozen=True)
class ReusedControl:
    """The part of a control that came from the store, and so did not run beside its variant."""

    trials: int
    of: int
    oldest: str
    """When the oldest of them ran."""
    age_seconds: float
    """How long before the end of this run that was."""

    @property
    def age(self) -> str:
        for unit, length in (("day", 86_400), ("hour", 3_600), ("minute", 60)):
            if self.age_seconds >= length:
                return words.count(round(self.age_seconds / length), unit)
        return "less than a minute"


@dataclass(frozen=True)
class Errors:
    """The attempts of both sides that ended with no verdict."""

    before: int = 0
    after: int = 0
    attempts_before: int = 0
    attempts_after: int = 0
    p_value: float = 1.0
    """The chance that so many of them fall on the second side."""
    lost_tasks: Sequence[str] = ()
    """The tasks at which every one of several attempts was an error, on the second side only."""
    one_sided: bool = False
    """Whether this is more than bad luck."""

    def __str__(self) -> str:
        line = (
            f"{self.after:,} of {words.count(self.attempts_after, 'attempt')} ended in an error, "
            f"against {self.before:,} of {self.attempts_before:,}"
        )
        if self.lost_tasks:
            return f"{line}, and so did every attempt at {words.some(self.lost_tasks)}"
        return f"{line} ({words.p_value(self.p_value)})" if self.one_sided else line


@dataclass(frozen=True)
class Comparison:
    """One setup set against its baseline or its control."""

    setup: str
    verdict: Verdict
    p_value: float
    """One-sided, in the direction in which the passes moved."""
    adjusted_p_value: float
    """After allowing for the other setups. This one decides, unless a stopping rule does."""
    tasks: Mapping[str, Pair]
    detectable_drop: float | None
    differences: Sequence[Difference]
    inputs_known: bool
    """Whether both runs recorded their inputs, so that `differences` can tell anything."""
    baseline_only: Sequence[str]
    run_only: Sequence[str]
    findings: Findings = field(repr=False)
    sides: Mapping[str, Sides] = field(default_factory=dict, repr=False)
    """The measures of each attempt, by task."""
    errors: Errors = Errors()
    checks: Mapping[str, CheckRates] = field(default_factory=dict)
    ratios: Mapping[str, Ratio] = field(default_factory=dict)
    """By measure: `cost_usd`, `tokens`, `seconds`, `turns` and `lines_changed`."""
    actions: Mapping[str, ActionUsage] = field(default_factory=dict)
    """By label, as in `TrialRecord.actions`."""
    early_stop: EarlyStop | None = None
    control: str | None = None
    """The setup that a variant is compared with. None in a comparison with a stored baseline."""
    changes: Sequence[str] = ()
    """How a variant differs from its control, such as "AGENTS.md edited"."""
    reused_control: ReusedControl | None = None
    variant: str | None = None
    control_variant: str | None = None
    """The names of the two variants, if their records have them."""

    @property
    def word(self) -> str:
        """The verdict as a gate gives it: a variant is better or worse, or one cannot tell."""
        return PLAIN_WORDS[self.verdict] if self.control else self.verdict

    @property
    def stopped_early(self) -> bool:
        """Whether the stopping rule settled it before the last trial."""
        stop = self.early_stop
        return stop is not None and stop.decision is not None and stop.used < stop.planned

    @property
    def before(self) -> float:
        return pass_rate(pair.before for pair in self.tasks.values())

    @property
    def after(self) -> float:
        return pass_rate(pair.after for pair in self.tasks.values())

    @property
    def moved(self) -> dict[str, Pair]:
        """The tasks whose pass rate changed: the largest move first, and falls before rises."""
        moves = {task: after.rate - before.rate for task, (before, after) in self.tasks.items()}
        order = sorted(moves, key=lambda task: (moves[task] > 0, -round(abs(moves[task]), 9)))
        return {task: self.tasks[task] for task in order if moves[task]}


def level_for(setups: int, look: int = 1) -> float:
    """Return what one setup's p value must reach when the others have not moved."""
    return looks.level(look, stats.LEVEL) / setups


def under_the_gate(records: Sequence[TrialRecord], rules: Rules) -> list[Comparison]:
    """Return the comparisons that the baseline gate judges."""
    stops = {}
    if rules.stop_early:
        stops = StoppingRule(rules, records).outcomes()
    if rules.baseline:
        return _with_baseline(rules.baseline, records, stops)
    if rules.against is not None:
        return of_variants(records, stops)
    return []


def of_variants(
    records: Sequence[TrialRecord], stops: Mapping[str, EarlyStop] | None = None
) -> list[Comparison]:
    """Compare each variant with its control, on the tasks in which it has that control."""
    variants: dict[str, list[TrialRecord]] = defaultdict(list)
    cells: dict[tuple[str | None, str], list[TrialRecord]] = defaultdict(list)
    for record in records:
        cells[record.setup, record.task].append(record)
        if record.control:
            variants[record.setup].append(record)
    controls = {}
    for setup, own in variants.items():
        wanted = dict.fromkeys((record.control, record.task) for record in own)
        controls[setup] = [record for cell in wanted for record in cells[cell]]
    renamed = [replace(r, setup=setup) for setup, control in controls.items() for r in control]
    before = Baseline.of("the control", renamed)
    after = Baseline.of("the variant", [record for own in variants.values() for record in own])
    earlier = {
        setup: [Evidence.at(look, controls[setup], own) for look in looks.earlier(own)]
        for setup, own in variants.items()
    }
    comparisons = []
    for comparison in _compare(before, after, stops or {}, earlier):
        own, control = variants[comparison.setup], controls[comparison.setup]
        comparisons.append(
            replace(
                comparison,
                control=", ".join(sorted({record.setup for record in control})),
                changes=list(dict.fromkeys(change for r in own for change in r.changes)),
                reused_control=_reused(control, own),
                variant=_variant_of(own),
                control_variant=_variant_of(control),
            )
        )
    return comparisons


def _variant_of(records: Sequence[TrialRecord]) -> str | None:
    names = {record.variant for record in records if record.variant}
    return names.pop() if len(names) == 1 else None


def _with_baseline(
    baseline: Baseline, records: Sequence[TrialRecord], stops: Mapping[str, EarlyStop]
) -> list[Comparison]:
    earlier: dict[str, list[Evidence]] = defaultdict(list)
    for setup, tasks in by_cell(records).items():
        own = [record for cell in tasks.values() for record in cell]
        for look in looks.earlier(own):
            then = Side.of(looks.seen_at(look, own))
            earlier[setup].append(Evidence.of(Side.in_baseline(baseline, setup), then))
    return _compare(baseline, Baseline.of("this run", records), stops, earlier)


def _compare(
    before: Baseline,
    after: Baseline,
    stops: Mapping[str, EarlyStop],
    earlier: Mapping[str, Sequence[Evidence]],
) -> list[Comparison]:
    """Compare each setup that both sides have, allowing for how many there are.

    `earlier` has what was known of each setup at the looks before this one.
    """
    paired = before.pairs(after.tallies)
    tests = [stats.p_values(list(tasks.values())) for tasks in paired.values()]
    drops = stats.holm([test.drop for test in tests])
    rises = stats.holm([test.rise for test in tests])
    comparisons = []
    for (setup, tasks), test, drop, rise in zip(paired.items(), tests, drops, rises, strict=True):
        fell = test.drop <= test.rise
        adjusted = drop if fell else rise
        old_facets, new_facets = before.facets.get(setup, {}), after.facets[setup]
        now = Evidence.of(Side.in_baseline(before, setup), Side.in_baseline(after, setup))
        history = [*earlier[setup], now]
        sides = now.sides
        level = level_for(len(paired), len(history))
        errors = _errors(before, after, setup, looks.tail(len(history)) / len(paired))
        then = [stats.p_values(list(seen.pairs.values())) for seen in earlier[setup]]
        p_values = [(p.drop if fell else p.rise) * len(paired) for p in then]
        verdict = verdict_of(adjusted, stops.get(setup), fell=fell, earlier=p_values)
        if verdict == "improved" and errors.one_sided:
            # The attempts that would have failed may be those that ended in errors.
            verdict = "inconclusive"
        comparisons.append(
            Comparison(
                setup,
                verdict=verdict,
                p_value=min(test),
                adjusted_p_value=adjusted,
                tasks=tasks,
                detectable_drop=stats.detectable_drop(list(tasks.values()), level),
                differences=differences_between(tasks, old_facets, new_facets),
                inputs_known=any(old_facets.get(task) and new_facets[task] for task in tasks),
                baseline_only=sorted(before.tallies[setup].keys() - tasks.keys()),
                run_only=sorted(after.tallies[setup].keys() - tasks.keys()),
                findings=Findings.of(history, len(paired)),
                sides=sides,
                errors=errors,
                checks=measures.compare_checks(sides),
                ratios=measures.compare_ratios(sides),
                actions=measures.compare_actions(sides),
                early_stop=stops.get(setup),
            )
        )
    return comparisons


def verdict_of(
    p_value: float, stop: EarlyStop | None, *, fell: bool, earlier: Sequence[float] = ()
) -> Verdict:
    """Decide a comparison of passes.

    `p_value` is adjusted, and one-sided in the direction in which the passes moved. `earlier` has
    the same for each look before this one.
    """
    level = stats.LEVEL
    if stop and stop.used < stop.planned:
        if stop.decision == "drop":
            return "regressed"
        if not fell:
            level *= _AFTER_A_STOP
    if not looks.is_shown([*earlier, p_value], level):
        return "inconclusive"
    return "regressed" if fell else "improved"


def _errors(before: Baseline, after: Baseline, setup: str, level: float) -> Errors:
    """Compare how often an attempt gives a verdict at all, by the test that compares passes."""
    old, new = _verdict_tallies(before, setup), _verdict_tallies(after, setup)
    pairs = {task: Pair(old[task], new[task]) for task in new if task in old}
    lost = []
    for task, pair in pairs.items():
        # One error is what max-errors is for, even if it was the task's only attempt.
        if pair.before.passed and not pair.after.passed and pair.after.attempts > 1:
            lost.append(task)
    p_value = stats.p_values(list(pairs.values())).drop
    return Errors(
        before=sum(pair.before.attempts - pair.before.passed for pair in pairs.values()),
        after=sum(pair.after.attempts - pair.after.passed for pair in pairs.values()),
        attempts_before=sum(pair.before.attempts for pair in pairs.values()),
        attempts_after=sum(pair.after.attempts for pair in pairs.values()),
        p_value=p_value,
        lost_tasks=lost,
        one_sided=bool(lost) or stats.significant(p_value, level),
    )


def _verdict_tallies(side: Baseline, setup: str) -> dict[str, Tally]:
    """Return for each task how many attempts gave a verdict, of how many."""
    found = {}
    for task, attempts in side.attempts(setup).items():
        counted = side.tallies.get(setup, {}).get(task)
        verdicts = counted.attempts if counted else 0
        found[task] = Tally(verdicts, verdicts + len(attempts.errors))
    return found


def _reused(control: Sequence[TrialRecord], variant: Sequence[TrialRecord]) -> ReusedControl | None:
    """Return how much of a control came from the store, if any did."""
    counted = [record for record in control if has_verdict(record)]
    reused = [record for record in counted if record.reused and record.ran_at]
    if not reused:
        return None
    oldest = min(record.ran_at for record in reused)
    end = max(record.finished_at for record in (*control, *variant))
    try:
        age = datetime.fromisoformat(end) - datetime.fromisoformat(oldest)
    except (ValueError, TypeError):
        return None
    return ReusedControl(len(reused), len(counted), oldest, max(0.0, age.total_seconds()))


def differences_between(
    tasks: Iterable[str],
    before: Mapping[str, Mapping[str, str]],
    after: Mapping[str, Mapping[str, str]],
) -> list[Difference]:
    """Return each input that differs between the sides, with the tasks in which it does."""
    found = defaultdict(list)
    for task in tasks:
        old, new = before.get(task), after.get(task)
        if old and new:
            for name in sorted(old.keys() | new.keys()):
                if old.get(name) != new.get(name):
                    found[name, old.get(name), new.get(name)].append(task)
    differences = [Difference(*change, where) for change, where in found.items()]
    return sorted(differences, key=lambda difference: difference.what)
