"""A small, seeded version of the simulation behind the answer's figures."""

import random

import pytest

from benchmarks import answer_simulation as simulation


@pytest.fixture
def rng():
    return random.Random(1)


@pytest.mark.parametrize("worsen", simulation.DROPS)
def test_the_interval_covers_the_true_change_at_every_look(rng, worsen):
    assert simulation.coverage(rng, 20, 4, worsen, 0.1, 400)[1] >= 0.94


def test_extending_a_run_keeps_false_alarms_within_the_level_and_would_not_by_itself(rng):
    first, ever, unadjusted = simulation.falsely_worse(rng, 20, 4, 1000)
    assert 0 < first <= ever <= 0.05 < unadjusted


def test_a_setup_that_is_worse_by_the_margin_is_rarely_chosen_and_an_equal_one_often(rng):
    assert simulation.wrongly_chosen(rng, 20, 2, 1, 100)[1] <= 0.05
    assert simulation.wrongly_chosen(rng, 20, 4, 1, 20, drop=0)[1] >= 0.7


def test_equal_setups_rarely_differ_in_cost_or_behaviour(rng):
    found = simulation.false_findings(rng, 6, 2, 150, habits=8)
    assert found["cost"][1] <= 0.05
    assert found["behaviour"][1] <= 0.05
