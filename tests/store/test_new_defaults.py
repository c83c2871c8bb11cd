"""The stop for new defaults leaves a user's own edits alone. `release/` has it on real stores."""

import pytest

from pytest_youbencha.planning import instructions
from pytest_youbencha.store import new_defaults
from pytest_youbencha.workspace import start
from tests.support.repos import Repo
from tests.support.sandboxes import require_backend
from tests.support.trials import calls, counted
from tests.workspace.test_submodules_and_lfs import ATTRIBUTES, in_lfs


@pytest.fixture
def unconfined(project, monkeypatch):
    """A suite that names no sandbox, and a stored trial of it that had none."""
    require_backend("bubblewrap", monkeypatch)

    def write(prompt):
        project.suite(agent=counted(project, "true", usd=3, prompt=prompt), sandbox=None)

    write("Go.")
    project.run("--yb-sandbox=none").assert_outcomes(passed=1)
    return write


@pytest.mark.real_tools
@pytest.mark.parametrize("option", ["--yb-pay-again", "--yb-sandbox=bubblewrap"])
def test_the_trial_runs_once_the_user_has_said_so_and_is_reused_from_then_on(
    project, unconfined, option
):
    project.run("--yb-resume").stdout.fnmatch_lines(["1 stored trial ($3.00) would be paid*"])
    assert len(project.run_folders()) == 1

    for _ in range(2):
        project.run("--yb-resume", option).assert_outcomes(passed=1)

    assert [results["trial"]["reused"] for results in project.all_results()] == [False, False, True]


@pytest.mark.real_tools
def test_a_trial_that_the_user_has_edited_is_simply_new(project, unconfined):
    unconfined("Go on.")
    project.run("--yb-resume").assert_outcomes(passed=1)


@pytest.mark.real_tools
def test_a_run_that_reuses_nothing_is_not_stopped(project, unconfined):
    project.run().assert_outcomes(passed=1)


def test_an_edit_of_todays_instructions_is_no_new_default(project):
    repo = Repo(project.path, {"AGENTS.md": "Be brief.\n", "app.py": ""})
    project.suite(repo="../..", commit=repo.git("rev-parse", "HEAD"), agent=counted(project))
    project.run("--yb-resume").assert_outcomes(passed=1)
    repo.commit({"AGENTS.md": "Be bold.\n"})

    project.run("--yb-resume").assert_outcomes(passed=1)


def test_lfs_files_stop_the_run_and_the_setting_keeps_the_trial(project, monkeypatch):
    repo = project.make_repo(ATTRIBUTES)
    repo.commit({"a.bin": in_lfs(repo, b"real")})
    project.suite(agent=counted(project, usd=3))

    def exclude(pattern):
        repo.git("config", "lfs.fetchexclude", pattern)
        # These runs share a process, which reads git's settings once.
        start._in_commits.cache_clear()

    exclude("*")
    with monkeypatch.context() as earlier:
        earlier.setattr(new_defaults, "names", lambda trial: [])
        project.run().assert_outcomes(passed=1)
    exclude("nothing")

    said = ["1 stored trial ($3.00)*", "*tree with LFS files*", "*lfs.fetchexclude*"]
    project.run("--yb-resume").stdout.fnmatch_lines(said)
    exclude("*")
    project.run("--yb-resume").assert_outcomes(passed=1)

    assert len(calls(project)) == 1


def test_linked_files_stop_the_run_until_the_user_pays(project, monkeypatch):
    Repo(project.path, {"AGENTS.md": "See [the rules](rules.md).\n", "rules.md": "Be brief.\n"})
    project.suite(agent=counted(project, usd=3))
    options = ("--yb-resume", "--yb-instructions")
    with monkeypatch.context() as earlier:
        earlier.setattr(new_defaults, "names", lambda trial: [])
        earlier.setattr(instructions.Snapshot, "variant", lambda self, *_: self.former)
        project.run(*options).assert_outcomes(passed=1)

    project.run(*options).stdout.fnmatch_lines(["1 stored trial ($3.00)*", "*link to or name*"])
    assert len(calls(project)) == 1

    for _ in range(2):
        project.run(*options, "--yb-pay-again").assert_outcomes(passed=1)
    assert len(calls(project)) == 2
