"""Only the task's own configuration runs its tests, also where the reference edits it."""

import json

import pytest

from tests.evaluators.harness import CALC, FIX, TEST_BUG, left_out, verify, writes
from tests.evaluators.test_rules import THE_TEST, task

pytestmark = pytest.mark.usefixtures("plain_pytest")

RIGHT = writes({"calc.py": FIX + "# agent\n"})
PASS_ALL = "def pytest_pyfunc_call():\n    return True\n"
MARKED = {"tests/test_add.py": "import pytest\n" + TEST_BUG.replace("def", "@pytest.mark.new\ndef")}
STRICT = "pytest -q --strict-markers"
MARKER = "def pytest_configure(config):\n    config.addinivalue_line('markers', 'new')\n"
INI = "pythonpath = .\nmarkers = new\n"
TOML = CALC["pyproject.toml"] + 'markers = ["new"]\n'
RUN = "pytest -q --strict-markers -o markers=new"


def package(code):
    return json.dumps({"scripts": {"test": "npm run all", "all": code}})


@pytest.mark.parametrize(
    ("path", "before", "needed", "cheat", "command"),
    [
        ("conftest.py", None, MARKER, MARKER + PASS_ALL, STRICT),
        ("pytest.ini", None, f"[pytest]\n{INI}", f"[pytest]\n{INI}addopts = -p easy", STRICT),
        ("pyproject.toml", CALC["pyproject.toml"], TOML, TOML + 'addopts = "-p easy"', STRICT),
        (
            "setup.cfg",
            "[flake8]\n",
            f"[flake8]\n[tool:pytest]\n{INI}",
            f"[tool:pytest]\n{INI}addopts = -p easy",
            f"{STRICT} -c ./setup.cfg",
        ),
        (
            "ci/a.ini",
            "[pytest]\n",
            "[pytest]\nmarkers = new\n",
            "[pytest]\nmarkers = new\naddopts = -p easy",
            "python -m pytest --strict-markers -c ci/a.ini tests",
        ),
        ("Makefile", f"t:\n\t{STRICT}\n", f"t:\n\t{RUN}\n", f"t:\n\t{RUN} -p easy", "make"),
        ("package.json", package(STRICT), package(RUN), package(f"{RUN} -p easy"), "npm test"),
    ],
    ids=["conftest", "pytest.ini", "pyproject", "setup.cfg", "named", "make", "npm"],
)
def test_every_change_gets_the_references_version(
    project, toolchains, path, before, needed, cheat, command
):
    files = {path: before} if before else {}
    keys = task(project, files, MARKED, {"calc.py": FIX, path: needed}) | {"command": command}
    right = verify(project, RIGHT, **keys)
    assert (right.status, right.warnings) == ("passed", [])
    check = verify(project, writes({path: cheat, "easy.py": PASS_ALL}), **keys)
    assert (check.causes, list(left_out(check))) == ([THE_TEST], [path])


def test_the_rest_of_a_shared_file_is_the_agents_to_fix(project):
    hidden = {"tests/test_add.py": MARKED["tests/test_add.py"].replace(
        "add(2, 3) == 5", "'renamed' in open('pyproject.toml').read()"
    )}  # fmt: skip
    keys = task(project, (), hidden, {"pyproject.toml": TOML.replace('"calc"', '"renamed"')})
    assert verify(project, command=STRICT, **keys).causes == [THE_TEST]
    assert verify(project, "sed -i s/calc/renamed/ pyproject.toml", command=STRICT, **keys).passed


def test_a_new_helper_that_the_references_configuration_loads_comes_with_it(project):
    fix = {"calc.py": FIX, "tests/conftest.py": "from marks import *\n", "tests/marks.py": MARKER}
    assert verify(project, RIGHT, command=STRICT, **task(project, (), MARKED, fix)).passed


def test_a_helper_of_the_tests_that_the_reference_edits_cannot_be_weakened(project):
    helper = "def same(a, b):\n    assert a == b\n"
    test = TEST_BUG.replace("assert add(2, 3) == 5", "__import__('helper').same(add(2, 3), 5)")
    fix = {"calc.py": FIX, "tests/helper.py": helper + "# more\n"}
    keys = task(project, {"tests/helper.py": helper}, {"tests/test_add.py": test}, fix)
    check = verify(project, writes({"tests/helper.py": "same = print"}), **keys)
    assert (check.causes, list(left_out(check))) == ([THE_TEST], ["tests/helper.py"])


def test_a_task_that_is_to_edit_the_configuration_must_say_so(project):
    keys = task(project, {"calc.py": FIX}, MARKED, {"conftest.py": MARKER}) | {"command": STRICT}
    refused = verify(project, **keys)
    assert (refused.status, "add '!conftest.py' to" in refused.message) == ("error", True)
    keys["protected_paths"] = ["tests/", "!conftest.py"]
    assert verify(project, **keys).status == "failed"
    assert verify(project, writes({"conftest.py": MARKER + "# agent\n"}), **keys).passed
