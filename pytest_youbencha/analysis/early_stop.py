"""`--yb-stop-early`: finds the point at which each comparison of a gate is settled.

That point depends only on the order in which the trials were dealt and on their records. So the
controller during a run and `yb report` after it reach the same verdict.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_youbencha.analysis import exact, measures, ratios
from pytest_youbencha.analysis.measures import Sides
from pytest_youbencha.analysis.rates import Tally
from pytest_youbencha.analysis.rules import Baseline, Dealt, Rules
from pytest_youbencha.analysis.run import has_verdict
from pytest_youbencha.analysis.sequential import Decision, SequentialTest, bounds_for
from pytest_youbencha.results.record import Outcome, TrialRecord

_TRIALS_TO_SIMULATE = 20_000
_USUAL_PASS_RATE = 0.7
_COST_LOOKS = 20
_SURELY_DEARER = 0.02
"""A rise in cost ends a run only at this share of the usual tail, since the rule looks often."""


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

    def __init__(self, setup: str, order: Sequence[Dealt], rules: Rules, setups: int) -> None:
        """`order` holds the trials of both sides in the tasks that they share."""
        assert rules.stop_early
        self.order = order
        self.used = 0
        self.is_settled = False
        self._setup = setup
        self._rules = rules
        self._is_rule_1 = rules.stop_early.rule == 1
        self._setups = setups
        self._level = exact.LEVEL / setups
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

    def advance(self, records: Mapping[Dealt, TrialRecord]) -> None:
        """Take in the trials that have ended, up to the first one that has not."""
        while not self.is_settled and (record := records.get(self.order[self.used])):
            self.used += 1
            self._taken.append(record)
            passed = record.outcome == "passed" if has_verdict(record) else None
            self.test.add(record.task, passed, after=record.setup == self._setup)
            if self.test.decision == "drop" or self.used == len(self.order):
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
        if not exact.shows_total_loss(pairs, self._level):
            return False
        return self._is_rule_1 or not exact.significant(exact.p_values(pairs).drop, self._level)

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
        allowed, tail = 1 + self._rules.max_cost_increase, min(ratios.TAIL, self._level)
        before, after = measures.error_overheads(tasks, "cost_usd")
        overhead = 1.0 if self._is_rule_1 else after / before
        # What errors add shrinks as trials come in, so it can only keep the run going.
        if ratios.estimate(costs, tail).times(max(1, overhead)).is_within(allowed):
            return True
        surely = ratios.estimate(costs, tail * _SURELY_DEARER)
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
    def __init__(self, rules: Rules, records: Iterable[TrialRecord] = ()) -> None:
        self._needs_costs = rules.max_cost_increase is not None
        self._records: dict[Dealt, TrialRecord] = {}
        self._measured: set[tuple[str, str]] = set()
        """Each setup and task of which an attempt has given all that the gate compares."""
        compared = _compared_trials(rules)
        self._watches = {
            setup: _Watch(setup, order, rules, len(compared)) for setup, order in compared.items()
        }
        self._watching: dict[Dealt, list[_Watch]] = defaultdict(list)
        for watch in self._watches.values():
            for trial in watch.order:
                self._watching[trial].append(watch)
        for record in records:
            self.add(record)

    def add(self, record: TrialRecord) -> None:
        if record.outcome == "not_run":
            return
        trial = Dealt.of(record)
        self._records[trial] = record
        if has_verdict(record) and not (self._needs_costs and record.cost_usd is None):
            self._measured.add((record.setup, record.task))
        for watch in self._watching.get(trial, ()):
            watch.advance(self._records)

    def needs(self, trial: Dealt) -> bool:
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


def chances_of_running(rules: Rules) -> dict[Dealt, float]:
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


def _compared_trials(rules: Rules) -> dict[str, list[Dealt]]:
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
