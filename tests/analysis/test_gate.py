"""The gate's decisions, on records. test_standings.py has them in real runs."""

import pytest

from pytest_youbencha.analysis import forecast
from pytest_youbencha.analysis.run import Baseline, Rules, Shard
from pytest_youbencha.reports import terminal
from pytest_youbencha.results.record import PlannedTrial, TrialRecord
from tests.reports.samples import of, report_of, trials

ALL = trials("a", {"x": of(10, 10)})


def why_underpowered(baseline, now):
    planned = [PlannedTrial(r.id, r.task, r.setup, r.attempt) for r in now]
    return forecast.why_underpowered(Rules(Baseline.of("main.json", baseline)), planned)


def gate(*args, **more):
    return report_of(*args, **more).gate


def red(found):
    return {row.name: row.status for row in found.rows if row.status != "passed"}


def text(found):
    return "\n".join(line for row in found.rows for line in terminal.gate_lines(row))


def test_there_is_no_gate_unless_one_is_asked_for():
    assert gate(trials("a", {"x": "PFE"}), max_errors=5) is None


@pytest.mark.parametrize(
    ("letters", "floor", "holds"),
    [(of(7, 10), 0.7, True), (of(7, 100), 0.07, True), ("PPF", 0.67, False), ("FF", 0, True)],
)
def test_the_floor_is_inclusive_and_not_rounded(letters, floor, holds):
    assert gate(trials("a", {"x": letters}, min_pass_rate=floor)).held is holds


def test_each_setup_is_held_to_the_floor_on_its_own():
    records = trials("a", {"x": "PPPP"}, min_pass_rate=0.5) + trials(
        "b", {"x": "PFFF"}, min_pass_rate=0.5
    )
    assert (
        text(gate(records)) == "FAILED min-pass-rate: x [b]: 1/4 passed, 0.25 < min_pass_rate 0.5"
    )


@pytest.mark.parametrize(
    ("before", "after", "verdict", "p_value"),
    [
        (10, 4, "regressed", 0.005418),
        (10, 8, "inconclusive", 0.236842),
        (4, 10, "improved", 0.005418),
    ],
)
def test_only_a_regression_fails_against_a_baseline(before, after, verdict, p_value):
    found = gate(trials("a", {"x": of(after, 10)}), trials("a", {"x": of(before, 10)}))
    [comparison] = found.comparisons
    assert (comparison.verdict, round(comparison.p_value, 6)) == (verdict, p_value)
    assert found.held is (verdict != "regressed")
    assert f"moved: x {before}/10 -> {after}/10" in text(found)
    assert "can detect a drop of 40 points or more" in text(found)


def test_a_drop_that_is_significant_alone_may_not_be_among_several_setups():
    now, other = trials("a", {"x": of(6, 10)}), trials("b", {"x": of(10, 10)})
    assert gate(now, ALL).comparisons[0].verdict == "regressed"
    found = gate(now + other, ALL + other)
    assert found.comparisons[0].verdict == "inconclusive"
    assert "p = 0.0433, adjusted p = 0.0867" in text(found)


def test_what_differed_is_named_with_where_and_how():
    def run(one, two):
        return trials("a", {"x": "PPP"}, identity=one) + trials("a", {"y": "PPP"}, identity=two)

    old = {"file AGENTS.md": "aaa", "commit": "1", "hooks": "h"}
    new = {"file AGENTS.md": "bbb", "commit": "1"}
    lines = text(gate(run(new, new | {"prompt": "p"}), run(old, old)))
    assert "differs from the baseline: file AGENTS.md (aaa -> bbb)\n" in lines
    assert "differs from the baseline: hooks (removed)\n" in lines
    assert "differs from the baseline: prompt (added) in y\n" in lines
    assert "commit" not in lines


def test_a_baseline_that_records_no_inputs_is_not_said_to_have_the_same():
    now = trials("a", {"x": "PPP"}, identity={"prompt": "p"})
    assert "what differs is unknown" in text(gate(now, ALL))
    assert "no recorded input differs" in text(gate(now, now))


def test_attempts_on_machines_with_different_inputs_are_pointed_out():
    one, two = (trials("a", {"x": "P"}, identity={"version of cli": v}) for v in "12")
    assert "Attempts that differ in version of cli are counted together in x." in (
        report_of(one + two).run.notes
    )


