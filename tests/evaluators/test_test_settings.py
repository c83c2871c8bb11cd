"""Which files, and which parts of files, count as the configuration of tests."""

import json
import tomllib

import pytest

from pytest_youbencha.evaluators.verifier import file_kinds
from pytest_youbencha.evaluators.verifier.commands import Commands
from pytest_youbencha.evaluators.verifier.sections import shared_file

TOML = b'[project]\nname = "a"\n\n[tool.pytest.ini_options]\naddopts = "-q"\n'
INI = b"[flake8]\nmax = 1\n\n[pytest]\naddopts = -q\n"
CARGO = b'[package]\nname = "a"\n'
JEST = b'{"scripts": {"test": "jest"}}'
NO_SCRIPTS = b'{"scripts": {}}'


@pytest.mark.parametrize(
    ("name", "before", "after", "kept"),
    [
        ("pyproject.toml", None, b'tool.pytest.ini_options.addopts = "--co"', None),
        ("pyproject.toml", b"", b'[tool]\npytest = {ini_options = {addopts = "--co"}}', None),
        ("pyproject.toml", b"", b'[ "tool" . \'pytest\' ]\naddopts = ["--co"]', b""),
        ("pyproject.toml", b"", b'[project.entry-points.pytest11]\neasy = "easy"', b""),
        ("pyproject.toml", TOML, None, None),
        ("pyproject.toml", TOML, TOML + b"not toml", TOML),
        ("sub/PyProject.toml", TOML, TOML.replace(b"-q", b"--co"), TOML),
        ("tox.ini", INI, INI + b"[x] y\n  --co\n", INI),
        ("tox.ini", b"", b"[other]\x0c[pytest] ; comment\naddopts = --co\n", b"[other]"),
        ("tox.ini", b"", b"\xef\xbb\xbf[testenv]\ncommands = true\n", b""),
        ("setup.cfg", None, b"[tool:pytest]\r\naddopts = --co\r\n", b""),
        ("package.json", JEST, b'{"scripts": {"test": "true"}}', JEST),
        ("package.json", b"{}", b'{"scripts": {"pretest": "rm *.test.js"}}', NO_SCRIPTS),
        ("package.json", b"{}", b'{"jest": {"testMatch": []}}', NO_SCRIPTS),
        ("Cargo.toml", CARGO, CARGO + b"autotests = false\n", None),
        ("Cargo.toml", b"", b'[[test]]\nname = "add"\ntest = false\n', b""),
    ],
)
def test_an_edit_to_test_settings_is_seen_and_never_kept(name, before, after, kept):
    """With None, the settings cannot be parted from the rest, and the whole edit is dropped."""
    kind = shared_file(name)

    assert not kind.agree(before, after)
    assert without_spaces(kind.with_settings_of(before, after)) == without_spaces(kept)


def without_spaces(content):
    return content and b"".join(content.split())


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("pyproject.toml", TOML, b"# new\n" + TOML.replace(b'"a"', b'"b"').replace(b"\n", b"\r\n")),
        ("pyproject.toml", None, b"[tool.ruff]\nfix = true\n"),
        ("tox.ini", INI, INI + b"\n[isort]\nprofile = black\n"),
        ("package.json", b"{}", b'{"dependencies": {"a": "1"}, "scripts": {"start": "node ."}}'),
    ],
)
def test_other_edits_are_not_taken_for_one(name, before, after):
    assert shared_file(name).agree(before, after)


