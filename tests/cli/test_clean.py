import os
import shutil
import time
from contextlib import ExitStack

import click
import pytest

from pytest_youbencha.core.cache import keep_cache
from pytest_youbencha.core.folders import cache_folder
from pytest_youbencha.store.store import default_stores
from pytest_youbencha.workspace.run_folder import RunFolder
from tests.support.project import shell
from tests.support.repos import write_files
from tests.support.trials import calls, counted


@pytest.fixture
def run(project, yb):
    project.suite(agent=shell("echo y = 2 >> app.py"))
    assert yb("run", "suites").code == 0
    return RunFolder(project.last)


@pytest.fixture
def trials(project):
    return default_stores(project.path)[0] / "trials"


def test_source_trees_go_and_all_that_was_paid_for_stays(yb, run, trials):
    assert "would remove" in yb("clean", "--dry-run").text
    assert run.modified.exists()
    assert yb("clean").code == 0
    assert [path.exists() for path in (run.modified, run.patch, trials)] == [False, True, True]
    assert yb("eval", "--from", run.path).code == 0


def test_artifacts_go_when_asked_and_nothing_else_in_the_workspace(project, yb, run, trials):
    project.write({".youbencha-workspace/notes/src-modified/mine.txt": "mine"})
    yb("clean", "--artifacts")
    assert not run.path.exists()
    assert (run.path.parent / "notes/src-modified/mine.txt").exists()
    assert trials.exists()


def test_nothing_that_a_running_trial_uses_is_removed(yb, run, trials):
    held = run.hold("demo")
    try:
        assert "it is running" in yb("clean", "--artifacts").text
        assert yb("clean", "--store", "--cache", "--yes").code == 2
    finally:
        os.close(held)
    assert (run.modified.exists(), trials.exists()) == (True, True)


def test_the_cache_stays_while_another_project_runs_and_then_only_ours_goes(yb):
    for name in ("scratch/run-elsewhere", "repos/one.git", "not-ours"):
        (cache_folder() / name).mkdir(parents=True)
    with keep_cache():
        assert yb("clean", "--cache").code == 2
    assert yb("clean", "--cache").code == 0
    assert sorted(os.listdir(cache_folder())) == ["in-use.lock", "not-ours"]


def test_the_store_goes_only_after_a_yes(yb, run, trials):
    assert yb("clean", "--store", stdin="n\n").code != 0
    assert yb("clean", "--store", stdin="").code != 0
    assert (trials.exists(), run.modified.exists()) == (True, True)
    assert yb("clean", "--store", stdin="y\n").code == 0
    assert not trials.exists()


def test_a_tree_that_is_the_only_copy_of_an_agents_work_stays(yb, run):
    run.patch.unlink()
    assert "no patch has all of the agent's work" in yb("clean").text
    assert run.modified.exists()


def test_older_than_spares_newer_runs(yb, run):
    yb("clean", "--older-than", "7d")
    assert run.modified.exists()
    os.utime(run.lock, (0, run.lock.stat().st_mtime - 8 * 86_400))
    yb("clean", "--older-than", "7d")
    assert not run.modified.exists()


def test_a_workspace_that_a_suite_or_the_project_names_is_found(project, yb):
    project.suite("a", workspace_dir="of-suite")
    project.suite("b")
    project.write({".youbencharc": "workspace_dir: of-rc\n"})
    yb("run", "suites")
    assert "removed of-rc/" in yb("clean").text
    assert "removed of-suite/" in yb("clean", "-c", "suites").text


def age(path, days):
    os.utime(path, (0, time.time() - days * 86_400))


def test_the_cache_is_pruned_by_age_and_by_size(yb):
    names = {"repos/a.git": 1, "environments/b": 2, "clis/codex/1.0.0": 3, "packs/c": 40}
    for name, days in names.items():
        write_files(cache_folder(), {f"{name}/data": "x" * 400_000})
        age(cache_folder() / name, days)

    def left():
        return [name for name in names if (cache_folder() / name).exists()]

    assert yb("clean", "--cache", "--older-than", "30d").code == 0
    assert left() == list(names)[:3]
    assert yb("clean", "--cache", "--max-size", "1MiB").code == 0
    assert left() == list(names)[:2]
    assert "not a size" in yb("clean", "--cache", "--max-size", "big").text


def test_pruning_the_store_spares_what_was_reused_lately(project, yb, trials):
    for name in ("used", "unused"):
        project.suite(name, agent=counted(project))
    yb("run", "suites")
    for entry in trials.glob("*/*"):
        age(entry, 40)
    yb("run", "suites/used", "--yb-resume")

    asked = yb("clean", "--store", "--older-than", "30d", stdin="y\n")

    assert "Remove 1 of them?" in asked.text
    assert yb("run", "suites", "--yb-resume").code == 0
    assert sorted(calls(project)) == ["unused 1", "unused 1", "used 1"]


@pytest.mark.parametrize("ended", [False, True])
def test_a_run_that_starts_during_the_question_loses_nothing(
    project, yb, run, trials, monkeypatch, ended
):
    project.suite("later", agent=counted(project))
    with ExitStack() as running:

        def answer_late(*_, **__):
            if ended:
                project.run(path="suites/later").assert_outcomes(passed=1)
            else:
                running.enter_context(keep_cache())

        monkeypatch.setattr(click, "confirm", answer_late)
        told = yb("clean", "--cache", "--store")
    assert told.code == 2
    assert ("has used the store meanwhile" if ended else "a run is going on") in told.text
    assert len(list(trials.glob("*/*"))) == 1 + ended


def test_the_cache_stays_between_two_trials_of_a_run(project):
    project.pytester.makeconftest(
        """
        from click.testing import CliRunner
        from pytest_youbencha.cli.main import yb

        def pytest_runtest_logfinish():
            print(CliRunner().invoke(yb, ["clean", "--cache", "-w", "elsewhere"]).output)
        """
    )
    project.suite()
    project.run("-s").stdout.fnmatch_lines(["*a run is going on*"])


def test_an_interrupt_leaves_no_half_of_a_cached_thing_by_its_name(yb, monkeypatch):
    write_files(cache_folder(), {"clis/codex/1.0.0/a": "", "clis/codex/1.0.0/b": ""})

    def interrupted(path, **_):
        next(path.rglob("a")).unlink()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", interrupted)
        assert yb("clean", "--cache").code != 0
    assert not (cache_folder() / "clis").exists()
    assert yb("clean", "--cache").code == 0
    assert os.listdir(cache_folder()) == ["in-use.lock"]
