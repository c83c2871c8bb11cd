"""Which of the user's scripts a command starts."""

import subprocess

import pytest

from pytest_youbencha.core.variables import Variables
from pytest_youbencha.sandbox.processes.program import resolve_program
from tests.support.repos import write_files

FILES = {"x": '#!/bin/sh\necho "$A" "$@"\n', "a b.sh": 'echo "$A" "$@"\n'}


@pytest.mark.parametrize(
    ("code", "script", "said"),
    [
        ("./x one | tr o 0", "x", "0ne"),
        ("sh 'a b.sh' one", "a b.sh", "one"),
        ("timeout 60 ./x one", "x", "one"),
        ("A=é env nice -n 5 sh -eu 'a b.sh' one; echo two", "a b.sh", "é one two"),
        ("./x $(echo one)", "x", "one"),
        ("echo ./x", None, "./x"),
    ],
)
def test_the_first_script_is_found_beside_the_suite(tmp_path, code, script, said):
    write_files(tmp_path / "suite", FILES)

    program = resolve_program(code, None, tmp_path / "suite", Variables())

    assert program.files == ((tmp_path / "suite" / script,) if script else ())
    assert subprocess.check_output(program.words, cwd=tmp_path, text=True).split() == said.split()


@pytest.mark.parametrize(
    ("code", "count"), [("./x a", 1), ("sh x", 1), ("timeout 60 ./x", 0), ("sh -e x", 0)]
)
def test_a_suite_at_the_top_of_a_repository_keeps_its_fingerprint(tmp_path, code, count):
    write_files(tmp_path, FILES | {".git/HEAD": ""})
    assert len(resolve_program(code, None, tmp_path, Variables()).files) == count
