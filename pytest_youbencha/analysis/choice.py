"""Finds the cheapest setup that is shown to pass within a margin of the best."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pytest_youbencha.analysis import findings, looks
from pytest_youbencha.analysis.change import is_within
from pytest_youbencha.analysis.findings import Evidence, Findings, Side
from pytest_youbencha.analysis.leaderboard import Leaderboard, Standing, mean_per_attempt
from pytest_youbencha.analysis.run import has_verdict
from pytest_youbencha.analysis.stats import change_interval
from pytest_youbencha.results.record import TrialRecord


@dataclass(frozen=True)
class Candidate:
    """One setup, held against all the others."""

    setup: str
    pass_rate: float
    cost_usd: float | None
    """The mean for one attempt."""
    largest_drop: float
    """A drop of more than this from the best setup is ruled out."""
    is_good_enough: bool
    """Its drop is shown to be within the margin."""
    is_too_weak: bool
    """Its drop is shown to be more than the margin."""
    attempts_needed: int | None
    """If neither is shown, the attempts a task that would show it good enough, at these rates."""


@dataclass(frozen=True)
class Choice:
    """Which setup to use."""

    margin: float
    best: str
    """The setup that passed most."""
    candidates: Sequence[Candidate]
    """The cheapest first, and those whose cost is unknown last."""
    rival: str
    """The setup that is set against the best: the chosen one, or else the cheapest other."""
    history: Sequence[Evidence]
    """Of the rival against the best, at each look."""

    @cached_property
    def findings(self) -> Findings:
        # These two were picked from every pair of setups.
        return Findings.of(self.history, math.comb(len(self.candidates), 2))

    @property
    def chosen(self) -> Candidate | None:
        """The cheapest candidate that is shown to be good enough."""
        return _cheapest_good_enough(self.candidates)

    def candidate(self, setup: str) -> Candidate:
        return next(one for one in self.candidates if one.setup == setup)


def choose(records: Sequence[TrialRecord], board: Leaderboard, margin: float) -> Choice | None:
    """Choose among the ranked setups. Return None if fewer than two of them run a model."""
    standings = [standing for standing in board.standings if standing.rank and _is_paid(standing)]
    if len(standings) < 2:
        return None
    by_setup: dict[str, list[TrialRecord]] = defaultdict(list)
    for record in records:
        by_setup[record.setup].append(record)
    trials = {standing.id: by_setup[standing.id] for standing in standings}
    earlier = max(map(looks.earlier, trials.values()), key=len)
    sides = {setup: Side.of(own) for setup, own in trials.items()}
    candidates = []
    for standing in standings:
        cost = _mean_cost(trials[standing.id], board.shared_tasks)
        candidates.append(_candidate(standing, cost, sides, margin, len(earlier) + 1))
    candidates.sort(key=lambda one: (one.cost_usd is None, one.cost_usd))
    best = standings[0].id
    others = [one for one in candidates if one.setup != best]
    rival = (_cheapest_good_enough(others) or others[0]).setup
    history = [Evidence.at(look, trials[best], trials[rival]) for look in earlier]
    history.append(Evidence.of(sides[best], sides[rival]))
    return Choice(margin, best, candidates, rival, history)


def _is_paid(standing: Standing) -> bool:
    """Say whether a setup may have run a model. Nobody can use `reference` in place of one."""
    return standing.totals.cost_usd != 0 or bool(standing.totals.tokens)


def _cheapest_good_enough(candidates: Sequence[Candidate]) -> Candidate | None:
    return next((c for c in candidates if c.is_good_enough and c.cost_usd is not None), None)


def _candidate(
    standing: Standing, cost: float | None, sides: Mapping[str, Side], margin: float, look: int
) -> Candidate:
    """Hold a setup against each other one, since the one that passed most may not be the best."""
    own = sides[standing.id]
    against = [Evidence.of(other, own) for setup, other in sides.items() if setup != standing.id]
    # Every setup but the true best has a chance of being named wrongly.
    tail, next_tail = (looks.tail(number) / len(against) for number in (look, look + 1))
    drop = max(findings.largest_drop(evidence, tail) for evidence in against)
    most = min(change_interval(list(evidence.pairs.values()), tail)[1] for evidence in against)
    is_good_enough, is_too_weak = is_within(drop, margin), most < -margin
    needed = None
    if not (is_good_enough or is_too_weak):
        each = [findings.attempts_to_rule_out(evidence, margin, next_tail) for evidence in against]
        needed = None if None in each else max(filter(None, each))
    assert standing.score.pass_rate is not None
    return Candidate(
        standing.id,
        standing.score.pass_rate,
        cost,
        largest_drop=drop,
        is_good_enough=is_good_enough,
        is_too_weak=is_too_weak,
        attempts_needed=needed,
    )


def _mean_cost(records: Sequence[TrialRecord], tasks: Sequence[str]) -> float | None:
    """Return what an attempt costs, if some attempt with a verdict at each task tells."""
    priced: dict[str, list[TrialRecord]] = defaultdict(list)
    for record in records:
        if record.cost_usd is not None:
            priced[record.task].append(record)
    cells = [priced[task] for task in tasks]
    if not all(any(map(has_verdict, cell)) for cell in cells):
        return None
    return mean_per_attempt(cells, "cost_usd")
