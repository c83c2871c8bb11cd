"""Comparing trees, and writing the patch between them."""

import pytest

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.trial import Reference
from pytest_youbencha.workspace import trees
from pytest_youbencha.workspace.git import GitError
from pytest_youbencha.workspace.run_folder import RunFolder
from pytest_youbencha.workspace.start import Start
from pytest_youbencha.workspace.workspace import Workspace
from tests.support.repos import Repo
from tests.workspace.support import counts, sh

LINES = "".join(f"line {number}\n" for number in range(50))
BASE = {"a.txt": LINES, "image": "\0old", "late": "x" * 9000 + "\0\0\n"}
EDITS = {
    "edit": ("echo more >> a.txt", {"a.txt": ("modified", 1, 0)}),
    "rename": ("mv a.txt b.txt; echo more >> b.txt", {"b.txt": ("renamed", 1, 0)}),
    "mode": ("chmod +x a.txt", {"a.txt": ("modified", 0, 0)}),
    "link": ("ln -sf image a.txt", {"a.txt": ("modified", 1, 50)}),
    "binary": ("printf new >> image", {"image": ("modified", 0, 0)}),
    "binary rename": ("mv image moved", {"moved": ("renamed", 0, 0)}),
    "nul in a text": ("echo more >> late", {"late": ("modified", 1, 0)}),
    "odd name": ("echo new > 'é \"b\"\n'", {'é "b"\n': ("added", 1, 0)}),
    "large patch": ("seq 100000 > many", {"many": ("added", 100_000, 0)}),
    "long listing": (
        "for n in $(seq 3000); do echo $n > $n; done",
        {str(number): ("added", 1, 0) for number in range(1, 3001)},
    ),
}


@pytest.mark.parametrize(("script", "expected"), EDITS.values(), ids=EDITS)
def test_a_change_has_the_counts_and_the_patch_that_git_gives(run, tmp_path, script, expected):
    workspace = run.workspace(Repo(tmp_path / "source", BASE).path)
    sh(workspace.path, script)
    change = workspace.capture()
    assert counts(change) == expected
    by_git = ("diff-tree", "-p", "-M", "--full-index", "--binary", change.start, change.end)
    assert change.patch == workspace.trees.git.run(*by_git)


def test_files_are_read_whatever_they_hold_and_a_missing_one_is_an_error(tmp_path):
    stored = trees.Trees(tmp_path)
    contents = (b"", b"0 blob 9999999\n\n", b"line\n" * 40_000)
    by_blob = {stored.add_content(content).blob: content for content in contents}
    assert stored.contents(list(by_blob)) == by_blob
    with pytest.raises(GitError, match="missing"):
        stored.contents(["1" * 40])


def test_a_patch_of_some_paths_holds_no_other(run, repo):
    workspace = run.workspace(repo.path)
    sh(workspace.path, "echo more | tee -a app.py hello.txt")
    change, chunks = workspace.capture(), []
    change.write_patch(chunks.append, paths=["app.py"])
    patch = b"".join(chunks)
    assert (b"app.py" in patch, b"hello.txt" in patch) == (True, False)


def test_a_link_that_moves_into_a_folder_of_its_name_gives_a_patch_that_applies(run, repo):
    workspace = run.workspace(repo.path, before="ln -s app.py link")
    sh(workspace.path, "rm link; mkdir link; ln -s app.py link/link")
    change = workspace.capture()
    assert counts(change) == {"link/link": ("renamed", 0, 0)}
    assert b"rename from" not in change.patch
    assert workspace.trees.patched(change.start, change.patch) == change.end


def test_the_starting_trees_own_rules_say_what_is_ignored_and_what_is_binary(run, tmp_path):
    files = {".gitignore": "*.log\n", "docs/.gitattributes": "* -diff\n", ".tox/kept": "old\n"}
    workspace = run.workspace(Repo(tmp_path / "source", files).path)
    sh(workspace.path, "echo new | tee a.log a.txt docs/page .tox/kept")
    change = workspace.capture()
    binary = {file.path: file.binary for file in change.files}
    assert binary == {".tox/kept": False, "a.txt": False, "docs/page": True}
    assert change.left_out == ("a.log",)


def test_a_diff_from_before_the_start_is_not_reused_under_the_starts_attributes(run, tmp_path):
    repo = Repo(tmp_path / "source", {".gitattributes": "lock -diff\n", "lock": "old\n"})
    repo.branch("fix", {"lock": "new\n"})
    origin = run.origin(repo.path, Reference("branch", "fix"))
    workspace = Workspace(RunFolder.create(tmp_path / "runs"), origin, Start())
    workspace.check_out(Deadline())
    # Planning an environment asks for this diff.
    workspace.trees.diff(origin.fork, origin.reference)
    workspace.record_start()
    workspace.find_reference(None)
    assert [file.binary for file in workspace.reference.files] == [True]
    assert b"GIT binary patch" in workspace.reference.patch
