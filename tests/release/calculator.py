"""The project under `fixtures/recorded-1.1`, with the commits that release 1.1.0 saw."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.support.repos import GIT_ENV, write_files

RECORDED = Path(__file__).parents[1] / "fixtures" / "recorded-1.1"

_TESTS = """\
import unittest

import calc


class Calc(unittest.TestCase):
    def test_add(self):
        self.assertEqual(calc.add(2, 0), 2)
"""
_BROKEN = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "tests/__init__.py": "",
    "tests/test_calc.py": _TESTS,
}
_FIXED = {
    "calc.py": "def add(a, b):\n    return a + b\n",
    "tests/test_calc.py": _TESTS
    + "\n    def test_add_two(self):\n        self.assertEqual(calc.add(2, 2), 4)\n",
}
_FIX = "Make add return the sum\n\nAdding two and two gives zero. It should give four."
_IGNORED = ".library/\n.vendoring/\n.youbencha-*/\n__pycache__/\n"


def make_project(folder):
    """Make the project's repository, and two others inside it that its suites name."""
    shutil.copytree(RECORDED / "project", folder, dirs_exist_ok=True)
    _commit(folder, _BROKEN | {"CLAUDE.md": "Keep it short.\n", ".gitignore": _IGNORED})
    patch = "suites/answer-committed/fix.patch"
    answer = {patch: (folder / patch).read_text()}
    _git(folder, "checkout", "-b", "with-answer")
    _commit(folder, answer)
    _git(folder, "checkout", "main")
    write_files(folder, answer)
    _commit(folder, _FIXED, _FIX)
    _commit(folder, {"CLAUDE.md": "Keep it short. Run the tests.\n"})

    _commit(folder / ".library", _BROKEN)
    library = _git(folder / ".library", "rev-parse", "HEAD")
    vendoring = folder / ".vendoring"
    _commit(vendoring, _BROKEN)
    _git(vendoring, "update-index", "--add", "--cacheinfo", f"160000,{library},vendor")
    _commit(vendoring, {".gitmodules": '[submodule "vendor"]\npath = vendor\nurl = ../.library\n'})


def _commit(folder, files, message="Change"):
    write_files(folder, files)
    if not (folder / ".git").exists():
        _git(folder, "init", "-b", "main")
    _git(folder, "add", *files)
    _git(folder, "commit", "-m", message)


def _git(folder, *args):
    """Fixed dates give the commits the same ids on every machine."""
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2026-01-01T00:00:00Z")
    env = {"PATH": os.environ["PATH"], **GIT_ENV, **dates}
    done = subprocess.run(["git", *args], cwd=folder, env=env, check=True, capture_output=True)
    return done.stdout.decode().strip()
