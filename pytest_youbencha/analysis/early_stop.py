"""`--yb-stop-early`: finds the point at which each comparison of a gate is settled.

That point depends only on the order in which the trials were dealt and on their records. So the
run itself and `yb report` after it reach the same verdict.

Looking at the exact test after each trial would raise its false alarms. The sequential test follows
the path of z√t, where z is the exact test's statistic in its normal approximation and t is the
share of the planned information that has come in. It ends when the path leaves the band between two
bounds. These were chosen by simulation, and hold only together: `benchmarks/stopping_simulation.py`
checks them.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Literal, NamedTuple

from pytest_youbencha.analysis import measures, stats
from pytest_youbencha.analysis.measures import Sides
from pytest_youbencha.analysis.run import Baseline, Rules, has_verdict
from pytest_youbencha.analysis.stats import Pair, Tally
from pytest_youbencha.results.record import Outcome, TrialKey, TrialRecord

Decision = Literal["drop", "no_drop"]

_MOST_LOOKS = 80
_TRIALS_TO_SIMULATE = 20_000
_USUAL_PASS_RATE = 0.7
_COST_LOOKS = 20
_SURELY_DEARER = 0.02
"""A rise in cost ends a run only at this share of the usual tail, since the rule looks often."""


class Bounds(NamedTuple):
    """A line in t at which a drop is shown, and a parabola under which none is likely to be."""

    sure_at_first: float
    sure_rise: float
    hopeless_at_first: float
    hopeless_rise: float

    def sure(self, t: float) -> float:
        return self.sure_at_first + self.sure_rise * t

    def hopeless(self, t: float) -> float:
        return self.hopeless_at_first + self.hopeless_rise * t * t


def bounds_for(rule: int, *, side_by_side: bool, may_run_on: bool) -> Bounds:
    """Return the bounds of one version of the stopping rule.

    `side_by_side` means that the trials come in pairs, one from each run. Otherwise the baseline is
    known, early trials tell more, and the bounds can be more patient. `may_run_on` means that the
    run is likely to go on after this test has given up, so that the exact test gets another look.
    """
    if rule == 1:
        return Bounds(1.05, 1.28, -0.6, 2.42) if side_by_side else Bounds(1.5, 0.8, -0.8, 2.55)
    if not side_by_side:
        return Bounds(1.5, 1.3, -0.8, 2.55)
    return Bounds(1.0 if may_run_on else 0.8, 2.1, -0.5, 2.05)


@dataclass
class _Side:
    """One side's progress at one task."""

    planned: int
    """The attempts that have a verdict, or may still get one."""
    passed: int = 0
    attempts: int = 0
    tried: bool = False

    def projected(self) -> Tally:
        """Return the tally of all planned attempts at the rate so far, or at 0 with none."""
        return Tally(round(self.passed / max(1, self.attempts) * self.planned), self.planned)


class SequentialTest:
    """A test for a fall in pass rate that may end before all of its trials have run.

    Trials must be added in an order that was fixed beforehand, since failures may end sooner.
    """

    def __init__(
        self,
        before: Mapping[str, Tally | int],
        after: Mapping[str, int],
        level: float,
        bounds: Bounds,
        *,
        side_by_side: bool,
    ) -> None:
        """Each task has the number of attempts to come, or the tally of a stored baseline."""
        self._bounds = bounds
        self.decision: Decision | None = None
        self._level = level
        self._tasks = {task: (_side(before[task]), _side(after[task])) for task in after}
        sides = [side for both in self._tasks.values() for side in both if not side.tried]
        self._untried = len(sides)
        self._left = sum(side.planned for side in sides)
        self._between_looks = math.ceil(sum(after.values()) / _MOST_LOOKS)
        if side_by_side:
            self._between_looks *= 2
        self._planned = math.fsum(
            _information(b.planned, a.planned) for b, a in self._tasks.values()
        )
        self._information = self._shortfall = self._variance = 0.0
        z = NormalDist().inv_cdf
        self._scale = 1 + (z(1 - level) - z(1 - stats.LEVEL)) / self._bounds.hopeless(1)

    def add(self, task: str, passed: bool | None, *, after: bool) -> None:
        """Take the next trial. `passed` is None for one with no verdict."""
        both = self._tasks[task]
        side = both[after]
        self._count(*both, sign=-1)
        if passed is None:
            side.planned -= 1
        else:
            side.attempts += 1
            side.passed += passed
        self._count(*both, sign=1)
        self._untried -= not side.tried
        side.tried = True
        self._left -= 1
        if self.decision is None and self._left % self._between_looks == 0:
            self.decision = self._look()

    def projected(self) -> list[Pair]:
        """Return how the whole run would end if each task went on passing as it has so far."""
        return [
            Pair(before.projected(), after.projected())
            for before, after in self._tasks.values()
            if before.attempts and after.planned
        ]

    def _count(self, before: _Side, after: _Side, sign: int) -> None:
        """Add one task's part to the sums, or take it out."""
        self._planned += sign * _information(before.planned, after.planned)
        if before.attempts and after.attempts:
            size = before.attempts + after.attempts
            passes = before.passed + after.passed
            information = _information(before.attempts, after.attempts)
            self._information += sign * information
            self._shortfall += sign * (after.attempts * passes / size - after.passed)
            self._variance += sign * information * passes * (size - passes) / (size * (size - 1))

    def _look(self) -> Decision | None:
        """Return a decision if the path has left the band."""
        t = self._information / self._planned if self._information > 1e-9 else 0.0
        z = self._shortfall / math.sqrt(self._variance) if self._variance > 1e-9 else 0.0
        path = z * math.sqrt(t) / self._scale
        sure, hopeless = self._bounds.sure(t), self._bounds.hopeless(t)
        if not self._left:
            return "drop" if path > hopeless and self._exact_test_agrees() else "no_drop"
        if path >= sure and self._exact_test_agrees():
            return "drop"
        # A change may break just one task, so each is tried before the test gives up.
        if path <= hopeless and not self._untried:
            return "no_drop"
        return None

    def _exact_test_agrees(self) -> bool:
        """Confirm a drop, since the normal approximation is too bold for a handful of trials."""
        pairs = [
            Pair(Tally(before.passed, before.attempts), Tally(after.passed, after.attempts))
            for before, after in self._tasks.values()
            if before.attempts and after.attempts
        ]
        return stats.significant(stats.p_values(pairs).drop, self._level)


