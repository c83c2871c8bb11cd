"""Past a limit the refusal is clear, and comes before git is given the files."""

import os

import pytest

from pytest_youbencha.core.errors import ConfigError, Failure, TrialError
from pytest_youbencha.core.folders import remove
from pytest_youbencha.workspace import patches, recorder
from tests.support.project import shell
from tests.workspace.support import message, sh, verdict


def refusal(workspace):
    stored = set(workspace.trees.objects.rglob("*"))
    with pytest.raises(TrialError) as raised:
        workspace.capture()
    assert raised.value.kind == Failure.LIMIT
    assert set(workspace.trees.objects.rglob("*")) == stored
    return raised.value.message


def test_100_000_untracked_files_are_refused_unless_ignored_or_dependencies(run, repo):
    repo.commit({".gitignore": "build/\n"})
    workspace = run.workspace(repo.path)
    root = workspace.path
    try:
        # Links are made much faster than files, and count the same.
        for folder in (f"{root}/out/{number}" for number in range(100)):
            os.makedirs(folder)
            open(f"{folder}/0", "w").close()
            for number in range(1, 1000):
                os.link(f"{folder}/0", f"{folder}/{number}")
        words = "has 100,000 files, mostly in 'out', and a change may have 50,000. Add generated"
        assert words in refusal(workspace)
        sh(root, "echo a >> app.py")
        for old, new in [("out", "build"), ("build", "node_modules")]:
            (root / old).rename(root / new)
            change = workspace.capture()
            assert (change.paths, change.left_out) == (["app.py"], (new,))
    finally:
        remove(root)


def test_the_listing_of_endless_files_is_given_up_but_not_for_an_ignored_folder(
    run, repo, monkeypatch
):
    monkeypatch.setattr(recorder, "MAX_LISTED", 5)
    repo.commit({".gitignore": "build/\n"})
    workspace = run.workspace(repo.path)
    sh(workspace.path, "mkdir out; cd out; touch 1 2 3 4 5 6")
    assert "has over 5 files, mostly in 'out'" in refusal(workspace)
    sh(workspace.path, "mv out build")
    assert workspace.capture().left_out == ("build",)


def test_a_change_of_too_many_bytes_is_an_error_that_keeps_the_checkout(project):
    project.suite(agent=shell("dd if=/dev/null of=disk.img bs=1048576 seek=300"))
    project.run()
    assert verdict(project) == ("error", "limit")
    assert "has 300 MiB, mostly in 'disk.img', and a change may have 256." in message(project)
    assert (project.last / "src-modified/disk.img").exists()


def test_a_change_of_too_many_lines_is_refused(run, repo):
    workspace = run.workspace(repo.path)
    (workspace.path / "lines.txt").write_bytes(b"\n" * (recorder.MAX_LINES + 1))
    assert "has 10,000,001 lines, mostly in 'lines.txt'" in refusal(workspace)


def test_a_change_at_the_limit_is_taken_and_files_that_were_only_touched_are_free(
    run, repo, monkeypatch
):
    monkeypatch.setattr(recorder, "MAX_FILES", 1)
    workspace = run.workspace(repo.path, before="touch from-a-hook and-another")
    sh(workspace.path, "touch *; echo a > new")
    assert workspace.capture().paths == ["new"]


def test_a_patch_that_is_too_large_is_refused_unread(run, repo, tmp_path):
    with (tmp_path / "huge.patch").open("wb") as file:
        file.truncate(2 * patches.MAX_PATCH_BYTES)
    with pytest.raises(ConfigError, match="this patch has 1,024 MiB, and a patch may have 512"):
        run.workspace(repo.path).apply_patch(tmp_path / "huge.patch")
