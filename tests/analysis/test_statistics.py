"""Published values, and scipy as the oracle."""

import itertools
import math
import random

import numpy
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import gate_simulation
from pytest_youbencha.analysis import stats
from pytest_youbencha.analysis.stats import Pair, Tally

# tau-bench, airline, gpt-4o: how many of 50 tasks passed 0 to 4 of 4 attempts.
TAU_BENCH = [Tally(c, 4) for c, tasks in enumerate([14, 12, 10, 4, 10]) for _ in range(tasks)]


def tallies(most=12):
    return st.integers(1, most).flatmap(lambda n: st.builds(Tally, st.integers(0, n), st.just(n)))


def pairs(most_tasks=12):
    return st.lists(st.builds(Pair, tallies(), tallies()), min_size=1, max_size=most_tasks)


def convolved(tasks):
    chances = numpy.ones(1)
    for a, b in tasks:
        drawn = (a.attempts + b.attempts, a.passed + b.passed, b.attempts)
        chances = numpy.convolve(chances, scipy.stats.hypergeom.pmf(range(b.attempts + 1), *drawn))
    seen = sum(b.passed for _, b in tasks)
    return [max(stats.SMALLEST_P, tail.sum()) for tail in (chances[: seen + 1], chances[seen:])]


@pytest.mark.parametrize(
    ("passed", "attempts", "published"),
    [
        (81, 263, (0.2553, 0.3662)),
        (15, 148, (0.0624, 0.1605)),
        (0, 20, (0, 0.1611)),
        (1, 29, (0.0061, 0.1718)),
    ],
)
def test_the_interval_of_one_task_is_newcombes(passed, attempts, published):
    assert stats.interval([Tally(passed, attempts)]) == pytest.approx(published, abs=5e-5)


def test_tau_bench_gives_its_published_values():
    assert stats.pass_all_k(TAU_BENCH) == pytest.approx(
        {1: 0.42, 2: 0.273, 3: 0.22, 4: 0.2}, abs=5e-4
    )
    assert stats.pass_at_k(TAU_BENCH) == pytest.approx(
        {1: 0.42, 2: 0.5667, 3: 0.66, 4: 0.72}, abs=5e-5
    )
    assert stats.standard_error(TAU_BENCH) == pytest.approx(0.0522, abs=5e-5)


def test_the_interval_follows_the_error_by_task_and_not_the_pooled_one():
    low, high = stats.interval(TAU_BENCH)
    assert (high - low) / 2 == pytest.approx(1.96 * 0.0522, rel=0.02)


@pytest.mark.parametrize(
    ("tasks", "published"),
    [
        ([Pair(Tally(10, 10), Tally(4, 10))], 0.005418),
        ([Pair(Tally(10, 10), Tally(8, 10))], 0.236842),
        ([Pair(Tally(1, 1), Tally(0, 1))] * 9 + [Pair(Tally(0, 1), Tally(1, 1))], 0.010742),
    ],
)
def test_the_exact_test_gives_the_known_values(tasks, published):
    assert stats.p_values(tasks).drop == pytest.approx(published, abs=5e-7)


def test_five_wins_to_none_is_not_a_two_sided_difference():
    assert stats.p_values([Pair(Tally(0, 1), Tally(1, 1))] * 5).two_sided == pytest.approx(0.0625)


def test_exactly_one_in_twenty_is_significant():
    assert stats.significant(stats.p_values([Pair(Tally(3, 3), Tally(0, 3))]).drop)


@given(tallies(300))
def test_wilson_agrees_with_scipy(tally):
    expected = scipy.stats.binomtest(*tally).proportion_ci(method="wilson")
    assert stats.interval([tally]) == pytest.approx(tuple(expected), abs=1e-12)


@given(st.lists(tallies(), min_size=2, max_size=30))
def test_several_tasks_are_worth_between_their_number_and_that_of_their_attempts(tasks):
    assert len(tasks) - 1e-9 <= stats.effective_size(tasks) <= sum(n for _, n in tasks) + 1e-9
    low, high = stats.interval(tasks)
    assert 0 <= low <= stats.pass_rate(tasks) <= high <= 1
    assert high > low
    assert stats.standard_error(tasks) == pytest.approx(
        scipy.stats.sem([t.rate for t in tasks]), abs=1e-12
    )


def test_more_attempts_at_tasks_that_always_or_never_pass_add_nothing():
    assert stats.effective_size([Tally(50, 50), Tally(0, 50), Tally(50, 50)]) == pytest.approx(3)


