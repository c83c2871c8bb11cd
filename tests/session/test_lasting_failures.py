"""A login, a quota or a missing CLI that fails for good stops the other trials of its setup."""

import pytest

from tests.support.project import shell
from tests.support.trials import calls, summary

ADAPTER = """
import os
from pytest_youbencha import Agent, AgentResult
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.results.transcript import Fault

FAULTS = {
    "login": Fault(Failure.LOGIN, "The key was revoked."),
    "quota": Fault(Failure.LIMIT, "The key was revoked.", quota=True),
    "crash": Fault(Failure.CRASH, "The key was revoked."),
}

class House(Agent):
    name = "house"

    def get_ready(self, folder, deadline, pin):
        if self.spec.model == "missing":
            raise TrialError(Failure.AGENT_MISSING, "Install it.")

    def run(self, job):
        with open(os.path.join(os.path.dirname(__file__), ".calls"), "a") as file:
            print(self.spec.model, file=file)
        return AgentResult(fault=FAULTS.get(os.environ.get("FAULT") or self.spec.model))

def pytest_youbencha_agents():
    return [House]
"""


def house(project, *models, tasks=("a", "b"), attempts=2):
    project.write({"conftest.py": ADAPTER})
    agent = {"type": "house", "model": list(models), "config": {"prompt": "Go."}}
    for task in tasks:
        project.suite(task, agent=agent, attempts=attempts)


@pytest.mark.parametrize(("fault", "failure"), [("login", "login"), ("quota", "limit")])
def test_the_other_trials_of_that_setup_do_not_start_and_other_setups_go_on(
    project, fault, failure
):
    house(project, fault, "well")
    done = project.run(
        "--yb-summary=summary.json", "--yb-min-pass-rate=0", "--yb-max-errors=9", "-rN"
    )
    done.assert_outcomes(passed=4, errors=1, skipped=3)
    assert (done.ret, calls(project).count(fault)) == (1, 1)
    held = [trial for trial in summary(project)["trials"] if trial["outcome"] == "not_run"]
    assert [trial["failure"] for trial in held] == [failure] * 3
    assert all(trial["message"].endswith(f"a[house-{fault}-attempt1]") for trial in held)


def test_a_crash_is_one_attempts_bad_luck(project):
    house(project, "crash", tasks=["a"])
    project.run().assert_outcomes(errors=2)


def test_workers_stop_too(project):
    house(project, "login", attempts=4)
    assert project.run("-n2").ret == 1
    assert len(calls(project)) <= 2


def test_what_the_store_has_is_still_reused(project, monkeypatch):
    house(project, "well", tasks=["b"])
    project.run().assert_outcomes(passed=2)
    house(project, "well")
    monkeypatch.setenv("FAULT", "login")
    project.run("--yb-resume").assert_outcomes(errors=1, skipped=1, passed=2)


def test_a_missing_program_is_told_once_and_stops_no_other_command(project):
    missing = {"type": "command", "config": {"command": "no-such-agent", "prompt": "Go."}}
    for task in ("a", "b"):
        project.suite(task, agent=missing, attempts=2)
    project.suite("c", agent=shell("true"))
    done = project.yb("run", "suites")
    assert done.ret == 3
    assert done.outlines[-1] == "5 trials: 1 with no verdict, 3 not run, 1 passed"
    assert sum("no-such-agent" in line for line in done.outlines) == 1


def test_a_rerun_plugin_tries_the_first_trial_again_and_the_run_stays_red(project):
    house(project, "missing", tasks=["a"])
    done = project.run("--reruns", "1")
    done.assert_outcomes(errors=1, skipped=1)
    assert done.ret == 1


def test_trials_that_did_not_start_make_the_run_red_by_themselves(project):
    house(project, "login", tasks=["a"])
    excuse = "import pytest\ndef pytest_itemcollected(item):\n    item.add_marker('xfail')\n"
    project.write({"suites/conftest.py": excuse})
    done = project.run()
    done.assert_outcomes(xfailed=1, skipped=1)
    assert done.ret == 1
    done.stdout.fnmatch_lines(["*1 trial did not run (-rs says why)*"])
