"""Watches each setup from run to run, and marks a change in passes or cost once it is shown.

After each run, the last 1, 2, 4 and 8 runs are compared, task by task, with those before them.
The level is shared out over all those looks. After a mark, comparing starts anew from the change.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import mul
from statistics import geometric_mean
from typing import NamedTuple, Self

from pytest_youbencha.analysis import stats
from pytest_youbencha.analysis.change import in_passes
from pytest_youbencha.analysis.comparison import differences_between
from pytest_youbencha.analysis.measures import SMALLEST_UNITS
from pytest_youbencha.analysis.stats import Pair, Samples, Tally
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.store.runs import RunInfo

RUNS = 30
"""With no change, a history of this many runs has a mark with a chance of `stats.LEVEL` at most."""
MODEL = "model"
"""Stands among a trial's facets for the model that its agent reported."""
_WINDOWS = (1, 2, 4, 8)
_MOST_BEFORE = 16
_BEFORE_FOR_COST = 4
"""At most this many earlier runs for each recent one, or one odd cost would look like a change."""
_SMALLEST_COST_RATIO = 1.05
"""Caching alone moves costs a little from day to day."""
_RUNS_TO_RECOVER = 4
_WORTH_A_TEST = 2.5
"""The z below which the exact test, which is slow, is not tried. A mark needs more than 3."""
_LEAST_COST = SMALLEST_UNITS["cost_usd"]


@dataclass(frozen=True)
class Evidence:
    """The verdicts that one setup newly gave in one run, by task."""

    run: RunInfo
    setup: str
    tallies: Mapping[str, Tally]
    costs: Mapping[str, Sequence[float]]
    facets: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    agent: str | None = None
    is_variant: bool = False

    @classmethod
    def of(
        cls,
        run: RunInfo,
        setup: str,
        tallies: Mapping[str, Tally],
        costs: Mapping[str, Sequence[float]],
        examples: Mapping[str, TrialRecord],
    ) -> Self:
        """`examples` has one trial of each task."""
        facets = {task: dict(record.identity) for task, record in examples.items()}
        agent, is_variant = None, False
        for task, record in examples.items():
            agent, is_variant = record.agent, record.control is not None
            if record.model:
                facets[task][MODEL] = record.model
        return cls(run, setup, tallies, costs, facets, agent, is_variant)


class InputChange(NamedTuple):
    """A facet that had another value in an earlier run."""

    what: str
    before: str | None
    after: str | None
    run: RunInfo
    """The first run since which it has been as it is."""


@dataclass(frozen=True)
class Mark:
    """A change between two stretches of runs that chance does not explain."""

    kind: str
    """`worse`, `better`, `dearer` or `cheaper`."""
    before: Sequence[Evidence]
    after: Sequence[Evidence]
    tasks: Sequence[str]
    values: tuple[float, float]
    """The pass rate, or what a typical attempt costs, before and after."""
    p_value: float
    """Two-sided, and not adjusted."""

    def changes(self) -> list[InputChange]:
        """Return the inputs that were not the same in all these runs, the latest change first."""
        found: dict[str, InputChange] = {}
        later: dict[str, Mapping[str, str]] = {}
        since = self.after[-1].run
        for evidence in reversed([*self.before, *self.after]):
            for change in differences_between(self.tasks, evidence.facets, later):
                is_unreported = change.what == MODEL and None in (change.before, change.after)
                if change.what not in found and not is_unreported:
                    found[change.what] = InputChange(
                        change.what, change.before, change.after, since
                    )
            later, since = {**later, **evidence.facets}, evidence.run
        return list(found.values())


@dataclass(frozen=True)
class Finding:
    """What one more run of a setup has shown."""

    marks: Sequence[Mark] = ()
    still_worse: Mark | None = None
    """The drop, of this run or an earlier one, from which the setup has not recovered."""
    compared: Sequence[Evidence] = ()
    """The earlier runs that its passes were compared with, and then itself."""
    level: float = 0.0

    @property
    def could_show_a_drop(self) -> bool:
        """Whether this run would have been marked if none of its attempts had passed."""
        pairs = _pairs(self.compared[:-1], self.compared[-1:])
        looks = sum(window < len(self.compared) for window in _WINDOWS)
        return bool(pairs) and stats.shows_total_loss(list(pairs.values()), self.level / looks / 2)

    @property
    def has_earlier(self) -> bool:
        """Whether there was a run to compare this one with."""
        return len(self.compared) > 1


