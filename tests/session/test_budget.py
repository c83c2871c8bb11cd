"""`--yb-max-cost`: no trial starts unless it fits."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_youbencha.core.errors import TrialError
from pytest_youbencha.plugin.controller import SharedBudget
from pytest_youbencha.session.budget import Budget
from tests.support.project import shell
from tests.support.trials import calls, counted, summary


def two_models(project, usd, script="touch a"):
    return counted(project, script, usd=usd) | {"model": ["big", "small"]}


@pytest.mark.parametrize("workers", [(), ("-n2",)], ids=["serial", "xdist"])
def test_a_run_stops_at_its_budget_with_the_setups_level_and_is_not_green(project, workers):
    project.suite(agent=two_models(project, 1), attempts=4)
    result = project.run("--yb-max-cost", "4.5", "--yb-summary", "summary.json", *workers)
    assert result.ret == 1
    result.assert_outcomes(passed=4, errors=4)
    result.stdout.fnmatch_lines(
        ["*not run: $4.00 of the $4.50 budget is spent*", "*spent $4.00 of $4.50; 4 not run*"]
    )
    assert sorted(call.split()[1] for call in calls(project)) == ["big", "big", "small", "small"]
    assert (
        sorted(trial["outcome"] for trial in summary(project)["trials"])
        == ["not_run"] * 4 + ["passed"] * 4
    )


def test_once_one_setup_does_not_fit_a_cheaper_one_gets_no_more_attempts(project):
    report = """echo "{\\"cost_usd\\": $YB_MODEL}" > "$YB_USAGE_FILE\""""
    agent = counted(project, report, reports_usage=True) | {"model": ["4", "1"]}
    project.suite(agent=agent, attempts=3)

    project.run("--yb-max-cost", "8").assert_outcomes(passed=2, errors=4)

    assert calls(project) == ["demo 4 1", "demo 1 1"]


@pytest.mark.parametrize("workers", [(), ("-n1",)], ids=["serial", "xdist"])
def test_the_rounds_of_one_command_share_its_budget(project, workers):
    project.suite(agent=counted(project, usd=1), attempts=2)
    shared = SharedBudget(Budget(3.5))
    options = ("suites", "-p", "no:rerunfailures", *workers)

    first, second = (project.pytester.runpytest(*options, plugins=[shared]) for _ in range(2))

    first.assert_outcomes(passed=2)
    second.assert_outcomes(passed=1, errors=1)
    second.stdout.fnmatch_lines(["*spent $3.00 of $3.50; 1 not run*"])
    assert len(calls(project)) == shared.budget.spent == 3


def test_every_task_gets_a_first_attempt_before_any_gets_a_second(project):
    for name in "ab":
        project.suite(name, agent=counted(project, usd=1), attempts=3)
    project.run("--yb-max-cost", "2")
    assert calls(project) == ["a 1", "b 1"]


def test_judges_count_against_the_budget(project):
    verdict = (
        """echo '{"status": "passed", "metrics": {"fine": 1}, "reasons": {"fine": "It is."}}'"""
    )
    judge = shell(
        f"""echo '{{"cost_usd": 2}}' > "$YB_USAGE_FILE"; {verdict}""", reports_usage=True
    )["config"]
    del judge["prompt"]
    config = {"type": "command", "config": judge, "assertions": {"fine": "It is fine."}}
    project.suite(
        agent=counted(project, usd=1),
        attempts=3,
        evaluators=[{"name": "agentic-judge", "config": config}],
    )
    project.run("--yb-max-cost", "7").assert_outcomes(passed=2, errors=1)


def test_the_agent_is_told_what_it_may_spend(project):
    project.suite(agent=counted(project, "echo $YB_MAX_COST_USD", usd=1), attempts=2)
    project.run("--yb-max-cost", "5").assert_outcomes(passed=2)
    assert float(project.log()["final_message"]) == 4


def test_a_setup_with_no_price_is_refused_and_a_free_one_runs(project):
    project.suite("unpriced", agent=counted(project))
    project.suite("free")
    result = project.run("--yb-max-cost", "0")
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["*command has no price*"])
    assert not calls(project)


