"""The rule of `--yb-stop-early`, on made-up records."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from benchmarks.stopping_simulation import Design, shown_dearer, simulate
from pytest_youbencha.analysis.early_stop import StoppingRule
from pytest_youbencha.analysis.report import Report
from pytest_youbencha.analysis.run import Baseline, Rules, Run, StopEarly
from pytest_youbencha.planning.selection import starting_order
from pytest_youbencha.results.record import PlannedTrial, TrialKey
from pytest_youbencha.session.admission import Admission
from tests.analysis.samples import sides, written
from tests.reports.samples import trials, write_summary, yb_report

TASKS = [f"task-{n}" for n in range(10)]


def every(letters, **others):
    return dict.fromkeys(TASKS, letters) | others


def planned(record, **more):
    fields = (record.id, record.task, record.setup, record.attempt, record.min_pass_rate)
    return PlannedTrial(*fields, control=record.control, **more)


def play(records, **rules):
    """Run trials one by one, as far as they are needed. Returns their records, and the rules."""
    by_id, ended = {record.id: record for record in records}, {}
    order = starting_order([planned(record) for record in records])
    stop_early = StopEarly([TrialKey.of(trial) for trial in order], {"after": "before"})
    against = None if "baseline" in rules else "main"
    admission = Admission(Rules(against=against, stop_early=stop_early, **rules), ended)
    for trial in filter(admission.needs, order):
        ended[trial.id] = by_id[trial.id]
        admission.trial_ended(by_id[trial.id], again=False)
    return list(ended.values()), admission.final_rules()


def gate(records, rules):
    return Report.of(Run(records), rules).gate


@pytest.mark.parametrize(("after", "most", "exit_code"), [("FFFF", 20, 1), ("PPPP", 40, 0)])
def test_a_run_stops_once_it_is_settled_and_yb_report_agrees(tmp_path, after, most, exit_code):
    ran, rules = play(sides(every("PPPP"), every(after)))
    assert len(ran) <= most
    [row] = gate(ran, rules).rows
    assert f"stopped early after {len(ran)} of 80 trials" in "".join(row.details)
    (tmp_path / "s.json").write_text(written(ran, rules))
    again = yb_report(tmp_path / "s.json", "--format", "json")
    assert (again.exit_code, row.status == "failed") == (exit_code, bool(exit_code))
    assert json.loads(again.stdout)["gate"] == json.loads(written(ran, rules))["gate"]


def test_failures_that_end_first_do_not_decide_before_the_trials_dealt_ahead_of_them():
    records = sides(every("PPPP"), every("PFFF"))
    rule = StoppingRule(play(records)[1])
    for record in records:
        if record.attempt > 1:
            rule.add(record)
    assert rule.outcomes()["after"].used == 0
    assert all(rule.needs(TrialKey.of(record)) for record in records)


def test_every_task_is_tried_before_the_rule_gives_up():
    many = {f"task-{n}": "P" for n in range(60)}
    broken = {f"task-{n}": "F" for n in range(54, 60)}
    baseline = Baseline.of("main.json", trials("s", many))
    assert not gate(*play(trials("s", many | broken), baseline=baseline)).held


def test_one_task_that_breaks_among_healthy_ones_is_found():
    assert not gate(*play(sides(every("PPPP"), every("PPPP", **{"task-9": "FFFF"})))).held


def test_a_floor_gets_all_attempts_of_both_sides_and_they_are_judged_as_a_whole_run():
    records = sides(every("PPPPPP"), every("PPPPPP", **{"task-9": "PPFFFF"}), min_pass_rate=0.3)
    ran, rules = play(records)
    [comparison] = gate(ran, rules).comparisons
    assert len(ran) == 120
    assert (comparison.verdict, comparison.stopped_early) == ("regressed", False)


def made_up(tasks, stored):
    """Each task has both sides' attempts, and what the second side's cost."""
    before = trials("after" if stored else "before", {str(n): t[0] for n, t in enumerate(tasks)})
    before = [replace(record, cost_usd=1) for record in before]
    control, after = None if stored else "before", []
    for n, (_, letters, cost) in enumerate(tasks):
        after += trials("after", {str(n): letters}, cost_usd=cost, control=control)
    if stored:
        return after, {"baseline": Baseline.of("main.json", before)}
    return before + after, {}


COSTS = st.sampled_from([1, 1, 1, 1, 1, 1, 2, 100, None])
LIMITS = st.fixed_dictionaries(
    {"max_errors": st.integers(0, 9), "max_cost_increase": st.sampled_from([None, None, 0.25])}
)
STEADY = st.sampled_from("PPPPPPPPFFFE")
SHAKY = st.text(STEADY, min_size=4, max_size=4)


@settings(max_examples=300)
@example([("P", "P", 1)] * 9 + [("P", "E", 1)], 4, {"max_errors": 3}, False)
@example([("F", "P", 1)] * 6 + [("P", "F", 1)] * 10, 4, {}, False)
@example(
    [("P", "P", 1)] * 19 + [("P", "P", None)], 4, {"max_errors": 3, "max_cost_increase": 1}, True
)
@given(
    st.lists(st.tuples(STEADY, STEADY, COSTS), min_size=1, max_size=20),
    st.integers(1, 6),
    LIMITS,
    st.booleans(),
)
def test_a_fault_that_comes_in_every_attempt_is_red_early_if_it_is_red_in_full(
    tasks, attempts, limits, stored
):
    records, baseline = made_up([(a * attempts, b * attempts, c) for a, b, c in tasks], stored)
    ran, rules = play(records, **baseline, **limits)
    assert gate(ran, rules).held <= gate(records, replace(rules, stop_early=None)).held


@settings(max_examples=300)
@given(st.lists(st.tuples(SHAKY, SHAKY, COSTS), min_size=3, max_size=12), LIMITS, st.booleans())
def test_trials_that_are_red_without_the_option_are_red_with_it(tasks, limits, stored):
    records, baseline = made_up(tasks, stored)
    ran, rules = play(records, **baseline, **limits)
    plain = replace(rules, stop_early=None)
    # Workers end more trials than the rule has asked for.
    more = [record for record in records if record not in ran]
    for ended in (ran, ran + more[:3]):
        if any(row.status == "failed" for row in gate(ended, plain).rows):
            assert not gate(ended, rules).held
    assert gate(records, rules).held == gate(records, plain).held


def test_a_run_whose_errors_are_on_course_to_pass_their_limit_goes_on():
    shaky = {f"task-{n}": "PPPP"[: n % 4] + "E" + "PPPP"[n % 4 + 1 :] for n in range(4)}
    ran, rules = play(sides(every("PPPP"), every("PPPP", **shaky)), max_errors=3)
    assert [row.name for row in gate(ran, rules).rows if row.status != "passed"] == ["errors"]


@pytest.mark.parametrize(("name", "exit_code"), [("green", 0), ("red", 1)])
def test_a_run_that_release_1_1_stopped_is_judged_whole(name, exit_code):
    path = Path(__file__).with_name("fixtures") / f"stopped-{name}-1.1.json"
    done = yb_report(path, "--format", "json")
    then, now = (json.loads(text) for text in (path.read_text(), done.stdout))
    assert (done.exit_code, now["stop_early"]) == (exit_code, then["stop_early"])
    assert now["comparisons"][0]["early_stop"] == then["comparisons"][0]["early_stop"]
    assert len(now["trials"]) < len(now["stop_early"]["order"])


@pytest.mark.parametrize(
    ("costs", "stops", "holds"),
    [([1, 1], True, True), ([3, 3], True, False), ([0.6, 2.6], False, True)],
)
def test_with_a_limit_on_cost_the_run_goes_on_until_that_is_settled_too(costs, stops, holds):
    records = [
        replace(r, cost_usd=costs[r.attempt % 2] if r.control else 1)
        for r in sides(every("PPPP"), every("PPPP"))
    ]
    ran, rules = play(records, max_cost_increase=0.25)
    assert (len(ran) < len(records), gate(ran, rules).held) == (stops, holds)


def test_a_baseline_with_no_pass_is_run_in_full_since_only_a_rise_can_make_it_green():
    ran, rules = play(
        trials("s", every("PPPP")), baseline=Baseline.of("m", trials("s", every("FFFF")))
    )
    assert (len(ran), gate(ran, rules).comparisons[0].verdict) == (40, "improved")


def test_so_is_a_control_with_no_pass():
    assert gate(*play(sides({"a": "FFFF"}, {"a": "PPPP"}))).held
    [row] = gate(*play(sides(every("FFFF"), every("FFFF")))).rows
    assert (row.status, "too few passes" in row.message) == ("error", True)


def test_each_setup_stops_by_itself_and_a_new_task_always_runs():
    baseline = Baseline.of("main.json", trials("a", every("PPPP")) + trials("b", every("PPPP")))
    ran, _ = play(
        trials("a", every("FFFF", new="PPPP")) + trials("b", every("PPPP")), baseline=baseline
    )
    new, of_a, of_b = (
        sum(record.task == "new" for record in ran),
        sum(record.setup == "a" and record.task != "new" for record in ran),
        sum(record.setup == "b" for record in ran),
    )
    assert new == 4
    assert of_a < 10 <= of_b < 40


@pytest.mark.parametrize("option", ["--min-pass-rate=0.5", "--baseline=other.json"])
def test_a_stopped_run_cannot_answer_a_question_that_needs_its_skipped_trials(
    tmp_path, monkeypatch, option
):
    monkeypatch.chdir(tmp_path)
    lucky = Baseline.of("main.json", trials("s", every("PFFF")))
    (tmp_path / "s.json").write_text(
        written(
            *play(
                trials("s", every("PPPP", **{"task-1": "FFFF", "task-2": "FFFF"})), baseline=lucky
            )
        )
    )
    write_summary("other.json", trials("s", every("PPPP", **{"task-1": "PPFF"})))
    assert yb_report("s.json").exit_code == 0
    done = yb_report("s.json", option)
    assert (done.exit_code, "stop" in done.stderr) == (1, True)


def test_a_summary_that_lost_a_needed_trial_is_not_green():
    ran, rules = play(sides(every("PPPP"), every("PPPP")))
    [row] = gate(ran[1:], rules).rows
    assert (row.status, "the next one is missing" in row.message) == ("error", True)


def test_a_stopped_run_is_named_as_a_poor_baseline(tmp_path):
    records = trials("s", every("PPPP"))
    stopped = tmp_path / "stopped.json"
    stopped.write_text(written(*play(records, baseline=Baseline.of("m", records))))
    done = yb_report(
        write_summary(tmp_path / "now.json", records), "--baseline", stopped, "-f", "json"
    )
    assert "the baseline stopped early" in done.stdout


def test_the_sides_take_turns_to_go_first_and_a_stored_control_goes_before_all():
    records = sides({"a": "PP", "b": "PP"}, {"a": "PP", "b": "PP"})

    def dealt(stored):
        order = starting_order([planned(r, is_stored=stored and not r.control) for r in records])
        return " ".join(f"{t.task}{t.attempt}{'+' if t.control else '-'}" for t in order)

    assert dealt(stored=False) == "a1- a1+ b1+ b1- a2+ a2- b2- b2+"
    assert dealt(stored=True) == "a1- b1- a2- b2- a1+ b1+ a2+ b2+"


def test_a_short_simulation_stays_near_the_measured_figures():
    """`benchmarks/stopping_simulation.py` holds the targets. This catches a broken bound."""
    rng, design = random.Random(1), Design(20, 4, together=True)
    same, halved = simulate(rng, design, 0, 300, 2), simulate(rng, design, 0.4, 100, 2)
    assert (same.regressed < 0.08, same.used < 0.55) == (True, True)
    assert (halved.regressed > 0.97, halved.used < 0.38) == (True, True)
    assert shown_dearer(rng, (5, 3, 3), 1.25, 500) < 0.05


def test_the_rule_does_not_wait_for_a_task_that_pytest_skips():
    records, ended = sides(every("PPPP"), every("PPPP")), {}
    admission = Admission(play(records)[1], ended)
    by_id = {record.id: record for record in records}
    for trial in starting_order([planned(record) for record in records]):
        if trial.task == "task-0":
            admission.withdraw(trial)
        elif admission.needs(trial):
            ended[trial.id] = by_id[trial.id]
            admission.trial_ended(by_id[trial.id], again=False)
    assert len(ended) <= 40
    assert gate(list(ended.values()), admission.final_rules()).held
