"""A small seeded run of `benchmarks/suggest_simulation.py`, and the rule's edges."""

import pytest

from benchmarks import suggest_simulation as simulation
from pytest_youbencha.analysis.comparison import of_variants
from pytest_youbencha.analysis.confirmation import Confirmation
from pytest_youbencha.results.record import TrialRecord

OUTCOMES = {"+": "passed", "-": "failed", "!": "error"}


def gain(before, after, tasks=1, cost=1.0, margin=0.1):
    """`before` and `after` have a sign for each attempt at each task."""
    records = [
        TrialRecord(
            f"{task}{side}{n}",
            str(task),
            side,
            n,
            OUTCOMES[sign],
            cost_usd=factor * (1 + n / 100),
            control=control,
        )
        for task in range(tasks)
        for side, signs, factor, control in (("a", before, 1, None), ("b", after, cost, "a"))
        for n, sign in enumerate(signs, 1)
    ]
    return Confirmation.of(of_variants(records)[0], margin).gain


def test_an_edit_that_does_nothing_is_seldom_confirmed():
    assert simulation.simulate(simulation.Case("", tasks=12), 100)[None] >= 95


def test_an_edit_that_is_worth_30_points_is_mostly_confirmed():
    assert simulation.simulate(simulation.Case("", simulation.mends_some_tasks), 40)["passes"] >= 28


def test_a_gain_in_passes_needs_half_the_usual_level():
    assert gain("---", "+++") is None
    assert gain("----", "++++") == "passes"


@pytest.mark.parametrize(
    ("after", "tasks", "expected"),
    [("+" * 10, 10, "cost"), ("+" * 8 + "--", 10, None), ("+" * 10, 1, None)],
)
def test_a_saving_counts_only_if_a_drop_of_the_margin_is_ruled_out(after, tasks, expected):
    assert gain("+" * 10, after, tasks, cost=0.5) == expected


def test_errors_in_place_of_failures_confirm_nothing():
    assert gain("+++-----", "+++!!!!!", tasks=4) is None