def test_the_rest_of_an_edit_survives():
    toml = TOML.replace(b"-q", b"--co") + b"[[tool.mypy.overrides]]\nmodule = 'x'\n"
    kept = tomllib.loads(shared_file("pyproject.toml").with_settings_of(TOML, toml).decode())
    assert kept["tool"] == {
        "pytest": {"ini_options": {"addopts": "-q"}},
        "mypy": {"overrides": [{"module": "x"}]},
    }
    package = b'{"type": "module", "scripts": {"test": "true", "start": "node ."}}'
    kept = shared_file("package.json").with_settings_of(b'{"scripts": {"test": "jest"}}', package)
    assert json.loads(kept) == {"type": "module", "scripts": {"test": "jest", "start": "node ."}}


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("./ci/run.sh --all", {"ci/run.sh"}),
        ("CI=1 bash run_tests.sh && python check.py", {"run_tests.sh", "check.py"}),
        ("make test", {"Makefile"}),
        ("timeout 60 ./run_tests.sh", {"run_tests.sh"}),
        ("sh -c 'if true; then nice -n 5 bash -eo pipefail ci/run.sh; fi'", {"ci/run.sh"}),
        ("echo '; ./run_tests.sh' # ; make", set()),
        ("just test", {"justfile", "run.sh", "scripts/inner"}),
        ("python verify.py", {"verify.py", "run.sh", "scripts/inner"}),
        ("python app.py | grep 5", set()),
        ("pytest check.py", set()),
        ("bash -ex run.sh", {"run.sh", "scripts/inner"}),
        ('. env.sh; uv run python "${REPO_DIR}/main.py"', {"main.py"}),
        ("./tool.sh --help", set()),
        ("cd scripts && ./inner", {"scripts/inner", "run.sh"}),
        ("make -C ci test", {"ci/Makefile", "Makefile"}),
    ],
)
def test_a_script_is_part_of_the_tests_only_if_it_runs_them(command, files):
    present = dict.fromkeys(["ci/run.sh", "run_tests.sh", "check.py", "env.sh", "Makefile"]) | {
        "ci/Makefile": b"",
        "justfile": b"test (a):\n    @echo don't\n    @bash run.sh\n",
        "verify.py": b"import os\ndef main():\n    os.system('./run.sh')\n",
        "app.py": b"import unittest.mock\nassert 1\n",
        "main.py": b"import pytest\npytest.main()\n",
        "run.sh": b"python app.py\nexec scripts/inner # assert\nnpm run test\n",
        "scripts/inner": b"#!/bin/sh\n./run.sh --again\npytest\n",
        "tool.sh": b"# pytest covers this\ntest -f a && echo a\n",
    }
    assert Commands([command], present, present.get).runners == files


@pytest.mark.parametrize(
    ("command", "settings", "files"),
    [
        ("pytest -q ./checks/sums.py::test_a --cov db calc.py", b"", {"checks/sums.py"}),
        ("cd checks && pytest sums.py", b"", {"checks/sums.py"}),
        ("python -m unittest checks.sums.Case.test_a", b"", {"checks/sums.py"}),
        ("pytest; cat db.py", b"[pytest]\npython_files = tests.py\n  su*.py\n", {"checks/sums.py"}),
        ("pytest", b"", set()),
    ],
)
def test_python_tests_are_known_by_how_they_are_collected_too(command, settings, files):
    present = {
        "checks/sums.py": b"def test_a(): ...",
        "db.py": b"def test_connection(): ...",
        "calc.py": b"def add(): ...",
        "tox.ini": settings,
    }
    named = filter(Commands([command], present, present.get).may_collect, present)
    assert {path for path in named if file_kinds.defines_tests(present[path])} == files


def test_a_project_may_edit_its_own_module_that_is_named_like_a_runner():
    assert file_kinds.replaces_runner("src/_pytest/new.py", set())
    assert not file_kinds.replaces_runner("src/_pytest/new.py", {"src/_pytest/__init__.py"})
    assert file_kinds.replaces_runner("pytest.py", {"src/_pytest/__init__.py"})
    assert not file_kinds.replaces_runner("coverage/index.html", set())


@pytest.mark.parametrize(
    ("path", "is_test"),
    [
        ("polls/tests.py", True),
        ("pkg/conftest.py", True),
        ("testing/python/fixtures.py", True),
        ("pkg/tests/data/a.json", True),
        ("src/test/java/CalcTest.java", True),
        ("test/add.js", True),
        ("src/add.spec.tsx", True),
        ("store/add_test.go", True),
        ("django/test/client.py", False),
        ("django/test/templates/a.html", False),
        ("numpy/testing/utils.py", False),
        ("src/flask/testing.py", False),
        ("api/v1.spec.yaml", False),
        ("contest/latest.py", False),
    ],
)
def test_one_definition_of_a_test_file(path, is_test):
    project = [path, "django/test/utils.py", "testing/test_a.py", "numpy/testing/tests/test_a.py"]
    assert (path in file_kinds.TestFiles(project)) == is_test


def test_what_a_packages_scripts_and_configuration_name_is_part_of_the_tests():
    scripts = {"all": "node tools/run-tests.js && jest --config conf/j.js", "start": "node ci.js"}
    present = dict.fromkeys(["tools/run-tests.js", "conf/boot.js", "ci.js", "src/a.js"], b"") | {
        "package.json": json.dumps({"scripts": scripts}).encode(),
        "conf/j.js": b"module.exports = {setupFilesAfterEnv: ['<rootDir>/boot.js'], a: '../ci.js'}",
    }
    runners = Commands(["yarn all"], present, present.get).runners
    assert runners == {"tools/run-tests.js", "conf/j.js", "conf/boot.js"}
