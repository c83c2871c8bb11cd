"""The store keeps a record of each run."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from pytest_youbencha.store.store import Store
from tests.support.repos import Repo
from tests.support.trials import counted, pid_in


def runs(project):
    return Store.of_project(project.path).runs()


@pytest.mark.parametrize("workers", [(), ("-n1",)], ids=["serial", "xdist"])
def test_a_run_is_recorded_with_its_commit_options_and_trials(project, workers):
    project.suite(agent=counted(project, usd=0.5))
    commit = Repo(project.path).commit({})
    project.run()
    project.run("--yb-dry-run")
    project.run("--yb-resume", "--yb-attempts=2", "-o", "youbencha_max_cost=9", *workers)

    first, second = runs(project)

    assert first.info.id != second.info.id
    assert datetime.now(UTC) - datetime.fromisoformat(second.info.started_at) < timedelta(hours=1)
    assert (second.info.commit, second.info.planned) == (commit, 2)
    options = {"paths": ["suites"], "resume": True, "attempts": 2, "max_cost": 9}
    assert second.info.options == options
    trials = [(t.attempt, t.outcome, t.cost_usd, t.reused) for t in second.trials]
    assert trials == [(1, "passed", 0.5, True), (2, "passed", 0.5, False)]
    assert second.trials[0].run == first.trials[0].run


def test_no_secret_is_among_the_options(project, monkeypatch):
    monkeypatch.setenv("API_KEY", "3f9a1c07be52d4a68c095e17d3b8f264")
    project.suite()
    project.run("-k", "not 3f9a1c07be52d4a68c095e17d3b8f264")

    [run] = runs(project)

    assert run.info.options["keyword"] == "not [REDACTED]"


def test_a_killed_run_leaves_the_trials_that_it_finished(project):
    hang = f'[ "$YB_ATTEMPT" = 1 ] || {{ echo $$ > {project.path}/.pid; sleep 300; }}'
    project.suite(agent=counted(project, hang), attempts=2)
    with project.start("suites") as process:
        pid_in(project.path / ".pid")
        process.kill()

    [run] = runs(project)

    assert (run.info.planned, [trial.attempt for trial in run.trials]) == (2, [1])


def test_a_damaged_record_costs_only_what_is_damaged(project):
    project.suite(attempts=2)
    project.run("--yb-store=store")
    [file] = (project.path / "store/runs").iterdir()
    file.write_bytes(file.read_bytes()[:-40])
    project.write({"store/runs/empty.jsonl": "", "store/runs/list.jsonl": json.dumps([1])})

    [run] = Store([project.path / "store"]).runs()

    assert [trial.attempt for trial in run.trials] == [1]
