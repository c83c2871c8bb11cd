"""Variants against their controls, the measures besides passes, and the gate on cost."""

import json
import math
from dataclasses import replace
from itertools import combinations
from statistics import fmean, pvariance

import pytest

from pytest_youbencha.analysis import stats
from pytest_youbencha.analysis.run import Baseline, Rules
from pytest_youbencha.reports.markdown import markdown
from tests.analysis.samples import priced, report, rows, sides, written
from tests.reports.samples import trials, write_summary, yb_report

FOUR = {"a": "PPPP", "b": "PPPP"}


@pytest.mark.parametrize(
    ("before", "after", "word"),
    [("PPPP", "FFFF", "worse"), ("FFFF", "PPPP", "better"), ("PPPP", "PPPF", "cannot tell")],
)
def test_a_variant_is_compared_with_its_control_and_not_gated(before, after, word):
    found = report(sides({"a": before}, {"a": after}))
    [comparison] = found.comparisons
    assert (comparison.setup, comparison.control, comparison.word) == ("after", "before", word)
    assert found.gate is None


def test_several_variants_share_the_level_of_one_test():
    records = sides({"a": "PPP"}, {"a": "FFF"})
    assert report(records).comparisons[0].word == "worse"
    records += trials("other", {"a": "PPP"}, control="before")
    assert [c.word for c in report(records).comparisons] == ["cannot tell"] * 2


def test_the_gate_against_a_revision_names_the_files_and_the_age_of_a_reused_control():
    old = trials("before", FOUR, reused=True, ran_at="2030-01-01T12:00:00.000Z")
    new = trials(
        "after",
        {"a": "FFFF", "b": "PPFF"},
        control="before",
        changes=["AGENTS.md edited", "CLAUDE.md deleted"],
        finished_at="2030-01-04T13:00:00.000Z",
    )
    row = rows([*old, *new], against="main")["baseline-after"]
    assert row.status == "failed"
    assert row.message.startswith("worse than main, from 100% to 25% on 2 tasks")
    assert row.details[:2] == [
        "differs from main: AGENTS.md edited",
        "differs from main: CLAUDE.md deleted",
    ]
    assert row.details[-1].endswith("8 trials came from the store; the oldest ran 3 days earlier")


def test_a_control_that_misses_a_floor_does_not_block_the_change_that_mends_it():
    mended = sides({"a": "FFFF"}, {"a": "PPPP"}, min_pass_rate=0.75)
    assert report(mended, against="main").gate.held
    still_low = sides({"a": "PPFF"}, {"a": "PPFF"}, min_pass_rate=0.75)
    assert rows(still_low, against="main")["min-pass-rate"].message.startswith("a [after]: 2/4")


@pytest.mark.parametrize(
    ("before", "after", "red"),
    [
        ({"a": "EEEE"}, {"a": "PPPP"}, "baseline"),
        ({"a": "PPPP"}, {"a": "EEEE"}, "baseline"),
        ({"a": "FFFF"}, {"a": "FFFF"}, "baseline-after"),
        ({"a": "PPPP", "b": "EEEE"}, {"a": "PPPP", "b": "FFFF"}, "ungated"),
    ],
)
def test_a_gate_against_a_revision_that_saw_nothing_is_not_green(before, after, red):
    assert rows(sides(before, after), against="main", max_errors=9)[red].status != "passed"


def test_a_ratio_is_taken_within_tasks_so_that_a_dear_task_does_not_drown_the_others():
    before = priced("before", {"cheap": [0.01, 0.02, 0.04], "dear": [10, 20, 40]})
    after = priced("after", {"cheap": [0.04, 0.08, 0.16], "dear": [10, 20, 40]}, control="before")
    cost = report([*before, *after]).comparisons[0].ratios["cost_usd"]
    assert cost.ratio == pytest.approx(2)
    assert cost.by_task == pytest.approx({"cheap": 4, "dear": 1})
    assert cost.after == pytest.approx(2 * cost.before)


def test_the_bounds_are_where_the_permutation_test_gives_z_of_1_96():
    tasks = [stats.Samples([1, 2, 3.5], [2.5, 4, 9]), stats.Samples([10, 14, 9, 30], [25, 22])]

    def z(ratio):
        seen = variance = 0
        for before, after in tasks:
            logs = [math.log(v) for v in before] + [math.log(v / ratio) for v in after]
            sums = [sum(chosen) for chosen in combinations(logs, len(after))]
            seen += sum(logs[len(before) :]) - fmean(sums)
            variance += pvariance(sums)
        return seen / math.sqrt(variance)

    ratio, (low, high) = stats.estimate_ratio(tasks)
    assert [z(low), z(ratio), z(high)] == pytest.approx([1.96, 0, -1.96], abs=1e-3)


