"""One reader serves every patch: git's, a plain one, and one that was saved on Windows."""

import pytest

from pytest_youbencha.core.patch import parse_patch

HUNKS = b"@@ -1,2 +1,2 @@\n a\n--- old\n+++ new\n@@ -8,0 +9 @@ def f():\n+end\n"
GIT = b'diff --git "a/\\303\\274 x" "b/\\303\\274 x"\nindex 1..2\n--- a\n+++ b\n' + HUNKS


@pytest.mark.parametrize("patch", [GIT, GIT.replace(b"\n", b"\r\n")], ids=["LF", "CRLF"])
def test_lines_that_look_like_a_header_stay_in_their_hunk(patch):
    [file] = parse_patch(patch)
    assert (file.path, file.changed_lines()) == ("ü x", ["--- old", "+++ new", "+end"])
    assert [(hunk.old, hunk.new) for hunk in file.hunks()] == [
        (slice(0, 2), slice(0, 2)),
        (slice(8, 8), slice(8, 9)),
    ]


def test_a_patch_without_gits_headers_is_read_too():
    patch = b"--- /dev/null\n+++ b/new.py\t2024\n@@ -0,0 +1 @@\n+x\n"
    patch += b"--- old.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-y\n"
    files = [(file.path, file.is_new, file.is_deleted) for file in parse_patch(patch)]
    assert files == [("new.py", True, False), ("old.py", False, True)]
