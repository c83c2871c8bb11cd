"""Ranks setups on the tasks that they share."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from pytest_youbencha.analysis import stats
from pytest_youbencha.analysis.measures import PAID_FOR
from pytest_youbencha.analysis.run import by_cell, has_verdict, tallies
from pytest_youbencha.analysis.stats import Tally
from pytest_youbencha.results.record import TrialRecord

Cells = Mapping[str, Sequence[TrialRecord]]
"""One setup's trials, by task."""


@dataclass(frozen=True)
class Totals:
    """Sums over trials, errors included. A sum is None unless all of it is known."""

    trials: int
    passed: int
    failed: int
    errors: int
    not_run: int
    reused: int
    cost_usd: float | None
    known_cost_usd: float
    judge_cost_usd: float | None
    tokens: int | None

    @classmethod
    def of(cls, records: Sequence[TrialRecord]) -> "Totals":
        outcomes = Counter(record.outcome for record in records)
        ran = [record for record in records if record.outcome != "not_run"]
        tokens = _sum(record.tokens for record in ran)
        return cls(
            trials=len(ran),
            passed=outcomes["passed"],
            failed=outcomes["failed"],
            errors=outcomes["error"],
            not_run=outcomes["not_run"],
            reused=sum(record.reused for record in ran),
            cost_usd=_sum(record.cost_usd for record in ran),
            known_cost_usd=math.fsum(record.cost_usd or 0 for record in ran),
            judge_cost_usd=_sum(record.judge_cost_usd for record in ran),
            tokens=None if tokens is None else int(tokens),
        )


@dataclass(frozen=True)
class SetupScore:
    """Over the attempts with a verdict on the tasks that count. Each task weighs the same."""

    tasks: int = 0
    scored_attempts: int = 0
    scored_passes: int = 0
    pass_rate: float | None = None
    interval: tuple[float, float] | None = None
    standard_error: float | None = None
    pass_at_k: dict[int, float] = field(default_factory=dict)
    pass_all_k: dict[int, float] = field(default_factory=dict)
    mean_cost_usd: float | None = None
    cost_per_solved_usd: float | None = None
    mean_tokens: float | None = None
    mean_lines_changed: float | None = None
    mean_seconds: float | None = None


@dataclass(frozen=True)
class Standing:
    """One setup's line of the leaderboard."""

    id: str
    totals: Totals
    score: SetupScore
    rank: int | None = None
    """None for a setup with no verdict or too many errors, and for all when no task is shared."""
    has_too_many_errors: bool = False
    """The attempts that would have failed may be those that ended in errors."""


@dataclass(frozen=True)
class TopTwo:
    """Whether the best setup can be told from the second."""

    first: str
    second: str
    p_value: float
    """Two-sided."""
    told_apart: bool


@dataclass(frozen=True)
class Leaderboard:
    """The setups of a run, ranked on the tasks that they share."""

    standings: Sequence[Standing]
    """Best first."""
    shared_tasks: Sequence[str]
    other_tasks: Sequence[str]
    top_two: TopTwo | None

    @property
    def is_ranked(self) -> bool:
        """Whether two setups have verdicts on the same task."""
        return self.top_two is not None

    @property
    def k(self) -> int:
        """The most attempts for which every scored setup has a pass@k."""
        return min((len(s.score.pass_at_k) for s in self.standings if s.score.tasks), default=0)


def leaderboard(records: Sequence[TrialRecord]) -> Leaderboard:
    cells, counted = by_cell(records), tallies(records)
    unreliable = _with_too_many_errors(cells)
    measured = [set(tasks) for setup, tasks in counted.items() if tasks and setup not in unreliable]
    shared = set.intersection(*measured) if measured else set()
    standings = []
    for setup, tasks in cells.items():
        scored = {task: t for task, t in counted[setup].items() if not shared or task in shared}
        totals = Totals.of([record for cell in tasks.values() for record in cell])
        standings.append(Standing(setup, totals, _score(scored, tasks), None, setup in unreliable))
    standings.sort(key=lambda standing: standing.id)
    if shared:
        standings.sort(key=_merit)
        for place, standing in enumerate(standings):
            if standing.score.tasks and not standing.has_too_many_errors:
                standings[place] = replace(standing, rank=place + 1)
    best = [standing.id for standing in standings[:2] if standing.rank]
    top_two = None
    if len(best) == 2:
        pairs = [stats.Pair(counted[best[1]][task], counted[best[0]][task]) for task in shared]
        chance = stats.p_values(pairs).two_sided
        top_two = TopTwo(best[0], best[1], chance, stats.significant(chance))
    others = {task for tasks in cells.values() for task in tasks}.difference(shared)
    return Leaderboard(standings, sorted(shared), sorted(others), top_two)


