"""A gate counts all that happened: what errors cost, and on which side they fell."""

import json
from dataclasses import replace

import pytest

from pytest_youbencha.analysis.run import Baseline, Rules
from pytest_youbencha.reports.view import RunView
from tests.analysis.samples import report, rows, sides, written
from tests.reports.samples import trials, yb_report

FOUR = {"a": "PPPP", "b": "PPPP"}
LIMITS = {"against": "main", "max_errors": 2, "max_cost_increase": 0.25}


def costing(records, error, usual=1):
    """The control's attempts cost $1, the variant's `usual`, and each error `error`."""

    def cost(record):
        if record.outcome == "error":
            return error
        return usual if record.control else 1

    return [replace(r, cost_usd=cost(r), tokens=cost(r)) for r in records]


@pytest.mark.parametrize("after", [{"a": "PPPE", "b": "PPEP"}, {"a": "PPPP", "b": "EPPE"}])
def test_two_crashes_of_a_hundred_dollars_count_in_the_limit_the_ratios_and_the_ranks(after):
    records = costing(sides(FOUR, after), error=100)
    row = rows(records, **LIMITS)["cost-after"]
    assert (row.status, "costs 25.75 times as much" in row.message) == ("failed", True)
    whole = report(records, **LIMITS)
    ratios = whole.comparisons[0].ratios
    assert (ratios["cost_usd"].ratio, ratios["tokens"].ratio) == pytest.approx((25.75, 25.75))
    best, worst = whole.leaderboard.standings
    assert (best.id, worst.totals.cost_usd, worst.score.mean_cost_usd) == ("before", 206, 25.75)
    assert worst.score.cost_per_solved_usd > 25.75


def test_the_cost_counts_where_a_tasks_only_attempt_is_an_error():
    once = dict.fromkeys("abcdefgh", "P")
    records = costing(sides(once, once | {"h": "E"}), error=100)
    assert rows(records, **LIMITS)["cost-after"].status == "failed"


@pytest.mark.parametrize("error", [0, 0.01, 1, None])
@pytest.mark.parametrize(("usual", "status"), [(1, "passed"), (2, "failed")])
def test_a_cheap_error_neither_hides_a_rise_nor_makes_one(error, usual, status):
    records = costing(sides(FOUR, {"a": "PPPE", "b": "PPPE"}), error, usual)
    row = rows(records, **LIMITS)["cost-after"]
    assert (row.status, row.properties["ratio"]) == (status, pytest.approx(usual))


def test_an_error_of_unknown_cost_is_not_taken_as_free():
    records = costing(sides(FOUR, {"a": "PPPE", "b": "PPPE"}), error=None)
    assert rows(records, **LIMITS)["cost-after"].details == ["2 attempts reported no cost"]
    [after] = [s for s in report(records).leaderboard.standings if s.id == "after"]
    assert (after.totals.cost_usd, after.score.cost_per_solved_usd) == (None, None)
    records[8] = replace(records[8], cost_usd=None)
    assert rows(records, **LIMITS)["cost-after"].status == "error"


def test_errors_cost_something_even_if_no_other_attempt_does():
    records = costing(sides(FOUR, {"a": "PPPE", "b": "PPPP"}), error=100, usual=0)
    assert rows(records, **LIMITS)["cost-after"].status == "failed"


@pytest.mark.parametrize(
    ("before", "after", "says"),
    [
        (FOUR, FOUR | {"b": "EEEE"}, "so did every attempt at b"),
        ({"a": "PPPP", "b": "FF"}, {"a": "PPPP", "b": "EE"}, "so did every attempt at b"),
        ({"a": "PPPPP", "b": "PPPP"}, {"a": "EEPEE", "b": "PPPP"}, "4 of 9 attempts"),
        (dict.fromkeys("abcdef", "PPP"), dict.fromkeys("abcdef", "PEP"), "against 0 of 18"),
    ],
)
def test_errors_on_one_side_are_red_whatever_max_errors_allows(tmp_path, before, after, says):
    row = rows(sides(before, after), against="main", max_errors=99)["errors-after"]
    assert (row.status, says in row.message) == ("failed", True)
    rules = Rules(Baseline.of("main.json", trials("s", before)), max_errors=99)
    (tmp_path / "s.json").write_text(written(trials("s", after), rules))
    assert "FAILED errors-s" in yb_report(tmp_path / "s.json").stderr


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (FOUR, {"a": "PPPE", "b": "PEPP"}),
        (FOUR | {"c": "P"}, FOUR | {"c": "E"}),
        (FOUR | {"c": "EEEE"}, FOUR | {"c": "PPPP"}),
        (dict.fromkeys("abcdef", "PPEP"), dict.fromkeys("abcdef", "PEPP")),
    ],
)
def test_errors_that_may_be_bad_luck_are_shown_and_allowed(tmp_path, before, after):
    found = report(sides(before, after), against="main", max_errors=99).gate
    assert found.held
    assert "ended in an error, against" in "".join(found.rows[0].details)
    rules = Rules(Baseline.of("main.json", trials("s", before)), max_errors=99)
    (tmp_path / "s.json").write_text(written(trials("s", after), rules))
    assert yb_report(tmp_path / "s.json").exit_code == 0


def test_a_variant_that_mostly_crashes_is_not_called_better():
    records = sides(dict.fromkeys("abc", "FFFFF"), dict.fromkeys("abc", "EEPEE"))
    answer = RunView(report(records)).answer
    assert "gives no verdict more often than before: 12 of 15 attempts" in answer.sentence
    [comparison] = json.loads(written(records))["comparisons"]
    assert (comparison["verdict"], comparison["errors"]["after"]) == ("inconclusive", 12)
    assert answer.tone == "failed"
