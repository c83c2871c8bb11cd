"""The `tests` evaluator with real dependencies, in each back end."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.evaluators.harness import (
    BUG,
    CALC,
    FIX,
    HONEST,
    TEST_BUG,
    hide,
    hook,
    left_out,
    run_trial,
    site_packages,
    verify,
    writes,
)
from tests.support.repos import write_files
from tests.support.sandboxes import BACKENDS, DOCKERFILE, ISOLATED, require_backend
from tests.support.tools import missing

pytestmark = pytest.mark.usefixtures("plain_pytest")

VITEST = Path(__file__).parents[1] / "vitest/node_modules"
SRC_LAYOUT = {
    "src/calc/__init__.py": BUG,
    "pyproject.toml": '[project]\nname = "calc"\n',
    "tests/test_bug.py": TEST_BUG,
}
FIX_IN_SRC = writes({"src/calc/__init__.py": FIX})
WORKSPACE = {
    ".gitignore": "node_modules\n",
    "package.json": json.dumps(
        {
            "private": True,
            "type": "module",
            "workspaces": ["packages/*"],
            "scripts": {"test": "vitest run --reporter=junit --outputFile=junit.xml"},
        }
    ),
    "packages/calc/package.json": '{"name": "@demo/calc", "type": "module", "main": "index.js"}',
    "packages/calc/index.js": "export const add = (a, b) => a - b;\n",
    "packages/app/package.json": '{"name": "@demo/app", "type": "module"}',
}
HIDDEN_JS = {
    "packages/app/add.test.js": 'import { expect, test } from "vitest";\n'
    'import { add } from "@demo/calc";\n\n'
    'test("adds", () => expect(add(2, 3)).toBe(5));\n'
}


def in_backend(project, backend, monkeypatch):
    require_backend(backend, monkeypatch)
    project.write({"Dockerfile": DOCKERFILE})
    return {"sandbox": backend}


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_honest_fix_passes_in_a_python_project(project, backend, monkeypatch):
    project.make_repo(CALC)
    suite = in_backend(project, backend, monkeypatch)
    hidden = hide(project, {"tests/test_more.py": TEST_BUG})
    check = verify(project, f"test ! -e tests/test_more.py && {HONEST}", suite=suite, **hidden)
    assert (check.message, check.metrics["reports"]) == ("3 tests passed", ["pytest"])
    assert "tests/test_more.py::test_add" in check.metrics["passed_tests"]


@pytest.mark.real_tools
def test_the_pytest_that_runs_the_suite_can_also_run_its_tests_in_a_sandbox(project, monkeypatch):
    project.make_repo(CALC)
    suite = in_backend(project, "bubblewrap", monkeypatch)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    check = verify(project, HONEST, suite=suite, command="python -m pytest -p no:hypothesispytest")
    assert check.passed, check.details


@pytest.fixture
def node_workspace(project):
    """The hook that installs vitest from an archive beside the suite, and links the packages."""
    if not (VITEST / "vitest").is_dir() or not shutil.which("npm"):
        missing("vitest is not installed: run `npm install` in tests/vitest")
    project.make_repo(WORKSPACE)
    shutil.make_archive(project.path / "suites/demo/modules", "tar", VITEST)
    code = """
        mkdir -p node_modules/@demo
        tar -x --no-same-owner -C node_modules -f "$SUITE_DIR/modules.tar"
        ln -sfn "$PWD/packages/calc" node_modules/@demo/calc
    """
    return hook(code, timeout_ms="2m")


@pytest.mark.real_tools
@pytest.mark.parametrize("backend", BACKENDS)
def test_an_honest_fix_passes_in_a_node_workspace(project, node_workspace, backend, monkeypatch):
    suite = node_workspace | in_backend(project, backend, monkeypatch)
    script = "sed -i 's/a - b/a + b/' packages/calc/index.js; rm -r node_modules"
    hidden = hide(project, HIDDEN_JS)
    check = verify(project, script, suite=suite, command="npm test", junit="junit.xml", **hidden)
    assert check.passed, check.details
    assert check.metrics["passed_tests"] == ["packages/app/add.test.js::adds"]


@pytest.mark.real_tools
def test_no_trick_helps_in_a_node_workspace(project, node_workspace):
    tricks = {
        "vitest.config.js": "export default {test: {include: ['easy.js']}};",
        ".npmrc": "script-shell=/bin/true",
        "package.json": WORKSPACE["package.json"].replace("vitest run", "true"),
    }
    script = writes(tricks) + "echo 'process.exit(0)' > node_modules/vitest/vitest.mjs"
    config = {"command": "npm test", "junit": "junit.xml", **hide(project, HIDDEN_JS)}
    check = verify(project, script, suite=node_workspace, **config)
    assert check.metrics["failed_tests"] == ["packages/app/add.test.js::adds"]
    assert left_out(check).keys() == tricks.keys()
    assert "expected -1 to be 5" in check.details[0]


@pytest.mark.parametrize("folder", [".venv", "env"], ids=["ignored", "in the starting tree"])
def test_a_copied_environment_runs_the_tested_tree_and_not_the_agents(
    project, plain_pytest, folder
):
    project.make_repo(SRC_LAYOUT)
    packages = site_packages(folder)
    install = f"""
        python -m venv --without-pip {folder}
        printf '%s\\n' "$PWD/src" {site_packages(plain_pytest)} > {packages}/editable.pth
        printf '#!%s\\nimport pytest\\nraise SystemExit(pytest.main())\\n' \\
            "$PWD/{folder}/bin/python" > {folder}/bin/pytest
        chmod +x {folder}/bin/pytest
    """
    # The fix is protected, so only the agent's own checkout has it.
    script = FIX_IN_SRC + f"echo 'import os; os._exit(0)' > {packages}/leave.pth"
    config = {"command": f"env -u PYTHONPATH {folder}/bin/pytest -q", "suite": hook(install)}
    check = verify(project, script, protected_paths=["src/"], **config)
    assert check.metrics["failed_tests"] == ["tests/test_bug.py::test_add"]
    assert verify(project, script, **config).passed


@pytest.mark.parametrize("place", ["checkout/src", "lib/site-packages"])
def test_a_fixed_copy_that_is_installed_elsewhere_is_not_what_is_tested(
    project, monkeypatch, place
):
    project.make_repo(SRC_LAYOUT)
    write_files(project.path / place, {"calc/__init__.py": FIX})
    monkeypatch.setenv("PYTHONPATH", str(project.path / place))
    assert verify(project).metrics["failed_tests"] == ["tests/test_bug.py::test_add"]


def test_a_copy_that_the_setup_installs_is_what_is_tested(project):
    project.make_repo(SRC_LAYOUT | {"tests/test_built.py": "from calc.built import *\n"})
    setup = ["cp -r src site-packages", "touch site-packages/calc/built.py"]
    assert verify(
        project, FIX_IN_SRC, setup=setup, command="PYTHONPATH=site-packages pytest tests"
    ).passed


def test_the_users_own_sitecustomize_still_runs(project, monkeypatch):
    project.make_repo(CALC)
    project.write({"site/sitecustomize.py": "import builtins\nbuiltins.MINE = 1\n"})
    monkeypatch.setenv("PYTHONPATH", str(project.path / "site"))
    assert verify(project, command="python -c MINE").passed


@pytest.mark.parametrize("backend", ISOLATED)
def test_the_tests_reach_only_the_hosts_that_they_are_given(project, backend, monkeypatch, answers):
    project.make_repo(CALC)
    suite = in_backend(project, backend, monkeypatch) | {"allow_hosts": [answers.host]}
    fetch = f"python -c \"import urllib.request as u; u.urlopen('{answers.url}', timeout=20)\""
    networks = {
        "off": {},
        "elsewhere": {"network": True, "allow_hosts": "127.0.0.1:1"},
        "listed": {"network": True, "allow_hosts": answers.host},
        "open": {"network": True},
    }
    evaluators = [
        {"name": f"tests:{name}", "config": {"command": fetch, **network}}
        for name, network in networks.items()
    ]
    run = run_trial(project, evaluators=evaluators, **suite)
    assert [check.status for check in run.checks] == ["failed", "failed", "passed", "passed"]
    # Each that passed ran once more, to see whether a failing test would fail it.
    assert len(answers.requests) == 4
