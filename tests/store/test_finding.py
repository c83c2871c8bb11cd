"""Trials are found by their content, and a project's store from any checkout of the project."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.repos import Repo, git
from tests.support.trials import STRICT, calls, counted

STORE = ("--yb-resume", "--yb-store=store")


def variants(project, name, attempts=1):
    """Write a suite with one variant, whose content is the same under every name."""
    project.suite(agent=counted(project), variants={name: {"remove": "app.py"}}, attempts=attempts)


def work_of_last(project, trials):
    """The run folder in which the agent of each setup worked."""
    return {r["trial"]["setup"]: r["trial"]["run"] for r in project.all_results()[-trials:]}


def default_stores():
    return sorted(Path(os.environ["YB_DATA_DIR"], "stores").iterdir())


def test_a_renamed_variant_is_reused(project):
    variants(project, "short", attempts=2)
    project.run(*STORE).assert_outcomes(passed=2)
    variants(project, "brief", attempts=3)

    project.run(*STORE, "--yb-dry-run").stdout.fnmatch_lines(["3 trials: 2 reused, 1 to run*"])
    project.run(*STORE).assert_outcomes(passed=3)

    assert calls(project) == ["demo 1", "demo 2", "demo 3"]
    again = [results["trial"] for results in project.all_results()[-3:]]
    assert {trial["setup"] for trial in again} == {"command-brief"}
    assert len({trial["run"] for trial in again}) == 3


class TestEqualSetups:
    """A run may hold setups that are equal on some tasks, or on all if their agent is free."""

    @staticmethod
    def write(project, *names, **keys):
        project.suite(variants={name: {"remove": "hello.txt"} for name in names}, **keys)

    @staticmethod
    def agent_runs(project):
        return sum(not results["trial"]["reused"] for results in project.all_results())

    @pytest.mark.parametrize("workers", [(), ("-n2",)], ids=["serial", "xdist"])
    def test_they_never_share_a_trial(self, project, workers):
        self.write(project, "z")
        project.run(*STORE).assert_outcomes(passed=1)
        [stored] = work_of_last(project, 1).values()
        self.write(project, "a", "z")

        project.run(*STORE, "--yb-dry-run").stdout.fnmatch_lines(["2 trials: 1 reused, 1 to run*"])
        project.run(*STORE, *workers).assert_outcomes(passed=2)

        work = work_of_last(project, 2)
        assert work["noop-z"] == stored != work["noop-a"]

    def test_shards_agree_on_who_gets_a_renamed_trial(self, project):
        self.write(project, "old")
        project.run(*STORE)
        self.write(project, "a", "b")
        for shard in ("2/2", "1/2"):
            project.run(*STORE, "--yb-shard", shard).assert_outcomes(passed=1)

        assert len(set(work_of_last(project, 2).values())) == self.agent_runs(project) == 2

    def test_work_that_is_stored_under_two_names_is_used_once(self, project):
        self.write(project, "a")
        project.run(*STORE)
        self.write(project, "b", evaluators=STRICT)
        project.run(*STORE).assert_outcomes(passed=1)
        assert self.agent_runs(project) == 1
        self.write(project, "a", "b", evaluators=STRICT)

        for _ in range(2):
            project.run(*STORE).assert_outcomes(passed=2)
            assert len(set(work_of_last(project, 2).values())) == self.agent_runs(project) == 2


@pytest.mark.parametrize("paths", [["suites"], ["suites/a", "suites/b"]], ids=["one run", "two"])
def test_two_tasks_with_equal_content_do_not_share_a_trial(project, paths):
    for name in "ab":
        project.suite(name, agent={"type": "command", "config": _nameless(project)})
    for path in paths * 2:
        project.run(*STORE, path=path)

    results = project.all_results()
    assert len({each["trial"]["fingerprint"] for each in results}) == 1
    assert len(calls(project)) == 2


def test_two_tasks_with_equal_content_each_keep_the_trial_of_a_renamed_variant(project):
    agent = {"type": "command", "config": _nameless(project)}
    for variant in ("old", "new"):
        for name in "ab":
            project.suite(name, agent=agent, variants={variant: {"remove": "hello.txt"}})
        project.run(*STORE).assert_outcomes(passed=2)

    assert len(calls(project)) == 2


def test_a_task_that_is_renamed_or_moved_is_reused(project):
    project.suite(agent={"type": "command", "config": _nameless(project)})
    project.run(*STORE)
    project.suite(name="renamed", agent={"type": "command", "config": _nameless(project)})
    project.run(*STORE, "--yb-dry-run").stdout.fnmatch_lines(["1 trial: 1 reused*"])
    project.run(*STORE).assert_outcomes(passed=1)
    (project.path / "suites/demo").rename(project.path / "suites/moved")
    project.run(*STORE).assert_outcomes(passed=1)

    assert len(calls(project)) == 1


def test_a_dry_run_does_not_promise_the_trial_of_another_suite(project):
    for name in "ab":
        project.suite(name, agent={"type": "command", "config": _nameless(project)})
    project.run(*STORE, path="suites/a")
    project.run(*STORE, "--yb-dry-run", path="suites/b").stdout.fnmatch_lines(["*1 to run*"])


def _nameless(project):
    """An agent whose command does not hold the task's name."""
    return {"command": "sh", "args": ["-c", f"echo call >> {project.path}/.calls"], "prompt": "Go."}