def test_a_setup_that_turns_out_to_report_no_cost_runs_only_once(project):
    project.suite(agent=counted(project, reports_usage=True), attempts=3)
    result = project.run("--yb-max-cost", "100")
    result.assert_outcomes(passed=1, errors=2)
    result.stdout.fnmatch_lines(["not run: command reported no cost*"])


def test_earlier_costs_decide_and_reused_trials_are_free(project):
    project.suite(agent=counted(project, usd=3))
    project.run().assert_outcomes(passed=1)
    dry = project.run("--yb-dry-run", "--yb-attempts", "4", "--yb-max-cost", "2")
    dry.stdout.fnmatch_lines(
        [
            "Expected cost, from earlier results: $12.00.",
            "Expected time, from *",
            "The budget of $2.00 would stop*",
        ]
    )
    project.run("--yb-max-cost", "2", "--yb-resume", "--yb-attempts", "2").assert_outcomes(
        passed=1, errors=1
    )
    assert len(calls(project)) == 1


def test_trials_that_end_in_an_error_still_show_what_the_next_would_cost(project):
    project.suite(agent=counted(project, "exit 1", usd=1), attempts=4)
    project.run("--yb-max-cost", "2.5").stdout.fnmatch_lines(["*spent $2.00 of $2.50; 2 not run*"])
    assert len(calls(project)) == 2


def test_with_no_earlier_results_the_dry_run_guesses_nothing(project):
    project.suite(agent=counted(project, usd=3))
    project.run("--yb-dry-run").stdout.fnmatch_lines(
        ["Expected cost: unknown*", "Expected time: unknown*"]
    )


def test_each_shard_gets_its_part_of_the_budget(project):
    project.suite(agent=counted(project, usd=1), attempts=8)
    project.run("--yb-max-cost", "4", "--yb-shard", "1/2").assert_outcomes(
        passed=2, errors=2, deselected=4
    )


def test_a_setups_first_trial_runs_alone():
    budget = Budget(10)
    assert budget.admit("a1", "a", None) == 10
    assert budget.admit("b1", "b", 1) is None
    budget.settle("a1", 2, 2, whole=True)
    assert budget.admit("b1", "b", 1) == 8


def test_a_trial_whose_cost_is_lost_is_charged_what_was_expected():
    budget = Budget(10)
    budget.admit("a1", "a", 4)
    budget.settle("a1", None, 1, whole=False)
    assert budget.charged == 4


def test_a_cost_that_was_lost_with_none_expected_is_charged_once_one_is():
    budget = Budget(10)
    budget.admit("a1", "a", None)
    budget.settle("a1", None, 1, whole=False)
    budget.admit("a2", "a", None)
    budget.settle("a2", 3, 3, whole=True)
    assert budget.admit("a3", "a", 3) == 4


def test_a_setup_whose_cost_is_always_lost_does_not_run_for_ever():
    budget = Budget(10)
    for trial in "123":
        assert budget.admit(trial, "a", None) == 10
        budget.settle(trial, None, 0, whole=False)
    with pytest.raises(TrialError, match="a reported no cost"):
        budget.admit("4", "a", None)


@pytest.mark.parametrize(("expected", "limits"), [(1, [25, 25, 25, 25]), (20, [60, 60, 60, 40])])
def test_agents_that_run_together_are_not_each_given_the_whole_budget(expected, limits):
    budget = Budget(100)
    assert [budget.admit(trial, "a", expected, sharers=4) for trial in "1234"] == limits


@given(st.floats(0, 50), st.lists(st.tuples(st.floats(0.01, 9), st.booleans()), max_size=40))
def test_trials_that_cost_what_was_expected_never_exceed_the_budget(limit, trials):
    budget, running = Budget(limit), []
    for number, (usd, ends_early) in enumerate(trials):
        try:
            while budget.admit(str(number), "setup", usd) is None:
                budget.settle(*running.pop(0), 0, whole=True)
        except TrialError:
            assert budget.charged + usd > limit or budget.charged >= limit - 1e-6
            break
        running.append((str(number), usd))
        assert budget.charged + sum(cost for _, cost in running) <= limit + 1e-6
        if ends_early:
            budget.settle(*running.pop(), 0, whole=True)