@pytest.mark.parametrize(
    ("now", "baseline", "says"),
    [
        (trials("a", {"y": "PPPP"}), ALL, "no task is shared"),
        (trials("b", {"x": "PPPP"}), ALL, "the baseline has a on x; this run has b on x"),
        (trials("a", {"x": "PP"}), trials("a", {"x": "PP"}), "at least 3 attempts a task"),
        (trials("a", {"x": "P"}), ALL, "too few attempts to show even a total loss"),
        (trials("a", {"x": of(2, 10)}), trials("a", {"x": of(2, 10)}), "too few passes"),
    ],
)
def test_a_gate_that_could_not_fail_is_an_error_before_the_run_and_after(now, baseline, says):
    assert says in why_underpowered(baseline, now)
    found = gate(now, baseline)
    assert set(red(found).values()) == {"error"}
    assert says in text(found)


def test_against_a_baseline_with_no_pass_only_an_improvement_is_green():
    dead = trials("a", {"x": of(0, 10)})
    assert why_underpowered(dead, ALL) is None
    assert gate(ALL, dead).held
    assert red(gate(dead, dead)) == {"baseline-a": "error"}


def test_a_control_that_never_passes_does_not_disable_the_gate_of_the_others():
    both = ALL + trials("noop", {"x": of(0, 10)})
    found = gate(both, both)
    assert found.held
    assert "too few passes for any drop to be detected" in text(found)


def test_tolerated_errors_that_leave_too_few_attempts_make_the_gate_an_error():
    found = gate(trials("a", {"x": "F" + "E" * 9}), ALL, max_errors=9)
    assert red(found) == {"baseline-a": "error", "errors-a": "failed"}


@pytest.mark.parametrize("new", [{"setup": "b", "task": "x"}, {"setup": "a", "task": "y"}])
def test_what_the_baseline_lacks_must_pass_or_have_a_floor(new):
    def with_new(letters, **more):
        return gate(ALL + trials(new["setup"], {new["task"]: letters}, **more), ALL)

    assert red(with_new("PF")) == {"ungated": "failed"}
    assert with_new("PP").held
    assert with_new("PF", min_pass_rate=0.5).held


def test_a_task_that_is_only_in_the_baseline_is_named():
    found = gate(ALL, ALL + trials("a", {"gone": "PP"}))
    assert found.held
    assert "only in the baseline: gone" in text(found)


def test_errors_up_to_the_limit_are_allowed():
    records = trials("a", {"x": "PPEE"}, min_pass_rate=1)
    assert red(gate(records, max_errors=1)) == {"errors": "error"}
    assert gate(records, max_errors=2).held


def test_all_errors_is_never_green():
    other = trials("b", {"x": of(10, 10)})
    erred = trials("a", {"x": "EEE"})
    assert not gate(trials("a", {"x": "EEE"}, min_pass_rate=0), max_errors=99).held
    assert red(gate(erred, ALL, max_errors=99)) == {"baseline": "error"}
    assert red(gate(erred + other, ALL + other, max_errors=99)) == {"baseline-a": "error"}


def test_a_new_setup_with_nothing_but_errors_is_not_green():
    assert not gate(ALL + trials("b", {"x": "EEE"}), ALL, max_errors=99).held


@pytest.mark.parametrize("failure", ["config", "post_hook"])
def test_some_errors_are_never_allowed(failure):
    broken = TrialRecord("other.yaml::other", "other", "", 1, "error", failure=failure)
    found = gate([*ALL, broken], ALL, max_errors=99)
    assert red(found) == {"errors": "error"}
    assert "other.yaml::other" in text(found)


def test_an_error_outside_every_gate_is_not_allowed():
    records = trials("a", {"x": "P"}, min_pass_rate=1) + trials("a", {"y": "PE"})
    assert red(gate(records, max_errors=9)) == {"errors": "error"}


def test_trials_that_did_not_run_make_the_gate_an_error():
    found = gate(trials("a", {"x": "PPN"}, min_pass_rate=0.5), max_errors=9)
    assert red(found) == {"complete": "error"}


@pytest.mark.parametrize(("letters", "holds"), [("PP", True), ("PF", False)])
def test_a_shard_applies_no_gate_and_so_excuses_no_failure(letters, holds):
    found = gate(trials("a", {"x": letters}, min_pass_rate=0.5), shard=Shard(1, 2, "plan"))
    assert found.held is holds
    assert "yb report" in text(found)
