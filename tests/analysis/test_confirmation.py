"""A small seeded run of `benchmarks/suggest_simulation.py`, and the rule's edges."""

from dataclasses import replace

import pytest

from benchmarks import suggest_simulation as simulation
from pytest_youbencha.analysis.adherence import confirms
from pytest_youbencha.analysis.answer import answer_of
from pytest_youbencha.analysis.comparison import of_variants
from pytest_youbencha.analysis.confirmation import Confirmation
from pytest_youbencha.core.trial import WORKING_TREE
from pytest_youbencha.reports.ablation_view import PruningView
from pytest_youbencha.reports.suggestion import SuggestionView
from pytest_youbencha.results.record import TrialRecord
from tests.analysis.samples import report

OUTCOMES = {"+": "passed", "-": "failed", "!": "error"}


def attempts(before, after, tasks=1, cost=1.0):
    """`before` and `after` have a sign for each attempt at each task."""
    return [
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


def gain(before, after, tasks=1, cost=1.0):
    return Confirmation.of(of_variants(attempts(before, after, tasks, cost))[0], 0.1).gain


def suggestion(run):
    found = Confirmation.of(run.comparisons[0], run.margin, run.gate)
    view = SuggestionView("writer", ["one"], ["two"], True, confirmation=found, uses=1)
    return " ".join([view.sentence, *view.support()])


def pruning(run):
    view = PruningView("AGENTS.md", "judge", 1, 1, [], [], run.margin, b"a patch", run)
    return " ".join([view.sentence, *view.support()])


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


def test_the_test_of_a_patch_does_not_advise_more_attempts_of_the_first_round():
    records = attempts("+++-", "+++-", tasks=10)
    assert "--yb-attempts" in " ".join(answer_of(report(records, against="HEAD")).lines())
    run = report(records, against=WORKING_TREE)
    assert "--yb-attempts" not in " ".join(answer_of(run).lines())
    assert "More --confirm-attempts" in pruning(run)


def test_an_edit_that_is_called_better_and_is_not_confirmed_gets_the_reason():
    run = report(attempts("---", "+++"), against=WORKING_TREE)
    assert "is better" in answer_of(run).sentence
    assert suggestion(run).startswith("Not confirmed")
    assert 'calls the edit "better" at the usual level' in suggestion(run)
    assert "needs p = 0.025 or less, where this has p = 0.05." in suggestion(run)


def test_an_edit_that_passes_less_is_not_said_to_help():
    said = suggestion(report(attempts("++++", "----"), against=WORKING_TREE))
    assert ("fewer attempts pass" in said, "may still help" in said) == (True, False)


@pytest.mark.parametrize("view", [suggestion, pruning])
@pytest.mark.parametrize(
    ("floor", "limit", "cost", "row"), [(0.9, None, 1, "min-pass-rate"), (None, 0.1, 2, "cost-b")]
)
def test_a_row_of_the_gate_that_fails_is_the_cause_of_no_patch(view, floor, limit, cost, row):
    records = attempts("+---", "+++-", tasks=5, cost=cost)
    assert suggestion(report(records, against=WORKING_TREE)).startswith("Confirmed")
    records = [replace(record, min_pass_rate=floor) for record in records]
    said = view(report(records, against=WORKING_TREE, max_cost_increase=limit))
    assert said.startswith("Not confirmed")
    assert f"The gate did not hold: {row}: " in said


@pytest.mark.parametrize(("less", "is_within"), [(0, True), (1e-9, False)])
def test_the_answer_the_choice_and_both_confirmations_agree_at_the_margin(less, is_within):
    records = attempts("+++-", "+++-", tasks=10, cost=0.5)
    [comparison] = of_variants(records)
    margin = comparison.findings.largest_drop - less
    models = report([replace(record, control=None) for record in records], margin=margin)
    assert [
        "keeps the passes" in answer_of(report(records, margin=margin)).sentence,
        models.choice.candidate("b").is_good_enough,
        confirms(comparison, margin),
        Confirmation.of(comparison, margin).gain == "cost",
    ] == [is_within] * 4
