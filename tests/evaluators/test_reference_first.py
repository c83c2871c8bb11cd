"""No agent starts until the `tests` check has passed on the reference, here and now."""

import os

import pytest

from tests.evaluators.harness import FIX, HONEST, TEST_BUG, hide, reference
from tests.evaluators.test_rules import NEVER, WITHOUT_TEST
from tests.support.project import shell
from tests.support.sandboxes import ON_THE_HOST, require_backend

pytestmark = pytest.mark.usefixtures("plain_pytest")


def suite(project, script=HONEST, files=(), hidden=TEST_BUG, config=(), judge=False, **keys):
    """A task whose agent, judge and tests note each start in `calls`."""
    project.make_repo(WITHOUT_TEST | dict(files))
    calls = project.path / "calls"
    command = f"tail -n 1 calc.py | tr -d ' ' >> {calls}; pytest -q"
    config = {"command": command, **hide(project, {"tests/test_add.py": hidden}), **dict(config)}
    evaluators = [{"name": "tests", "config": config}]
    if judge:
        asked = {"type": "command", "command": f"echo judge >> {calls}", "assertions": {"a": "A."}}
        evaluators.append({"name": "agentic-judge", "config": asked})
    agent = shell(f"echo agent >> {calls}; {script}")
    keys = reference(project, {"calc.py": FIX + "# FIXED\n"}) | keys
    project.suite(agent=agent, evaluators=evaluators, **keys)


def calls(project):
    return (project.path / "calls").read_text().split()


def python_whose_pytest_cannot_start(project, monkeypatch):
    project.write({"old/pytest.py": "raise TypeError('required field lineno missing')\n"})
    monkeypatch.setenv("PYTHONPATH", str(project.path / "old"))


@pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["serial", "xdist"])
def test_it_runs_once_and_before_any_agent(project, workers):
    suite(project, attempts=3)
    project.run(*workers).assert_outcomes(passed=3)
    assert calls(project)[0] == "#FIXED"
    assert (calls(project).count("#FIXED"), calls(project).count("agent")) == (1, 3)


def test_each_machine_runs_it_for_itself(project):
    suite(project, attempts=2)
    machines = [f"--tx=popen//env:YB_CACHE_DIR={project.path}/cache-{name}" for name in "ab"]
    project.run("--dist=load", *machines).assert_outcomes(passed=2)
    assert calls(project).count("#FIXED") == 2


def test_yb_run_says_what_it_waits_for(project):
    suite(project)
    result = project.yb("run", "-c", "suites/demo/suite.yaml")
    result.stdout.fnmatch_lines(["  reference *must pass here*", "  agent *"])


def test_tests_that_cannot_start_here_cost_nothing_whatever_an_earlier_run_saw(
    project, monkeypatch
):
    suite(project)
    project.run().assert_outcomes(passed=1)
    (project.path / "calls").unlink()
    python_whose_pytest_cannot_start(project, monkeypatch)

    result = project.run("--yb-attempts", 6, "--yb-fresh")

    result.assert_outcomes(errors=6)
    # The second run shows that the first was no flake.
    assert calls(project) == ["#FIXED", "#FIXED"]
    trial = project.results()["trial"]
    assert (trial["failure"], project.results()["metrics"]["cost_usd"]) == ("environment", 0)
    for words in (
        "no agent was started",
        "field lineno missing",
        "Install what the",
        "evaluators/tests",
    ):
        assert words in trial["message"]
    result.stdout.fnmatch_lines(["*6 trials like this one*"])
    assert "lineno" in project.artifact("evaluators/tests/output-reference.log")


def test_a_reference_that_fails_its_hidden_test_calls_no_agent_and_no_judge(project):
    suite(project, hidden=NEVER, judge=True)
    project.run().assert_outcomes(errors=1)
    assert {"agent", "judge"}.isdisjoint(calls(project))
    assert "test_never: assert False" in project.results()["trial"]["message"]


def test_an_old_test_that_fails_on_the_reference_does_not_stop_the_task(project):
    suite(project, files={"tests/test_old.py": NEVER})
    project.run().assert_outcomes(passed=1)


def test_a_reused_trial_needs_no_such_run(project):
    suite(project)
    project.run("--yb-resume")
    before = calls(project)
    project.run("--yb-resume").assert_outcomes(passed=1)
    assert calls(project) == before


def test_a_variant_that_breaks_the_tests_is_not_paid_for(project):
    variants = {"full": {}, "bare": {"remove": ["AGENTS.md"]}}
    needs_it = {"setup": "test -f AGENTS.md"}
    suite(project, files={"AGENTS.md": "Be brief.\n"}, config=needs_it, variants=variants)
    project.run().assert_outcomes(passed=1, errors=1)
    assert calls(project).count("agent") == 1


def test_it_takes_none_of_the_trials_time(project):
    hidden = {"tests/add.sh": "grep -q + calc.py\n"}
    project.make_repo(WITHOUT_TEST)
    # Each of the two runs that show this reference to be sound is shorter than the timeout.
    command = "if grep -q FIXED calc.py; then sleep 6; fi; sh tests/add.sh"
    project.suite(
        agent=shell(HONEST),
        timeout="10s",
        evaluators=[{"name": "tests", "config": {"command": command, **hide(project, hidden)}}],
        **reference(project, {"calc.py": FIX + "# FIXED\n"}),
    )
    project.run().assert_outcomes(passed=1)


def test_tests_that_no_trial_has_time_for_are_refused(project):
    suite(project, config={"setup": "sleep 4"}, timeout="4s")
    project.run().assert_outcomes(errors=1)
    assert "agent" not in calls(project)
    assert "Raise the suite's timeout" in project.results()["trial"]["message"]


@pytest.mark.parametrize("backend", ON_THE_HOST)
def test_the_agent_finds_no_trace_of_it(project, backend, monkeypatch):
    require_backend(backend, monkeypatch)
    project.make_repo(WITHOUT_TEST)
    places = '. .. "$HOME" "${TMPDIR:-/tmp}" /tmp /var/tmp /dev/shm'
    leave = f"for f in {places}; do cp calc.py $f/yb-trace-$$; done 2>/dev/null; pytest -q"
    look = f"""
        for f in {places}; do cat $f/yb-trace-*; done
        git cat-file --batch-all-objects --batch; grep -rh '[F]IXED' . {project.path}
        grep -rh test_add {project.path}/.youbencha-workspace {os.environ["YB_CACHE_DIR"]}
        echo looked
    """
    config = {"command": leave, **hide(project, {"tests/test_add.py": TEST_BUG})}
    project.suite(
        agent=shell(look),
        sandbox=backend,
        evaluators=[{"name": "tests", "config": config}],
        **reference(project, {"calc.py": FIX + "# FIXED\n"}),
    )
    project.run().assert_outcomes(failed=1)
    seen = project.artifact("agent/stdout.log")
    assert ("looked" in seen, "FIXED" in seen, "test_add" in seen) == (True, False, False)