@pytest.mark.parametrize(("before", "after"), [([1], [9]), ([1, 1], [9, 9]), ([1] * 9, [9])])
def test_too_few_attempts_give_no_interval(before, after):
    assert stats.estimate_ratio([stats.Samples(before, after)]) == (pytest.approx(9), None)


def test_an_unknown_measure_is_left_out_and_never_counts_as_zero():
    before = priced("before", {"a": [1, 1, None], "b": [None] * 3}, lines_changed=0)
    after = priced("after", {"a": [2, 2, 2], "b": [9] * 3}, control="before", lines_changed=0)
    found = report([*before, *after]).comparisons[0].ratios
    assert list(found) == ["cost_usd"]
    assert (found["cost_usd"].ratio, found["cost_usd"].unknown) == (pytest.approx(2), 4)


def test_a_side_that_is_always_zero_has_no_ratio_and_a_rare_zero_is_counted():
    before = priced("before", {"a": [1, 1, 0]}, lines_changed=8)
    after = priced("after", {"a": [1, 1, 1]}, control="before", lines_changed=0)
    whole = report([*before, *after])
    assert {name: r.zeros for name, r in whole.comparisons[0].ratios.items()} == {"cost_usd": 1}
    assert "Cost was 0 in 1 attempt, which the ratio takes as $0.0001." in markdown(whole)


def test_checks_and_actions_are_compared_and_errors_and_partial_records_are_left_out():
    before = trials("before", FOUR, checks={"tests": True, "lint": True}, actions={"tests": 2})
    after = trials(
        "after",
        {"a": "FFFE", "b": "FFFF"},
        control="before",
        checks={"tests": True, "lint": False},
        actions={"skill notes": 1},
    )
    after[0] = replace(after[0], actions=None)
    after[3] = replace(after[3], actions={"tests": 9})
    [found] = json.loads(written([*before, *after]))["comparisons"]
    assert found["checks"]["tests"] == {"before": 1, "after": 1, "p_value": 1}
    assert (found["checks"]["lint"]["after"], found["checks"]["lint"]["p_value"] < 0.01) == (
        0,
        True,
    )
    none = {"share": 0, "mean": 0}
    assert found["actions"] == {
        "skill notes": {"before": none, "after": {"share": 1, "mean": 1}},
        "tests": {"before": {"share": 1, "mean": 2}, "after": none},
    }


@pytest.mark.parametrize(
    ("costs", "status", "says"),
    [
        ([2.0, 2.2, 2.1, 1.9], "failed", "which is over the 25% more"),
        ([1.0, 1.1, 1.0, 0.9], "passed", "within the 25% more"),
        ([0.7, 2.6, 1.0, 2.2], "passed", "not shown to be over"),
        ([1.0, 1.0, 1.0, None], "error", "2 attempts reported no cost"),
        ([None] * 4, "error", "no task has a known cost"),
    ],
)
def test_the_cost_gate_fails_only_on_a_rise_that_is_shown(costs, status, says):
    usual = [1.0, 1.1, 0.9, 1.0]
    baseline = Baseline.of("main.json", priced("s", {"a": usual, "b": usual}))
    found = rows(priced("s", {"a": costs, "b": costs}), baseline=baseline, max_cost_increase=0.25)
    assert (found["cost-s"].status, found["baseline-s"].status) == (status, "passed")
    assert says in found["cost-s"].message


@pytest.mark.parametrize(
    ("old", "new", "holds"), [(0.4, 0.5, True), (0, 0, True), (0.4, 0, True), (0, 0.0001, False)]
)
def test_a_rise_of_exactly_the_limit_is_allowed_but_none_from_nothing(old, new, holds):
    before = priced("before", {"a": [old] * 4})
    after = priced("after", {"a": [new] * 4}, control="before")
    assert report(before + after, against="main", max_cost_increase=0.25).gate.held == holds


def test_yb_report_keeps_a_recorded_cost_gate_and_can_add_one(tmp_path):
    before, after = priced("s", {"a": [1] * 4}), priced("s", {"a": [3] * 4})
    main, now = write_summary(tmp_path / "main.json", before), tmp_path / "now.json"
    now.write_text(written(after, Rules(Baseline.of("main.json", before), max_cost_increase=0.5)))
    assert "FAILED cost-s: an attempt costs 3.00 times as much" in yb_report(now).stderr
    assert yb_report(now, "--max-cost-increase", "250%").exit_code == 0
    assert yb_report(now, "--max-cost-increase", "25").exit_code == 2
    assert yb_report(main, "--max-cost-increase", "25%").exit_code == 2