def _with_too_many_errors(cells: Mapping[str, Cells]) -> set[str]:
    """Return the setups that end in errors more often than the soundest one, beyond bad luck.

    So does one whose attempts mostly end in errors, however few they are, unless all setups' do.
    """
    verdicts: dict[str, dict[str, Tally]] = {}
    for setup, tasks in cells.items():
        for task, cell in tasks.items():
            if ran := sum(record.outcome != "not_run" for record in cell):
                verdicts.setdefault(setup, {})[task] = Tally(sum(map(has_verdict, cell)), ran)
    rates = {setup: stats.pass_rate(tasks.values()) for setup, tasks in sorted(verdicts.items())}
    if len(rates) < 2:
        return set()
    soundest = max(rates, key=rates.__getitem__)
    found = set()
    for setup, own in verdicts.items():
        if not 0 < rates[setup] < rates[soundest]:
            continue
        other = verdicts[soundest]
        pairs = [stats.Pair(other[task], own[task]) for task in own if task in other]
        is_shown = stats.significant(stats.p_values(pairs).drop, stats.TAIL / (len(rates) - 1))
        if is_shown or rates[setup] < 0.5 <= rates[soundest]:
            found.add(setup)
    return found


def _score(scored: Mapping[str, Tally], cells: Cells) -> SetupScore:
    if not scored:
        return SetupScore()
    tasks = list(scored.values())
    counted = [cells[task] for task in scored]

    rate = stats.pass_rate(tasks)
    return SetupScore(
        tasks=len(tasks),
        scored_attempts=sum(task.attempts for task in tasks),
        scored_passes=sum(task.passed for task in tasks),
        pass_rate=rate,
        interval=stats.interval(tasks),
        standard_error=stats.standard_error(tasks),
        pass_at_k=stats.pass_at_k(tasks),
        pass_all_k=stats.pass_all_k(tasks),
        mean_cost_usd=mean_per_attempt(counted, "cost_usd"),
        cost_per_solved_usd=_cost_per_solved(counted, rate),
        mean_tokens=mean_per_attempt(counted, "tokens"),
        mean_lines_changed=mean_per_attempt(counted, "lines_changed"),
        mean_seconds=mean_per_attempt(counted, "seconds"),
    )


def mean_per_attempt(cells: Sequence[Sequence[TrialRecord]], measure: str) -> float | None:
    """Return the mean for one attempt. Where errors count, each is at least a usual attempt."""
    means = []
    for cell in cells:
        values = [getattr(record, measure) for record in cell if has_verdict(record)]
        if None in values:
            return None
        if measure in PAID_FOR:
            usual = fmean(values)
            values += [max(usual, getattr(r, measure) or 0) for r in cell if r.outcome == "error"]
        means.append(fmean(values))
    return fmean(means)


def _cost_per_solved(cells: Sequence[Sequence[TrialRecord]], rate: float) -> float | None:
    """Return what one pass costs, with all that was spent on errors."""
    per_verdict = []
    for cell in cells:
        spent = Totals.of(cell).cost_usd
        if spent is None:
            return None
        per_verdict.append(spent / sum(map(has_verdict, cell)))
    return fmean(per_verdict) / rate if rate else None


def _merit(standing: Standing) -> list[float]:
    """Return the sort key: pass rate, cost, tokens, lines and time. What is unknown comes last."""
    score = standing.score
    figures = (
        standing.has_too_many_errors or not score.tasks,
        None if score.pass_rate is None else -score.pass_rate,
        score.mean_cost_usd,
        score.mean_tokens,
        score.mean_lines_changed,
        score.mean_seconds,
    )
    return [math.inf if figure is None else round(figure, 9) for figure in figures]


def _sum(values: Iterable[float | None]) -> float | None:
    """Return a sum, or None if any part of it is unknown."""
    listed = list(values)
    return None if None in listed else math.fsum(value or 0 for value in listed)