def _side(given: Tally | int) -> _Side:
    if isinstance(given, Tally):
        return _Side(given.attempts, given.passed, given.attempts, tried=True)
    return _Side(given)


def _information(before: int, after: int) -> float:
    return before * after / (before + after) if before and after else 0.0


@dataclass(frozen=True)
class EarlyStop:
    """What the stopping rule made of one comparison."""

    decision: Decision | None
    """None if trials that the rule needs are missing."""
    used: int
    """The trials that it took to settle the comparison, in the order in which they were dealt."""
    planned: int


class _Watch:
    """Follows one setup and what it is compared with."""

    def __init__(self, setup: str, order: Sequence[TrialKey], rules: Rules, setups: int) -> None:
        """`order` holds the trials of both sides in the tasks that they share."""
        assert rules.stop_early
        self.order = order
        self.used = 0
        self.is_settled = False
        self._setup = setup
        self._rules = rules
        self._is_rule_1 = rules.stop_early.rule == 1
        self._setups = setups
        self._level = stats.LEVEL / setups
        after = Counter(trial.task for trial in order if trial.setup == setup)
        before: Mapping[str, Tally | int]
        if rules.baseline:
            before = rules.baseline.tallies[setup]
        else:
            before = Counter(trial.task for trial in order if trial.setup != setup)
        side_by_side = {trial.setup == setup for trial in order[:2]} == {True, False}
        bounds = bounds_for(
            rules.stop_early.rule,
            side_by_side=side_by_side,
            may_run_on=rules.max_cost_increase is not None,
        )
        self.test = SequentialTest(before, after, self._level, bounds, side_by_side=side_by_side)
        self._taken: list[TrialRecord] = []
        self._attempts = after
        self._is_extended = False

    def advance(self, records: Mapping[TrialKey, TrialRecord]) -> None:
        """Take in the trials that have ended, up to the first one that has not."""
        while not self.is_settled and (record := records.get(self.order[self.used])):
            self.used += 1
            self._taken.append(record)
            passed = record.outcome == "passed" if has_verdict(record) else None
            self.test.add(record.task, passed, after=record.setup == self._setup)
            if record.setup == self._setup and record.planned_attempts:
                self._is_extended |= record.planned_attempts < self._attempts[record.task]
            if self._is_extended:
                # The bounds are those of a first look, and would raise a second one's false alarms.
                self.is_settled = self.used == len(self.order)
            elif self.test.decision == "drop" or self.used == len(self.order):
                self.is_settled = True
            elif self.test.decision == "no_drop":
                self.is_settled = (
                    self._errors_are_settled()
                    and self._cost_is_settled()
                    and self._passes_are_settled()
                )

    def _passes_are_settled(self) -> bool:
        """Say whether the whole run would be green, if it went on as it has gone."""
        pairs = self.test.projected()
        # With no passes to lose, only a rise makes the gate green. That takes all trials.
        if not stats.shows_total_loss(pairs, self._level):
            return False
        return self._is_rule_1 or not stats.significant(stats.p_values(pairs).drop, self._level)

    def _errors_are_settled(self) -> bool:
        """Say whether errors are over their limit already, or on course to stay under it."""
        errors = sum(record.outcome == "error" for record in self._taken)
        if self._is_rule_1 or errors > self._rules.max_errors:
            return True
        return errors * len(self.order) / self.used <= self._rules.max_errors / self._setups

    def _cost_is_settled(self) -> bool:
        if self._rules.max_cost_increase is None:
            return True
        if self.used % max(1, len(self.order) // _COST_LOOKS):
            return False
        tasks = self._sides()
        costs = list(measures.samples(tasks, "cost_usd").values())
        if not costs:
            return False
        allowed, tail = 1 + self._rules.max_cost_increase, min(stats.TAIL, self._level)
        before, after = measures.error_overheads(tasks, "cost_usd")
        overhead = 1.0 if self._is_rule_1 else after / before
        # What errors add shrinks as trials come in, so it can only keep the run going.
        if stats.estimate_ratio(costs, tail).times(max(1, overhead)).is_within(allowed):
            return True
        surely = stats.estimate_ratio(costs, tail * _SURELY_DEARER)
        return surely.times(min(1, overhead)).is_above(allowed)

    def _sides(self) -> dict[str, Sides]:
        taken = Baseline.of("", self._taken)
        if self._rules.baseline:
            before = self._rules.baseline.attempts(self._setup)
        else:
            assert self._rules.stop_early
            before = taken.attempts(self._rules.stop_early.controls[self._setup])
        after = taken.attempts(self._setup)
        return {task: Sides(before[task], after[task]) for task in after if task in before}


class StoppingRule:
    """Follows a run's records, and says which trials are still needed."""

    def __init__(self, rules: Rules, records: Iterable[TrialRecord] = ()) -> None:
        self._needs_costs = rules.max_cost_increase is not None
        self._records: dict[TrialKey, TrialRecord] = {}
        self._measured: set[tuple[str, str]] = set()
        """Each setup and task of which an attempt has given all that the gate compares."""
        compared = _compared_trials(rules)
        self._watches = {
            setup: _Watch(setup, order, rules, len(compared)) for setup, order in compared.items()
        }
        self._watching: dict[TrialKey, list[_Watch]] = defaultdict(list)
        for watch in self._watches.values():
            for trial in watch.order:
                self._watching[trial].append(watch)
        for record in records:
            self.add(record)

    def add(self, record: TrialRecord) -> None:
        if record.outcome == "not_run":
            return
        trial = TrialKey.of(record)
        self._records[trial] = record
        if has_verdict(record) and not (self._needs_costs and record.cost_usd is None):
            self._measured.add((record.setup, record.task))
        for watch in self._watching.get(trial, ()):
            watch.advance(self._records)

    def needs(self, trial: TrialKey) -> bool:
        """Say whether a trial must run. One that is in no comparison always must."""
        watches = self._watching.get(trial)
        if not watches or not all(watch.is_settled for watch in watches):
            return True
        if all(watch.test.decision == "drop" for watch in watches):
            return False
        # A task that has given nothing but errors runs on, so that the gate gets all of them.
        return (trial.setup, trial.task) not in self._measured

    def outcomes(self) -> dict[str, EarlyStop]:
        """Return what the rule made of each setup that it follows."""
        found = {}
        for setup, watch in self._watches.items():
            decision = watch.test.decision if watch.is_settled else None
            # If every trial ran all the same, as under a floor, nothing was stopped.
            is_whole = all(trial in self._records for trial in watch.order)
            planned = len(watch.order)
            found[setup] = EarlyStop(decision, planned if is_whole else watch.used, planned)
        return found


def chances_of_running(rules: Rules) -> dict[TrialKey, float]:
    """Estimate how likely each trial is to be needed if nothing has changed, by simulation."""
    assert rules.stop_early
    order, rng = rules.stop_early.order, random.Random(0)
    known = rules.baseline.tallies if rules.baseline else {}
    runs = min(200, max(3, _TRIALS_TO_SIMULATE // max(1, len(order))))
    needed = dict.fromkeys(order, 0.0)
    for _ in range(runs):
        rule = StoppingRule(replace(rules, max_cost_increase=None))
        for trial in filter(rule.needs, order):
            needed[trial] += 1 / runs
            tally = known.get(trial.setup, {}).get(trial.task)
            passed = rng.random() < (tally.rate if tally else _USUAL_PASS_RATE)
            outcome: Outcome = "passed" if passed else "failed"
            rule.add(TrialRecord("", trial.task, trial.setup, trial.attempt, outcome))
    return needed


def _compared_trials(rules: Rules) -> dict[str, list[TrialKey]]:
    """Return, for each setup under the gate, the trials of both sides that are compared."""
    assert rules.stop_early
    order, controls = rules.stop_early.order, rules.stop_early.controls
    tasks = defaultdict(set)
    for trial in order:
        tasks[trial.setup].add(trial.task)
    compared = {}
    for setup, own in tasks.items():
        if rules.baseline:
            sides = {setup}
            shared = own & rules.baseline.tallies.get(setup, {}).keys()
        elif setup in controls:
            sides = {setup, controls[setup]}
            shared = own & tasks.get(controls[setup], set())
        else:
            continue
        if shared:
            compared[setup] = [t for t in order if t.setup in sides and t.task in shared]
    return compared