class Watch:
    """Takes runs in their order."""

    def __init__(self) -> None:
        self._lines: dict[str, _Line] = {}
        """By setup, with the one that ran last at the end."""

    def add(self, run: Sequence[Evidence]) -> list[Finding]:
        """Return a finding for each setup of a run."""
        setups = {new.setup for new in run}
        absent = [line for setup, line in self._lines.items() if setup not in setups]
        fresh = sum(bool(new.tallies) for new in run)
        findings = []
        for new in run:
            if not new.tallies:
                findings.append(Finding())
                continue
            line = self._lines.pop(new.setup, None) or _continued(absent, new)
            self._lines[new.setup] = line
            # Passes and cost each get half.
            findings.append(line.add(new, stats.LEVEL / (RUNS - 1) / 2 / fresh))
        return findings


def _continued(lines: Sequence["_Line"], new: Evidence) -> "_Line":
    """Start a new setup from the one that it follows. Another model gives a setup another name."""
    for line in reversed(lines):
        last = line.passes.runs[-1]
        is_same_agent = last.agent == new.agent or None in (last.agent, new.agent)
        if is_same_agent and not last.is_variant and last.tallies.keys() & new.tallies.keys():
            return replace(line, passes=line.passes.since(0), cost=line.cost.since(0))
    return _Line(_Stretch(), _Stretch())


_Sums = tuple[int, float, float]
"""How many values there are, their sum, and the sum of their squares."""


@dataclass
class _Stretch:
    """The runs since the last mark, with running sums that make each look cheap."""

    runs: list[Evidence] = field(default_factory=list)
    sums: list[dict[str, _Sums]] = field(default_factory=lambda: [{}])
    """By task: before the first run, and after each."""

    def add(self, new: Evidence, by_task: Mapping[str, _Sums]) -> None:
        sums = dict(self.sums[-1])
        for task, (count, total, squares) in by_task.items():
            n, s, q = sums.get(task, (0, 0, 0))
            sums[task] = n + count, s + total, q + squares
        self.runs.append(new)
        self.sums.append(sums)

    def since(self, start: int) -> "_Stretch":
        return _Stretch(self.runs[start:], self.sums[start:])

    def splits(self, before_for_each: int) -> Iterator[tuple[int, int]]:
        """Yield where the earlier runs start, and where the recent ones do."""
        for window in _WINDOWS:
            if (split := len(self.runs) - window) > 0:
                yield max(0, split - min(_MOST_BEFORE, before_for_each * window)), split

    def z(self, start: int, split: int) -> float:
        """Return how many standard errors apart the sides are, by permutation within tasks."""
        excess = variance = 0.0
        first, middle, nothing = self.sums[start], self.sums[split], (0, 0, 0)
        for task, (n2, s2, q2) in self.sums[-1].items():
            (n0, s0, q0), (n1, s1, _) = first.get(task, nothing), middle.get(task, nothing)
            if n0 < n1 < n2:
                size, total = n2 - n0, s2 - s0
                excess += s2 - s1 - (n2 - n1) * total / size
                spread = (q2 - q0 - total * total / size) / (size - 1)
                variance += (n1 - n0) * (n2 - n1) / size * spread
        return abs(excess) / math.sqrt(variance) if variance > 1e-9 else 0.0


