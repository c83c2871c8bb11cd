"""Any edit to any tree replays to the same bytes."""

import os
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.core.folders import remove
from tests.support.repos import git, write_files
from tests.workspace.support import Run, contents

LONG = b"".join(b"line %d\n" % number for number in range(20))
NAMES = ["a", "b", "c d", " e ", "-f", 'g"\\', "h\n\t\r", "\u65e5\u672c", ":(i)*[", "git~1", "dev"]
if sys.platform == "linux":
    NAMES += [os.fsdecode(b"caf\xe9"), "A"]
PIECES = [b"a\n", b"b\r\n", b"c", b"\r", b" \n", b"\0", b"\xff", b"$Id$\n", b"--- a/a\n", LONG]

paths = st.lists(st.sampled_from(NAMES), min_size=1, max_size=2).map("/".join)
texts = st.lists(st.sampled_from(PIECES), max_size=4).map(b"".join)
links = st.tuples(st.just("link"), st.sampled_from(["a", "../b", "/nowhere", "c d/\n"]))
entries = st.tuples(st.booleans(), texts) | links
trees = st.dictionaries(paths, entries, max_size=5)
edits = st.lists(
    st.tuples(st.just("put"), paths, entries)
    | st.tuples(st.just("move"), st.integers(0, 9), paths)
    | st.tuples(st.just("replace"), st.integers(0, 9), entries | st.none())
    | st.tuples(st.just("append"), st.integers(0, 9), texts),
    min_size=1,
    max_size=6,
)


def put(root, name, entry):
    path = root / name
    if path.parent.is_symlink() or not path.parent.is_dir():
        remove(path.parent)
        path.parent.mkdir()
    remove(path)
    if entry and entry[0] == "link":
        path.symlink_to(entry[1])
    elif entry:
        path.write_bytes(entry[1])
        path.chmod(0o755 if entry[0] else 0o644)


def make(root, edit):
    kind, which, value = edit
    files = sorted(contents(root).items())
    if kind == "put":
        put(root, which, value)
    elif files:
        name, entry = files[which % len(files)]
        if kind == "move":
            put(root, name, None)
            put(root, value, entry)
        elif kind == "replace":
            put(root, name, value)
        elif entry[0] != "link":
            put(root, name, (entry[0], entry[1] + value))


@settings(max_examples=60)
@given(trees, edits)
@example({"a": (False, LONG)}, [("move", 0, "a/b")])
@example({"a/b": (False, LONG)}, [("move", 0, "a")])
@example({"a": ("link", "b")}, [("put", "a/b", (False, b"a\n"))])
@example({"a": ("link", "a")}, [("move", 0, "b"), ("put", "a/b", (False, b"a\n"))])
@example({}, [("put", " e /a", (False, b""))])
@example({"a": (False, b"b\r\n" * 9)}, [("append", 0, b"b\r\n")])
def test_any_edit_replays_to_the_same_bytes(tree, edits):
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "source")
        write_files(source, {".gitattributes": "* text=auto eol=crlf ident whitespace\n"})
        for name, entry in tree.items():
            put(source, name, entry)
        run = Run(scratch)
        first, second = run.workspace(source), run.workspace(source)
        assert contents(first.path) == contents(source)
        for edit in edits:
            make(first.path, edit)
        change = first.capture()
        Path(scratch, "patch").write_bytes(change.patch)
        second.apply_patch(Path(scratch, "patch"))
        assert contents(second.path) == contents(first.path)
        assert second.capture().files == change.files


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.rstrip("\n").encode(),
        lambda text: text.replace(" a/", " ").replace(" b/", " ").encode(),
        lambda text: f"Subject: [PATCH] Fix\n\nWhy.\n---\n{text}-- \n2.40.0\n".encode(),
    ],
    ids=["crlf", "powershell", "bom", "no last newline", "diff.noprefix", "mail"],
)
def test_a_patch_as_people_save_it_applies_like_a_clean_one(run, repo, tmp_path, saved):
    files = {"app.py": "x = 1\ny = '\u00e9'\n", "lib/new.py": "z = 3\n"}
    (tmp_path / "fix.patch").write_bytes(saved(repo.patch(files)))
    workspace = run.workspace(repo.path)
    workspace.apply_patch(tmp_path / "fix.patch")
    change = workspace.capture()
    assert {path: change.after(path).decode() for path in change.paths} == files


@pytest.mark.parametrize("text", ["not a patch\n", None])
def test_a_patch_that_does_not_apply_is_refused_and_changes_nothing(run, repo, tmp_path, text):
    (tmp_path / "fix.patch").write_text(text or repo.patch({"app.py": "x = 2\n", "b.py": "b\n"}))
    workspace = run.workspace(repo.path, before="echo 'x = 3' > app.py")
    with pytest.raises(ConfigError, match=r"fix\.patch does not apply to the starting tree"):
        workspace.apply_patch(tmp_path / "fix.patch")
    assert git(workspace.path, "status", "--short") == " M app.py\n"
    assert workspace.capture().files == ()