@given(st.lists(tallies(), min_size=1, max_size=4))
def test_pass_at_k_agrees_with_scipy(tasks):
    ks = range(1, min(n for _, n in tasks) + 1)
    none = numpy.mean([scipy.stats.hypergeom.pmf(0, n, c, ks) for c, n in tasks], axis=0)
    every = numpy.mean([scipy.stats.hypergeom.pmf(ks, n, c, ks) for c, n in tasks], axis=0)
    assert stats.pass_at_k(tasks) == pytest.approx(dict(zip(ks, 1 - none, strict=True)), abs=1e-12)
    assert stats.pass_all_k(tasks) == pytest.approx(dict(zip(ks, every, strict=True)), abs=1e-12)


@given(tallies(60), tallies(60))
def test_one_task_is_fishers_test(before, after):
    table = [[c, n - c] for c, n in (after, before)]
    expected = [scipy.stats.fisher_exact(table, side).pvalue for side in ("less", "greater")]
    assert stats.p_values([Pair(before, after)]) == pytest.approx(expected, rel=1e-9, abs=1e-20)


@given(st.integers(0, 40), st.integers(1, 40), st.integers(0, 20))
def test_one_attempt_a_task_is_mcnemars_test(won, lost, tied):
    yes, no = Tally(1, 1), Tally(0, 1)
    tasks = [Pair(no, yes)] * won + [Pair(yes, no)] * lost + [Pair(yes, yes), Pair(no, no)] * tied
    expected = scipy.stats.binomtest(won, won + lost, alternative="less").pvalue
    assert stats.p_values(tasks).drop == pytest.approx(expected, rel=1e-9)


@given(pairs())
def test_several_tasks_agree_with_scipys_distributions_added_up(tasks):
    assert stats.p_values(tasks) == pytest.approx(convolved(tasks), rel=1e-9, abs=0)


def test_dropping_negligible_chances_does_not_change_a_large_runs_p_value():
    rng = random.Random(1)
    before, after = (gate_simulation.attempt(rng, [rate] * 600, 4) for rate in (0.6, 0.52))
    tasks = list(map(Pair, before, after))
    assert stats.p_values(tasks) == pytest.approx(convolved(tasks), rel=1e-8, abs=0)


def test_a_p_value_is_never_zero():
    assert stats.p_values([Pair(Tally(4, 4), Tally(0, 4))] * 500) == (stats.SMALLEST_P, 1)


def test_holm_steps_down_and_keeps_the_order():
    assert stats.holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


@pytest.mark.parametrize("passed", [2, 5, 10])
@pytest.mark.parametrize("attempts", [3, 10, 25])
def test_the_detectable_drop_is_the_smallest_that_fishers_test_finds(passed, attempts):
    def found(kept):
        table = [[kept, attempts - kept], [passed, 10 - passed]]
        return scipy.stats.fisher_exact(table, "less").pvalue <= 0.05

    drops = [passed / 10 - kept / attempts for kept in range(attempts + 1) if found(kept)]
    drop = stats.detectable_drop([Pair(Tally(passed, 10), Tally(0, attempts))], 0.05)
    assert drop == pytest.approx(min(drops, default=None))


@given(pairs(6))
def test_some_drop_is_detectable_exactly_when_a_total_loss_is(tasks):
    drop = stats.detectable_drop(tasks, 0.05)
    assert (drop is not None) == stats.shows_total_loss(tasks, 0.05)
    assert drop is None or drop <= stats.pass_rate(pair.before for pair in tasks) + 1e-12


@pytest.mark.parametrize("chance", [0.2, 0.5, 0.9])
def test_with_no_change_the_exact_chance_of_a_false_alarm_is_within_the_level(chance):
    weights = scipy.stats.binom.pmf(range(5), 4, chance)
    alarms = sum(
        math.prod(weights[c] for c in (a, b, c, d))
        for a, b, c, d in itertools.product(range(5), repeat=4)
        if stats.significant(
            stats.p_values([Pair(Tally(a, 4), Tally(b, 4)), Pair(Tally(c, 4), Tally(d, 4))]).drop
        )
    )
    assert 0 < alarms <= 0.05


@pytest.mark.parametrize("kind", gate_simulation.POPULATIONS)
@pytest.mark.parametrize(("tasks", "attempts"), [(1, 5), (5, 3), (20, 4)])
def test_the_simulation_meets_its_targets(kind, tasks, attempts):
    rng, population = random.Random(1), gate_simulation.POPULATIONS[kind]
    assert gate_simulation.false_alarms(rng, population, tasks, attempts, 1, 500) <= 0.05
    assert gate_simulation.coverage(rng, population, tasks, attempts, 2000) >= 0.93
