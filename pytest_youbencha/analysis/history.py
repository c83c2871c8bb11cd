"""A project's runs by date: each setup's pass rate and cost, and the changes that are shown."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

from pytest_youbencha.analysis import stats
from pytest_youbencha.analysis.marks import Evidence, Finding, Watch
from pytest_youbencha.analysis.run import by_cell, has_verdict, tally
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.store.runs import RecordedRun, RunInfo

_EXPERIMENTS = ("ablate", "patch")
"""A run with one of these options tries instructions that the project never had."""
_STUDENT = (12.706, 4.303, 3.182, 2.776)


class Figure(NamedTuple):
    value: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Point:
    """One setup in one run."""

    evidence: Evidence
    tasks: frozenset[str]
    """All that it tried, with those that were reused or ended in errors."""
    reused: int
    errors: int
    finding: Finding

    @property
    def setup(self) -> str:
        return self.evidence.setup

    def pass_rate(self, tasks: Iterable[str]) -> Figure | None:
        known = self.evidence.tallies
        if tallies := [known[task] for task in tasks if task in known]:
            return Figure(stats.pass_rate(tallies), stats.interval(tallies))
        return None

    def cost(self, tasks: Iterable[str]) -> Figure | None:
        known = self.evidence.costs
        return mean_cost([known[task] for task in tasks if task in known])


@dataclass(frozen=True)
class PastRun:
    info: RunInfo
    is_recorded: bool
    is_whole: bool
    trials: int
    points: Sequence[Point]


@dataclass(frozen=True)
class History:
    runs: Sequence[PastRun]
    """Oldest first."""
    shared_tasks: Sequence[str]
    experiments: int
    """How many runs were left out, as their instruction files were not the project's."""

    @classmethod
    def of(cls, recorded: Iterable[RecordedRun]) -> "History":
        """Go through runs from the oldest on. A later run never changes an earlier one's marks."""
        watch, runs, experiments = Watch(), [], 0
        for run in recorded:
            if any(run.info.options.get(option) for option in _EXPERIMENTS):
                experiments += 1
            elif points := list(_points(run, watch)):
                runs.append(
                    PastRun(run.info, run.is_recorded, run.is_whole, len(run.trials), points)
                )
        return cls(runs, _shared_tasks(runs), experiments)


def mean_cost(tasks: Sequence[Sequence[float]]) -> Figure | None:
    """Return the mean cost of an attempt, with each task weighing the same.

    As for the pass rate, the interval's unit is the task, or the attempt if there is one task.
    Costs are skewed, so it is Student's on the scale of logarithms.
    """
    if not tasks:
        return None
    units = tasks[0] if len(tasks) == 1 else [fmean(costs) for costs in tasks]
    mean = fmean(units)
    if len(units) < 2 or not mean:
        return Figure(mean, None)
    variance = math.fsum((unit - mean) ** 2 for unit in units) / (len(units) - 1)
    error = math.sqrt(variance / len(units))
    factor = math.exp(_student(len(units) - 1) * error / mean)
    return Figure(mean, (mean / factor, mean * factor))


def _student(freedom: int) -> float:
    """Return the 97.5% point of Student's distribution, to within 1%."""
    if freedom <= len(_STUDENT):
        return _STUDENT[freedom - 1]
    z = stats.z_of(stats.TAIL)
    return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)


def _points(run: RecordedRun, watch: Watch) -> Iterator[Point]:
    by_setup = dict(sorted(by_cell(run.trials).items()))
    evidence = [_evidence(run.info, setup, tasks) for setup, tasks in by_setup.items()]
    # Quick failures end first, and a stopping rule stops at an extreme.
    findings = watch.add(evidence) if run.is_whole else [Finding()] * len(evidence)
    for new, finding, tasks in zip(evidence, findings, by_setup.values(), strict=True):
        records = [record for attempts in tasks.values() for record in attempts]
        reused = sum(record.reused for record in records)
        errors = sum(record.outcome == "error" and not record.reused for record in records)
        yield Point(new, frozenset(tasks), reused, errors, finding)


def _evidence(run: RunInfo, setup: str, tasks: Mapping[str, Sequence[TrialRecord]]) -> Evidence:
    """Gather the verdicts whose agent ran in this very run."""
    tallies, costs, examples = {}, {}, {}
    for task, attempts in tasks.items():
        fresh = [record for record in attempts if has_verdict(record) and not record.reused]
        if counted := tally(fresh):
            tallies[task], examples[task] = counted, fresh[-1]
        if known := [record.cost_usd for record in fresh if record.cost_usd is not None]:
            costs[task] = known
    return Evidence.of(run, setup, tallies, costs, examples)


def _shared_tasks(runs: Sequence[PastRun]) -> list[str]:
    """Return the tasks that the runs share.

    A run of a few tasks would leave next to none. So this starts from the tasks that most runs
    have, and a run narrows them only while half of them remain.
    """
    whole = [run for run in runs if run.is_whole] or runs
    tried = [frozenset().union(*(point.tasks for point in run.points)) for run in whole]
    if not tried:
        return []
    counts = Counter(task for tasks in tried for task in tasks)
    usual = {task for task, count in counts.items() if 2 * count > len(tried)}
    if 2 * len(usual) < median(map(len, tried)):
        # The runs fall into groups with other tasks, and the user cares for today's.
        recent = tried[len(tried) // 2 - 1 :]
        usual = set(sorted(recent, key=len)[-1])
    shared = set(usual)
    for tasks in sorted(tried, key=lambda tasks: -len(tasks & usual)):
        if 2 * len(shared & tasks) >= len(usual):
            shared &= tasks
    return sorted(shared)