@dataclass
class _Line:
    """One setup over time."""

    passes: _Stretch
    cost: _Stretch
    drop: Mark | None = None
    """It is watched until the pass rate is back where it was."""

    def add(self, new: Evidence, level: float) -> Finding:
        self.passes.add(new, {task: (n, c, c) for task, (c, n) in new.tallies.items()})
        compared = self.passes.runs[-_MOST_BEFORE - 1 :]
        marks = []
        if mark := _strongest(self.passes, _MOST_BEFORE, _in_passes, level):
            marks.append(mark)
            self.passes = self.passes.since(len(self.passes.runs) - len(mark.after))
        if any(map(any, new.costs.values())):
            self.cost.add(new, {task: _sums_of_logs(costs) for task, costs in new.costs.items()})
            if mark := _strongest(self.cost, _BEFORE_FOR_COST, _in_cost, level):
                marks.append(mark)
                self.cost = self.cost.since(len(self.cost.runs) - len(mark.after))
        still_worse = self._still_worse()
        if not still_worse and marks and marks[0].kind == "worse":
            # An old drop that has faded must not hide a new one.
            still_worse = self.drop = marks[0]
        return Finding(marks, still_worse, compared, level)

    def _still_worse(self) -> Mark | None:
        """Compare the last runs with those before a drop: one question, at the full level."""
        if self.drop is None:
            return None
        recent = self.passes.runs[-max(_RUNS_TO_RECOVER, len(self.drop.after)) :]
        now = _in_passes(self.drop.before, recent)
        if now is None or now.values[1] >= now.values[0]:
            self.drop = None
        elif now.kind == "worse" and stats.significant(now.p_value / 2):
            return self.drop
        return None


def _strongest(
    stretch: _Stretch,
    before_for_each: int,
    compare: Callable[[Sequence[Evidence], Sequence[Evidence]], Mark | None],
    level: float,
) -> Mark | None:
    """Return the clearest change that ends with the last run, if one is shown."""
    looks = [(stretch.z(*split), *split) for split in stretch.splits(before_for_each)]
    for z, start, split in sorted(looks, reverse=True):
        if z >= _WORTH_A_TEST:
            mark = compare(stretch.runs[start:split], stretch.runs[split:])
            if mark and stats.significant(mark.p_value, level / len(looks)):
                return mark
    return None


def _in_passes(before: Sequence[Evidence], after: Sequence[Evidence]) -> Mark | None:
    if not (by_task := _pairs(before, after)):
        return None
    change = in_passes(by_task.values())
    kind = "worse" if change.p.drop < change.p.rise else "better"
    rates = change.before, change.after
    return Mark(kind, before, after, list(by_task), rates, change.p.two_sided)


def _in_cost(before: Sequence[Evidence], after: Sequence[Evidence]) -> Mark | None:
    old, new = _costs(before), _costs(after)
    tasks = sorted(old.keys() & new.keys())
    samples = [Samples(old[task], new[task]) for task in tasks]
    ratio = stats.estimate_ratio(samples).ratio
    if ratio > _SMALLEST_COST_RATIO:
        kind, limit = "dearer", _SMALLEST_COST_RATIO
    elif ratio < 1 / _SMALLEST_COST_RATIO:
        kind, limit = "cheaper", 1 / _SMALLEST_COST_RATIO
    else:
        return None
    typical = geometric_mean(geometric_mean(task.before) for task in samples)
    p_value = stats.ratio_p_value(samples, limit)
    return Mark(kind, before, after, tasks, (typical, typical * ratio), p_value)


def _pairs(before: Sequence[Evidence], after: Sequence[Evidence]) -> dict[str, Pair]:
    old, new = _tallies(before), _tallies(after)
    return {task: Pair(old[task], new[task]) for task in sorted(old.keys() & new.keys())}


def _tallies(runs: Sequence[Evidence]) -> dict[str, Tally]:
    pooled: dict[str, Tally] = {}
    for run in runs:
        for task, (passed, attempts) in run.tallies.items():
            so_far = pooled.get(task, (0, 0))
            pooled[task] = Tally(so_far[0] + passed, so_far[1] + attempts)
    return pooled


def _costs(runs: Sequence[Evidence]) -> dict[str, list[float]]:
    pooled: dict[str, list[float]] = {}
    for run in runs:
        for task, costs in run.costs.items():
            pooled.setdefault(task, []).extend(max(_LEAST_COST, cost) for cost in costs)
    return pooled


def _sums_of_logs(costs: Sequence[float]) -> _Sums:
    logs = [math.log(max(_LEAST_COST, cost)) for cost in costs]
    return len(logs), sum(logs), sum(map(mul, logs, logs))
