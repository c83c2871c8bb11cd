"""The change in passes and in cost between two sides, and what a planned run can show."""

import math
from dataclasses import replace

import numpy
import pytest
import scipy.stats

from pytest_youbencha.analysis import change, stats
from pytest_youbencha.analysis.stats import Pair, Samples, Tally
from tests.analysis.samples import priced
from tests.reports.samples import trials


def cost(before, after):
    return change.in_cost(change.sides_of(priced("a", before), priced("b", after)))


def test_tasks_that_never_varied_rule_out_what_an_exact_bound_does():
    found = change.in_passes([Pair(Tally(4, 4), Tally(4, 4))] * 20)
    exact = 1 - scipy.stats.binomtest(80, 80).proportion_ci().low
    assert exact < found.largest_drop < exact + 0.005


def test_the_interval_of_many_attempts_is_the_normal_one():
    found = change.in_passes([Pair(Tally(6000, 10_000), Tally(5000, 10_000))])
    reach = 1.96 * math.sqrt((0.24 + 0.25) / 10_000)
    assert found.interval == pytest.approx((-0.1 - reach, -0.1 + reach), abs=3e-4)


def test_one_attempt_a_task_is_not_taken_for_certainty():
    won, lost = Pair(Tally(0, 1), Tally(1, 1)), Pair(Tally(1, 1), Tally(0, 1))
    assert change.in_passes([won, lost] * 10).largest_drop > 0.4


def test_a_task_is_paired_only_where_both_sides_have_a_verdict():
    before = trials("a", {"x": "PF", "y": "PP", "z": "P"})
    after = trials("b", {"x": "FE", "y": "EE"})
    assert change.pairs_of(before, after) == {"x": Pair(Tally(1, 2), Tally(0, 1))}
    assert [len(s.after.errors) for s in change.sides_of(before, after).values()] == [1, 2]


def test_the_p_value_of_a_ratio_is_near_that_of_every_permutation():
    rng = numpy.random.default_rng(0)
    before, after = rng.normal(0, 0.3, 8), rng.normal(0.25, 0.3, 8)
    exact = scipy.stats.permutation_test(
        (before, after), lambda a, b, axis: b.mean(axis) - a.mean(axis), n_resamples=20_000
    )
    samples = [Samples(numpy.exp(before), numpy.exp(after))]
    assert stats.ratio_p_value(samples) == pytest.approx(exact.pvalue, rel=0.1)
    for bound in stats.estimate_ratio(samples).interval:
        assert stats.ratio_p_value(samples, bound) == pytest.approx(0.05)


def test_equal_costs_are_no_change_and_unknown_or_free_ones_have_no_ratio():
    assert cost({"x": [0.1 + 0.2] * 5}, {"x": [0.3] * 5}).p_value == 1
    assert cost({"x": [1] * 5}, {"x": [None] * 5}) is None
    assert cost({"x": [0] * 5}, {"x": [1] * 5}) is None


def test_one_costly_error_is_in_the_ratio_and_is_no_finding():
    usual = {task: [1, 1.01, 1.02, 1.03] for task in "abcde"}
    after = priced("b", usual)
    after[0] = replace(after[0], outcome="error", cost_usd=20)
    found = change.in_cost(change.sides_of(priced("a", usual), after))
    assert found.ratio > 1.9
    assert found.p_value > 0.2


def test_the_reach_of_20_tasks_with_4_attempts_is_what_real_results_give():
    found = change.reach(20, 4)
    assert 0.09 < found.rules_out < 0.11
    assert 0.12 < found.detects < 0.15
    assert 0.13 < found.cost < 0.15
    assert change.reach(1, 2) == (1, 1, None)


@pytest.mark.parametrize(("tasks", "margin"), [(1, 0.1), (7, 0.2), (20, 0.1), (30, 0.05)])
def test_the_attempts_for_a_margin_are_the_fewest_that_reach_it(tasks, margin):
    attempts = change.attempts_for(tasks, margin)
    assert change.reach(tasks, attempts).rules_out <= margin
    assert change.reach(tasks, attempts - 1).rules_out > margin
