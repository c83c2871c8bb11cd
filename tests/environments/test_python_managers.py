"""Python's lock files, written and read by the real tools, and packages that cannot be had."""

import os
import subprocess
from pathlib import Path

import pytest
import uv

from tests.environments.registries import PythonIndex
from tests.environments.support import PYTHON, commit_on, pyproject, run, said
from tests.support.tools import missing

TOOLS = Path(__file__).with_name("managers") / ".venv/bin"
VERSION = "python -c 'import dep; print(dep.VERSION)'"
UNBUILDABLE = {
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "b"\nbackend-path = ["."]\n',
    "b.py": "raise SystemExit('mysql_config not found')\n",
}
SETUPTOOLS = """
import runpy, zipfile

class __legacy__:
    def build_editable(folder, *args, **keys):
        runpy.run_path("setup.py")
        with zipfile.ZipFile(f"{folder}/calc-3-py3-none-any.whl", "w") as wheel:
            wheel.writestr("calc-3.dist-info/METADATA", "Name: calc\\nVersion: 3\\n")
            wheel.writestr("calc-3.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
            wheel.writestr("calc-3.dist-info/RECORD", "")
        return "calc-3-py3-none-any.whl"

    build_wheel = build_editable
"""
"""A stand-in for its build backend, which runs setup.py as the real one does."""

pytestmark = pytest.mark.real_tools


@pytest.fixture
def private():
    """A second index, whose `dep` must never be taken."""
    with PythonIndex() as index:
        index.publish("secret", "1.0")
        index.publish("dep", "1.0", files={"dep.py": "VERSION = 'from the wrong index'\n"})
        yield index


def lock_with(tool, repo, pypi, *arguments):
    """Have the real tool write its lock file, and serve that tool from the index."""
    if not (TOOLS / tool).exists():
        missing(f"{tool} is not installed: see tests/environments/managers/requirements.txt")
    pypi.publish_program(tool, TOOLS / tool)
    env = os.environ | {"VIRTUAL_ENV": str(TOOLS.parent), "PDM_CHECK_UPDATE": "false"}
    subprocess.run([TOOLS / tool, "lock", *arguments], cwd=repo.path, env=env, check=True)


def installed(results):
    assert results["environment"], results["trial"]["message"]
    return results["environment"]["packages"]["python"]


def test_a_package_that_cannot_be_had_costs_no_other(project, pypi, monkeypatch):
    pypi.publish_source("mysqlclient", "2.2", UNBUILDABLE)
    pypi.publish("withdrawn", "1.0")
    pypi.yank("withdrawn")
    pypi.publish("helper", "1.0")
    files = {
        "requirements.txt": "dep\n",
        "requirements-dev.txt": "mysqlclient==2.2\nwithdrawn>=1\ngone==3\nhelper\n",
    }
    commit_on("2023-12-20", project.repo, files, monkeypatch)
    results = run(project, "true")
    assert installed(results) == ["dep 1.0", "helper 1.0", "pytest 0.1", "setuptools 0.1"]
    assert sorted(warning.partition(",")[0] for warning in results["warnings"]) == [
        "environment: gone is not in the package index",
        "environment: mysqlclient cannot be built here",
        "environment: withdrawn was yanked",
    ]


def test_no_later_date_is_tried_for_a_pinned_package_that_needs_a_library(
    project, pypi, monkeypatch
):
    pypi.publish_source("mysqlclient", "2.2", UNBUILDABLE)
    commit_on("2024-06-20", project.repo, {"requirements.txt": "mysqlclient==2.2\n"}, monkeypatch)
    assert installed(run(project, "true")) == ["pytest 0.1"]
    assert project.artifact("environment.log").count("Failed to build") == 1


def test_pypis_former_address_stands_for_the_users_index(project, pypi):
    project.repo.commit({"requirements.txt": "-i https://pypi.python.org/simple\ndep\n"})
    assert installed(run(project, "true")) == ["dep 2.0", "pytest 0.1"]
    assert "--default-index" in project.artifact("environment.log")


def test_extras_are_installed_where_the_commit_has_them(project, pypi):
    pypi.publish("helper", "1.0")
    manifest = pyproject(more="[project.optional-dependencies]\nweb = ['dep']\n")
    project.repo.commit(
        {"pyproject.toml": manifest, "src/calc/__init__.py": "", "ci.txt": "helper"}
    )
    results = run(project, "true", {"auto": True, "extras": ["web", "ci.txt", "later"]})
    assert installed(results) == ["dep 2.0", "helper 1.0", "pytest 0.1"]
    assert "'extras' names later, which this commit does not have." in str(results["environment"])


