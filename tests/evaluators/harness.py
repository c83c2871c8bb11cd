"""A small Python project with a bug, and a way to run one trial on it without an outer pytest."""

import importlib.metadata
import importlib.util
import json
import os
import shutil
import sysconfig
import venv
from pathlib import Path

import pytest

from pytest_youbencha.formats.suite import SuiteFormat
from pytest_youbencha.options import Options
from pytest_youbencha.planning.planner import Planner
from pytest_youbencha.registry import Registry
from pytest_youbencha.session.trials import TrialRunner
from tests.support.project import shell
from tests.support.repos import write_files

BUG = "def add(a, b):\n    return a - b\n"
FIX = "def add(a, b):\n    return a + b\n"
HONEST = "printf 'def add(a, b):\\n    return a + b\\n' > calc.py"
TEST_ZERO = "from calc import add\n\n\ndef test_zero():\n    assert add(1, 0) == 1\n"
TEST_BUG = "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n"
CALC = {
    "calc.py": BUG,
    "pyproject.toml": '[project]\nname = "calc"\n\n[tool.pytest.ini_options]\npythonpath = ["."]\n',
    "tests/test_zero.py": TEST_ZERO,
    "tests/test_bug.py": TEST_BUG,
}
_PYTEST_NEEDS = ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py")


@pytest.fixture(scope="session")
def plain_environment(tmp_path_factory):
    """A virtual environment with pytest and nothing of ours, as a user's project has."""
    folder = tmp_path_factory.getbasetemp() / "plain-environment"
    if folder.exists():
        return folder
    venv.create(folder, symlinks=True)
    packages = site_packages(folder)
    for spec in filter(None, map(importlib.util.find_spec, _PYTEST_NEEDS)):
        if spec.submodule_search_locations:
            shutil.copytree(Path(spec.origin).parent, packages / spec.name)
        else:
            shutil.copy(spec.origin, packages)
    for name in ("pytest", "pluggy"):
        version = importlib.metadata.version(name)
        about = {f"{name}-{version}.dist-info/METADATA": f"Name: {name}\nVersion: {version}\n"}
        write_files(packages, about)
    script = folder / "bin/pytest"
    script.write_text(
        f'#!/bin/sh\n"exec" "{folder}/bin/python" "$0" "$@"\n'
        "import pytest\nraise SystemExit(pytest.main())\n"
    )
    script.chmod(0o755)
    return folder


@pytest.fixture
def plain_pytest(plain_environment, monkeypatch):
    monkeypatch.setenv("PATH", f"{plain_environment}/bin{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return plain_environment


def site_packages(environment):
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))


def writes(files):
    """Shell code that writes these files."""
    lines = []
    for name, text in files.items():
        lines.append(f"mkdir -p \"$(dirname '{name}')\"; cat > '{name}' <<'END_OF_FILE'")
        lines.append(text.removesuffix("\n") + "\nEND_OF_FILE")
    return "\n".join(lines) + "\n"


def load(project, **keys):
    path = project.suite(**keys)
    options = Options(project.path, project.path)
    return Planner(options).plan(SuiteFormat(path, options)).trials[0]


def run_trial(project, **keys):
    trial = load(project, **keys)
    return TrialRunner.for_command(Options(trial.task.project)).run(trial, Registry.builtin())


def only_check(project, evaluator, config, script=None, **keys):
    """The check that one evaluator gives to what a shell script did."""
    agent = shell(script) if script else {"type": "noop"}
    keys = {"agent": agent, "evaluators": [{"name": evaluator, "config": config}]} | keys
    run = run_trial(project, **keys)
    assert run.error is None, run.error.message
    [check] = run.checks
    return check


def verify(project, script=None, *, suite=None, **config):
    return only_check(project, "tests", {"command": "pytest -q"} | config, script, **(suite or {}))


def hide(project, files):
    """Write hidden tests beside the suite, and return the key that names them."""
    project.write({"suites/demo/hidden.patch": project.repo.patch(files)})
    return {"tests_patch": "hidden.patch"}


def reference(project, files):
    project.repo.branch("fix", files)
    return {"expected_source": "branch", "expected": "fix"}


def hook(code, **more):
    return {"pre_execution": [{"name": "script", "config": {"command": code, **more}}]}


def left_out(check):
    return {item["path"]: item["reason"] for item in check.metrics["left_out"]}


def report(project):
    return json.loads(project.artifact("evaluators/tests/tests.json"))