def test_two_stores_that_are_merged_by_copying_serve_as_one(project):
    for name in "ab":
        project.suite(name, agent=counted(project))
        project.run(f"--yb-store=store-{name}", path=f"suites/{name}")
    for name in "ab":
        shutil.copytree(project.path / f"store-{name}", project.path / "store", dirs_exist_ok=True)

    project.run(*STORE).assert_outcomes(passed=2)

    assert calls(project) == ["a 1", "b 1"]


def test_a_store_that_cannot_be_written_serves_a_renamed_variant(project):
    variants(project, "short")
    project.run(*STORE)
    # A file in the place of a folder stops root too.
    for name in ("claims", "runs"):
        shutil.rmtree(project.path / "store" / name)
        project.write({f"store/{name}": ""})
    variants(project, "brief")

    result = project.run(*STORE)

    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*warnings*")
    assert len(calls(project)) == 1


def test_with_no_ini_file_the_workspace_folder_does_not_become_the_project(project):
    (project.path / "tox.ini").unlink()
    project.suite(agent=counted(project))
    for _ in range(2):
        project.run("--yb-resume", "--yb-workspace-dir", "wsr").assert_outcomes(passed=1)

    assert len(calls(project)) == len(default_stores()) == 1


class TestAnotherCheckout:
    @pytest.fixture
    def repo(self, project):
        suite = project.suite(agent=counted(project))
        repo = Repo(project.path, {"suites/demo/suite.yaml": suite.read_text()})
        repo.commit({"tox.ini": "[pytest]\n"})
        return repo

    @pytest.mark.parametrize(
        "command",
        [
            "worktree add --detach {there}",
            "clone . {there}",
            "clone --depth=1 file://{here} {there}",
        ],
        ids=["worktree", "clone", "shallow clone"],
    )
    def test_it_uses_the_same_store(self, project, repo, tmp_path, monkeypatch, command):
        project.run().assert_outcomes(passed=1)
        repo.git(*command.format(here=project.path, there=tmp_path / "other").split())
        monkeypatch.chdir(tmp_path / "other")

        project.run("--yb-resume").assert_outcomes(passed=1)

        assert len(calls(project)) == len(default_stores()) == 1

    def test_shallow_clones_know_each_other_by_their_remote(
        self, project, repo, tmp_path, monkeypatch
    ):
        for name, url in (
            ("a", "git@forge.test:team/app.git"),
            ("b", "https://x@forge.test/team/app"),
        ):
            repo.git("clone", "--depth=1", f"file://{project.path}", tmp_path / name)
            git(tmp_path / name, "remote", "set-url", "origin", url)
            monkeypatch.chdir(tmp_path / name)
            project.run("--yb-resume").assert_outcomes(passed=1)

        assert len(calls(project)) == len(default_stores()) == 1

    def test_another_project_has_a_store_of_its_own(self, project, repo, tmp_path, monkeypatch):
        project.run()
        suite = (project.path / "suites/demo/suite.yaml").read_text()
        Repo(tmp_path / "other", {"suites/demo/suite.yaml": suite, "pytest.ini": ""})
        monkeypatch.chdir(tmp_path / "other")

        project.run("--yb-resume").assert_outcomes(passed=1)

        assert len(calls(project)) == len(default_stores()) == 2
