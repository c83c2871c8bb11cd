import random

import pytest

from pytest_youbencha.core import words
from pytest_youbencha.reports import terminal
from pytest_youbencha.reports.view import RunView
from tests.reports.samples import of, report_of, trials


def scores(records):
    return {s.id: s for s in report_of(records).leaderboard.standings}


def text(records, width=200):
    (_, lines), *_ = terminal.sections(report_of(records), width)
    return "\n".join(line.text for line in lines)


def test_a_task_is_not_called_hard_for_trials_that_never_ran():
    records = trials("a", {"unrun": "NN", "cut": "PN", "weak": "PPF"})
    assert RunView(report_of(records)).tasks == ["weak", "cut", "unrun"]


def test_each_task_weighs_the_same_however_many_attempts_it_has():
    assert scores(trials("a", {"x": "P" * 9, "y": "F"}))["a"].score.pass_rate == 0.5


def test_setups_are_ranked_only_on_the_tasks_that_they_share():
    records = trials("padded", {"hard": "PF", "easy1": "PP", "easy2": "PP"}, cost_usd=1.0)
    records += trials("honest", {"hard": "PP"}, cost_usd=1.0)
    found = scores(records)
    assert [(s.id, s.rank, s.score.pass_rate) for s in found.values()] == [
        ("honest", 1, 1.0),
        ("padded", 2, 0.5),
    ]
    assert found["padded"].totals.cost_usd == 6
    assert "Ranked on the 1 task that the setups share. Left out: easy1, easy2." in text(records)


def test_setups_with_no_task_in_common_are_not_ranked():
    records = trials("a", {"x": "FP"}) + trials("b", {"y": "PP"})
    assert [(s.rank, s.score.pass_rate) for s in scores(records).values()] == [
        (None, 0.5),
        (None, 1),
    ]
    assert "they are not ranked" in text(records)
    assert "told apart" not in text(records)


def test_a_setup_that_only_erred_has_no_rate_and_does_not_unrank_the_others():
    found = scores(trials("a", {"x": "EE"}) + trials("b", {"x": "FF"}) + trials("c", {"x": "PF"}))
    assert [(s.id, s.rank) for s in found.values()] == [("c", 1), ("b", 2), ("a", None)]
    assert (found["a"].score.pass_rate, found["a"].totals.errors) == (None, 2)


def test_errors_and_held_back_trials_are_counted_outside_the_pass_rate():
    records = trials("a", {"x": "PPEN"}, cost_usd=0.5)
    standing = scores(records)["a"]
    assert (standing.score.pass_rate, standing.totals.trials, standing.totals.errors) == (1, 3, 1)
    assert (standing.totals.cost_usd, standing.score.cost_per_solved_usd) == (1.5, 0.75)
    assert "leave out 1 error (agent rate-limited: 1)" in text(records)
    assert "1 trial did not run (held back by the budget: 1)" in text(records)


def test_ties_go_by_cost_then_tokens_then_lines_then_time_and_unknown_is_last():
    figures = {
        "f": (1, 9, 9, 9),
        "e": (2, 1, 9, 9),
        "d": (2, 2, 1, 9),
        "c": (2, 2, 2, 1),
        "b": (2, 2, 2, 2),
        "a": (None, 1, 1, 1),
    }
    names = ("cost_usd", "tokens", "lines_changed", "seconds")
    records = [
        record
        for setup, values in figures.items()
        for record in trials(setup, {"x": "PF"}, **dict(zip(names, values, strict=True)))
    ]
    assert list(scores(records)) == list(figures)


def test_the_cost_of_a_solved_task_includes_the_failed_attempts():
    found = scores(trials("a", {"x": "PFFF"}, cost_usd=0.25) + trials("b", {"x": "FF"}, cost_usd=1))
    assert [s.score.cost_per_solved_usd for s in found.values()] == [1, None]


def test_one_unknown_cost_makes_the_total_unknown_and_not_smaller():
    records = trials("a", {"x": "P"}, cost_usd=2.0, tokens=5) + trials("a", {"y": "P"})
    standing = scores(records)["a"]
    assert (standing.totals.cost_usd, standing.totals.tokens) == (None, None)
    assert (standing.score.cost_per_solved_usd, standing.score.mean_tokens) == (None, None)
    assert "at least $2.00" in text(records)
    assert "1 trial reported no cost." in text(records)


@pytest.mark.parametrize(
    ("wins", "says"),
    [
        (5, "cannot be told apart: 100% against 0% on 5 tasks (p = 0.0625)"),
        (6, "a passes more often than b"),
    ],
)
def test_it_says_whether_the_top_two_can_be_told_apart(wins, says):
    tasks = [f"t{n}" for n in range(wins)]
    assert says in text(
        trials("a", dict.fromkeys(tasks, "P")) + trials("b", dict.fromkeys(tasks, "F"))
    )


def test_pass_at_k_stops_at_the_fewest_attempts_of_any_task():
    records = trials("a", {"x": "PFFF", "y": "PFE"})
    assert list(scores(records)["a"].score.pass_at_k) == [1, 2]
    assert "pass@2  pass^2" in text(records)


def test_the_order_in_which_trials_finish_changes_nothing():
    rng = random.Random(1)
    records = [
        record
        for setup in "abc"
        for task in "vwxyz"
        for record in trials(setup, {task: of(rng.randint(0, 3), 3)}, cost_usd=rng.random())
    ]
    assert report_of(records) == report_of(rng.sample(records, len(records)))


def test_a_narrow_terminal_gets_every_column_in_two_tables():
    records = trials("claude-code-sonnet-5", {"x": "PPF"}, cost_usd=1.0, tokens=12345, seconds=70)
    lines = text(records, width=80).splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[7].split()[1:] == ["$3.00", "$1.50", "12k", "1m10s"]


def test_names_cannot_steer_the_terminal():
    assert "\x1b" not in text(trials("a\x1b[2J", {"x": "PF"}))


def test_rounding_never_claims_all_none_or_free():
    assert [words.percent(share) for share in (0, 0.004, 0.996, 1)] == ["0%", "<1%", ">99%", "100%"]
    assert [words.dollars(usd) for usd in (0.00002, 0.004, None)] == [
        "<$0.0001",
        "$0.004",
        "unknown",
    ]