def test_a_setup_py_that_imports_pkg_resources_is_built(project, pypi, monkeypatch):
    files = {"setuptools/__init__.py": "", "setuptools/build_meta.py": SETUPTOOLS}
    pypi.publish("setuptools", "68", "2023-06-01", files=files | {"pkg_resources.py": ""})
    pypi.publish("setuptools", "84", "2026-06-01", files=files)
    commit_on("2023-09-01", project.repo, {"setup.py": "import pkg_resources\n"}, monkeypatch)
    run(
        project,
        "cd / && python -c 'import importlib.metadata as m; print(m.version(\"calc\"))'",
    )
    assert said(project) == "3"


def test_poetry_reads_its_own_lock(project, pypi, private):
    manifest = f"""
        [tool.poetry]
        package-mode = false
        [tool.poetry.dependencies]
        python = "^3.9"
        dep = [{{version = "<2", python = ">={PYTHON}"}}, {{version = "2.0", python = "<{PYTHON}"}}]
        secret = {{version = "*", source = "private"}}
        calc = {{path = "calc", develop = true}}
        [tool.poetry.group.dev.dependencies]
        pytest = "*"
        [[tool.poetry.source]]
        name = "public"
        url = "{pypi.simple}"
        [[tool.poetry.source]]
        name = "private"
        url = "{private.simple}"
        priority = "explicit"
    """
    calc = pyproject().replace(f">={PYTHON}", ">=3.9")
    repo = project.make_repo(
        {"pyproject.toml": manifest, "calc/pyproject.toml": calc, "calc/src/calc/__init__.py": ""}
    )
    lock_with("poetry", repo, pypi)
    pypi.publish("poetry-plugin-export", "1.0")
    pypi.publish("dep", "1.5")
    # What comes from PyPI has no source in the lock file.
    source = f'[package.source]\ntype = "legacy"\nurl = "{pypi.simple}"\nreference = "public"\n'
    locked = (repo.path / "poetry.lock").read_text()
    assert source in locked
    repo.commit({"poetry.lock": locked.replace(source, "")})
    private.requests.clear()
    results = run(project, f"python -c 'import calc, secret' && {VERSION}")
    assert said(project) == "1.0"
    assert installed(results) == ["dep 1.0", "pytest 0.1", "secret 1.0"]
    assert not results["warnings"]
    assert all("secret" in path for path in private.requests)
    assert "/simple/secret/" not in pypi.requests


def test_pdms_lock_decides_the_versions(project, pypi):
    more = (
        "[dependency-groups]\ntest = ['pytest']\n"
        f"[[tool.pdm.source]]\nname = 'pypi'\nurl = '{pypi.simple}'\n"
    )
    repo = project.make_repo(
        {"pyproject.toml": pyproject("dep", more=more), "src/calc/__init__.py": ""}
    )
    lock_with("pdm", repo, pypi)
    (repo.path / ".pdm-python").unlink(missing_ok=True)
    repo.commit({"pdm.lock": (repo.path / "pdm.lock").read_text()})
    pypi.publish("dep", "3.0")
    assert installed(run(project, "true")) == ["dep 2.0", "pytest 0.1"]


@pytest.mark.parametrize(("locked", "version"), [(True, "dep 2.0"), (False, "dep 3.0")])
def test_a_pipenv_project_gets_its_packages(project, pypi, locked, version):
    pipfile = (
        f'[[source]]\nname = "pypi"\nurl = "{pypi.simple}"\nverify_ssl = false\n'
        '[packages]\ndep = "<4"\n[dev-packages]\npytest = "*"\n'
    )
    repo = project.make_repo({"Pipfile": pipfile})
    if locked:
        lock_with("pipenv", repo, pypi)
        repo.commit({"Pipfile.lock": (repo.path / "Pipfile.lock").read_text()})
    pypi.publish("dep", "3.0")
    pypi.publish("dep", "4.0")
    assert installed(run(project, "true")) == [version, "pytest 0.1"]


def test_pylock_toml_decides_the_versions(project, pypi):
    repo = project.make_repo({"pyproject.toml": pyproject("dep"), "src/calc/__init__.py": ""})
    command = ["pip", "compile", "pyproject.toml", "-o", "pylock.toml", "--no-cache"]
    subprocess.run([uv.find_uv_bin(), *command, "-i", pypi.simple], cwd=repo.path, check=True)
    repo.commit({"pylock.toml": (repo.path / "pylock.toml").read_text()})
    pypi.publish("dep", "3.0")
    assert installed(run(project, "true")) == ["dep 2.0", "pytest 0.1"]


def test_the_uv_that_a_project_requires_is_fetched(project, pypi):
    other = TOOLS / "uv"
    if not other.exists():
        missing("a second uv is not installed: see tests/environments/managers/requirements.txt")
    pypi.publish_program("uv", other, "0.9.9")
    more = '[tool.uv]\nrequired-version = "0.9.9"\npackage = false\n'
    project.make_repo({"pyproject.toml": pyproject("dep", more=more)})
    run(project, f"uv --version | cut -d' ' -f2 && uv run {VERSION}")
    assert said(project).split() == ["0.9.9", "2.0"]
