"""Trials are found by their content, and a project's store from any checkout of the project."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.running.helpers import STRICT, calls, counted
from tests.support.repos import Repo, git

STORE = ("--yb-resume", "--yb-store=store")


def variants(project, *names, attempts=1):
    """Write a suite whose variants all give the agent the same file."""
    project.write({"suites/demo/rules.md": "Be brief.\n"})
    same = {"copy_in": {"from": "rules.md", "to": "AGENTS.md"}}
    project.suite(agent=counted(project), variants=dict.fromkeys(names, same), attempts=attempts)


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


class TestEqualOnOneTask:
    """The variants differ only on the task `other`, which keeps the run from being refused."""

    @pytest.fixture
    def write(self, project):
        project.write({"rules.md": "Be brief.\n", "more.md": "Be bold.\n"})

        def write(*names):
            same = {"copy_in": {"from": "../../rules.md", "to": "AGENTS.md"}}
            project.suite(agent=counted(project), variants=dict.fromkeys(names, same))
            differing = {name: {"remove": f"file-{n}"} for n, name in enumerate(names)}
            files = {f"file-{n}": "" for n in range(3)}
            repo = project.path / ".other"
            if not repo.exists():
                Repo(repo, files)
            project.suite("other", repo=str(repo), agent=counted(project), variants=differing)

        return write

    @staticmethod
    def demo(project, *options):
        return project.run(*STORE, "-k", "demo", *options)

    @pytest.mark.parametrize("workers", [(), ("-n2",)], ids=["serial", "xdist"])
    def test_two_setups_never_share_a_trial(self, project, write, workers):
        write("z")
        self.demo(project).assert_outcomes(passed=1)
        [stored] = work_of_last(project, 1).values()
        write("a", "z")

        self.demo(project, "--yb-dry-run").stdout.fnmatch_lines(["2 trials: 1 reused, 1 to run*"])
        self.demo(project, *workers).assert_outcomes(passed=2)

        work = work_of_last(project, 2)
        assert work["command-z"] == stored != work["command-a"]
        assert len(calls(project)) == 2

    def test_parts_of_a_run_agree_on_who_gets_a_renamed_trial(self, project, write):
        write("old")
        self.demo(project)
        write("a", "b")
        for name in "ba":
            project.run(*STORE, "-k", f"demo and command-{name}").assert_outcomes(passed=1)

        assert len(set(work_of_last(project, 2).values())) == len(calls(project)) == 2

    def test_work_that_is_stored_under_two_names_is_used_once(self, project, write):
        write("a")
        self.demo(project)
        write("b")
        suite = project.path / "suites/demo/suite.yaml"
        suite.write_text(
            suite.read_text().replace("- name: git-diff", f"- {json.dumps(STRICT[0])}")
        )
        self.demo(project).assert_outcomes(passed=1)
        assert len(calls(project)) == 1
        write("a", "b")

        for _ in range(2):
            self.demo(project).assert_outcomes(passed=2)
            assert len(set(work_of_last(project, 2).values())) == len(calls(project)) == 2


@pytest.mark.parametrize("paths", [["suites"], ["suites/a", "suites/b"]], ids=["one run", "two"])
def test_two_tasks_with_equal_content_do_not_share_a_trial(project, paths):
    for name in "ab":
        project.suite(name, agent=counted(project) | {"config": _nameless(project)})
    for path in paths * 2:
        project.run(*STORE, path=path)

    results = project.all_results()
    assert len({each["trial"]["fingerprint"] for each in results}) == 1
    assert len(calls(project)) == 2


def test_a_task_that_is_renamed_or_moved_is_reused(project):
    project.suite(agent={"type": "command", "config": _nameless(project)})
    project.run(*STORE)
    project.suite(name="renamed", agent={"type": "command", "config": _nameless(project)})
    project.run(*STORE).assert_outcomes(passed=1)
    (project.path / "suites/demo").rename(project.path / "suites/moved")
    project.run(*STORE).assert_outcomes(passed=1)

    assert len(calls(project)) == 1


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
