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
from pytest_youbencha.analysis.rules import Dealt, Measures, Rules
from pytest_youbencha.analysis.run import has_verdict
from pytest_youbencha.analysis.sequential import Decision, SequentialTest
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

    def __init__(self, setup: str, order: Sequence[Dealt], rules: Rules, level: float) -> None:
        """`order` holds the trials of both sides in the tasks that they share."""
        self.order = order
        self.used = 0
        self.is_settled = False
        self._setup = setup
        self._cost_limit = rules.max_cost_increase
        self._cost_tail = min(ratios.TAIL, level)
        after = Counter(trial.task for trial in order if trial.setup == setup)
        before: Mapping[str, Tally | int]
        stored: Mapping[str, Sequence[Measures]] = {}
        if rules.baseline:
            before, stored = rules.baseline.tallies[setup], rules.baseline.measures.get(setup, {})
        else:
            before = Counter(trial.task for trial in order if trial.setup != setup)
        side_by_side = {trial.setup == setup for trial in order[:2]} == {True, False}
        self.test = SequentialTest(before, after, level, side_by_side=side_by_side)
        self._measures: dict[str, tuple[list[Measures], list[Measures]]] = {
            task: (list(stored.get(task, ())), []) for task in after
        }

    def advance(self, records: Mapping[Dealt, TrialRecord]) -> None:
        """Take in the trials that have ended, up to the first one that has not."""
        while not self.is_settled and (record := records.get(self.order[self.used])):
            self.used += 1
            is_after = record.setup == self._setup
            passed = record.outcome == "passed" if has_verdict(record) else None
            self.test.add(record.task, passed, after=is_after)
            if self._cost_limit is not None and passed is not None:
                self._measures[record.task][is_after].append(Measures.of(record))
            if self.test.decision == "drop" or self.used == len(self.order):
                self.is_settled = True
            elif self.test.decision == "no_drop":
                # With no passes to lose, only a rise makes the gate green. That takes all trials.
                self.is_settled = self._cost_is_settled() and self.test.could_show_a_total_loss()

    def _cost_is_settled(self) -> bool:
        if self._cost_limit is None:
            return True
        if self.used % max(1, len(self.order) // _COST_LOOKS):
            return False
        tasks = {task: Sides(*sides) for task, sides in self._measures.items()}
        costs = list(measures.samples(tasks, "cost_usd").values())
        if not costs:
            return False
        allowed = 1 + self._cost_limit
        if ratios.estimate(costs, self._cost_tail).is_within(allowed):
            return True
        return ratios.estimate(costs, self._cost_tail * _SURELY_DEARER).is_above(allowed)


class StoppingRule:
    def __init__(self, rules: Rules, records: Iterable[TrialRecord] = ()) -> None:
        assert rules.stop_early
        self._records: dict[Dealt, TrialRecord] = {}
        compared = _compared_trials(rules)
        level = exact.LEVEL / max(1, len(compared))
        self._watches = {
            setup: _Watch(setup, order, rules, level) for setup, order in compared.items()
        }
        self._watching: dict[Dealt, list[_Watch]] = defaultdict(list)
        for watch in self._watches.values():
            for trial in watch.order:
                self._watching[trial].append(watch)
        for record in records:
            self.add(record)

    def add(self, record: TrialRecord) -> None:
        trial = Dealt.of(record)
        if record.outcome != "not_run":
            self._records[trial] = record
            for watch in self._watching.get(trial, ()):
                watch.advance(self._records)

    def needs(self, trial: Dealt) -> bool:
        """Say whether a trial must run. One that is in no comparison always must."""
        watches = self._watching.get(trial)
        return not watches or not all(watch.is_settled for watch in watches)

    def outcomes(self) -> dict[str, EarlyStop]:
        """Return what the rule made of each setup that it follows."""
        return {
            setup: EarlyStop(
                watch.test.decision if watch.is_settled else None, watch.used, len(watch.order)
            )
            for setup, watch in self._watches.items()
        }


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
