"""`environment: auto` for Python, with the real uv against an index on loopback."""

import base64
import subprocess
import sys
from pathlib import Path

import pytest
import uv
import yaml

from tests.environments.support import (
    PYTHON,
    cached,
    checked_by,
    commit_on,
    pyproject,
    run,
    said,
    use_backend,
)
from tests.support.model_server import Run, Say
from tests.support.project import shell
from tests.support.sandboxes import BACKENDS

SOURCE = {"src/calc/__init__.py": "ANSWER = 41\n"}
FIX = "echo 'ANSWER = 42' > src/calc/__init__.py"
VERSION = "python -c 'import dep; print(dep.VERSION)'"
IS_FIXED = "cd / && python -c 'import calc; assert calc.ANSWER == 42'"


@pytest.fixture
def old_commit(project, monkeypatch):
    def commit(files, date="2021-06-01"):
        commit_on(date, project.repo, files, monkeypatch)
        return project.repo

    return commit


@pytest.mark.parametrize("backend", BACKENDS)
def test_packages_are_those_of_the_commits_date(project, pypi, old_commit, backend, monkeypatch):
    old_commit({"pyproject.toml": pyproject("dep"), **SOURCE})
    sandbox = use_backend(backend, project, monkeypatch)
    script = f"{VERSION} && {FIX} && {IS_FIXED}"
    results = run(project, script, sandbox=sandbox, evaluators=checked_by(IS_FIXED))
    assert said(project) == "1.0"
    assert results["trial"]["outcome"] == "passed", results["trial"]["message"]
    assert results["environment"]["packages"] == {
        "python": ["dep 1.0", "pytest 0.1", "setuptools 0.1"]
    }
    assert "as of 2021-06-01" in " ".join(results["environment"]["reasons"])
    assert results["change"]["files_changed"] == 1


def test_commits_with_one_lock_file_share_it_and_need_no_index_again(project, pypi, old_commit):
    repo = old_commit(
        {
            "pyproject.toml": pyproject("dep", more="[dependency-groups]\ntest = ['pytest']\n"),
            **SOURCE,
        }
    )
    lock = [
        uv.find_uv_bin(),
        "lock",
        "--default-index",
        pypi.simple,
        "--resolution=lowest",
        "--no-cache",
    ]
    subprocess.run(lock, cwd=repo.path, check=True, capture_output=True)
    old_commit({"uv.lock": (repo.path / "uv.lock").read_text()}, "2025-01-01")
    run(project, VERSION)
    assert said(project) == "1.0"
    pypi.pages.clear()
    linted = (repo.path / "pyproject.toml").read_text() + "[tool.ruff]\nline-length = 80\n"
    old_commit({"pyproject.toml": linted, "src/calc/__init__.py": "ANSWER = 42\n"}, "2025-02-01")
    results = run(project, f"uv run {VERSION} && {IS_FIXED}")
    assert said(project) == "1.0"
    assert not results["environment"]["built"]


def test_a_lock_file_made_on_pypi_is_installed_from_the_users_mirror(project, pypi, old_commit):
    repo = old_commit({"pyproject.toml": pyproject("dep<2"), **SOURCE})
    lock = [uv.find_uv_bin(), "lock", "--default-index", pypi.simple, "--no-cache"]
    subprocess.run(lock, cwd=repo.path, check=True, capture_output=True)
    text = (repo.path / "uv.lock").read_text().replace(pypi.simple, "https://pypi.org/simple")
    old_commit({"uv.lock": text.replace(f"{pypi.url}/files", f"{pypi.url}/gone")}, "2025-01-01")
    run(project, VERSION)
    assert said(project) == "1.0"


def test_what_the_reference_adds_is_there_and_so_is_what_it_drops(project, pypi, old_commit):
    pypi.publish("other", "1.0")
    repo = old_commit({"pyproject.toml": pyproject("dep"), **SOURCE})
    repo.branch(
        "fix",
        {"pyproject.toml": pyproject("other", more="[project.scripts]\nfixed = 'calc:main'\n")},
    )
    script = "python -c 'import dep, other' && ! command -v fixed && ! grep other pyproject.toml"
    run(project, f"{script} && echo fine", expected_source="branch", expected="fix")
    assert said(project) == "fine"


@pytest.mark.parametrize(
    "environment",
    [
        "auto",
        {"python": PYTHON, "setup": "uv pip install plugin"},
        {"setup": "uv pip install ."},
    ],
)
def test_no_release_or_copy_of_the_project_hides_the_checkout(
    project, pypi, old_commit, environment
):
    pypi.publish("calc", "9.0", files={"calc/__init__.py": "ANSWER = 42\n"})
    pypi.publish("plugin", "1.0", requires=["calc"])
    old_commit(
        {"pyproject.toml": pyproject(more="[dependency-groups]\ntest = ['plugin']\n"), **SOURCE}
    )
    script = "cd / && python -c 'import calc; print(calc.ANSWER)'"
    results = run(project, script, environment, evaluators=checked_by(IS_FIXED))
    assert said(project) == "41"
    assert results["trial"]["outcome"] == "failed"
    assert not list(cached()[0].glob("*/.venv/**/calc/__init__.py"))


def test_a_package_in_a_sub_folder_is_found_by_what_the_reference_changes(
    project, pypi, old_commit
):
    files = {"pyproject.toml": pyproject("dep"), **SOURCE}
    others = {
        "web/package.json": '{"name": "web"}',
        "jobs/pyproject.toml": pyproject("lost", name="jobs"),
    }
    repo = old_commit({f"svc/{path}": text for path, text in files.items()} | others)
    repo.branch("fix", {"svc/src/calc/__init__.py": "ANSWER = 42\n"})
    run(
        project,
        f"{VERSION} && cd svc && {FIX} && {IS_FIXED}",
        expected_source="branch",
        expected="fix",
    )
    assert said(project) == "1.0"


def test_scripts_run_in_a_folder_whose_name_has_a_space(project, pypi):
    files = {"tool.py": "import sys\ndef main(): print(sys.prefix)\n"}
    pypi.publish("tool", "1.0", files=files, scripts={"tool": "tool:main"})
    recipe = {"setup": f"uv venv -p {sys.executable} env && uv pip install -p env tool"}
    project.suite(agent=shell("tool"), environment=recipe, workspace_dir="my runs")
    project.run().assert_outcomes(passed=1)
    [folder] = project.run_folders("my runs")
    assert (folder / "artifacts/agent/stdout.log").read_text() == f"{folder}/src-modified/env\n"


@pytest.mark.real_tools
def test_the_build_has_the_users_login_and_the_trial_does_not(
    project, pypi, old_commit, monkeypatch
):
    pypi.login = f"Basic {base64.b64encode(b'me:index-password').decode()}"
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(project.path / "pip.conf"))
    project.write({"pip.conf": f"[global]\nindex-url = {pypi.simple}\n"})
    old_commit({"pyproject.toml": pyproject("dep"), **SOURCE})
    sandbox = use_backend("bubblewrap", project, monkeypatch)
    assert "the index wants a login" in run(project, "true", sandbox=sandbox)["trial"]["message"]
    (Path.home() / ".netrc").write_text("machine 127.0.0.1 login me password index-password\n")
    run(project, f"{VERSION}; env | grep -rs index-password - . ~ || true", sandbox=sandbox)
    assert said(project) == "1.0"


def test_an_index_without_dates_is_named(project, pypi, old_commit):
    pypi.publish("undated", "5.0", date=None)
    old_commit({"pyproject.toml": pyproject("undated"), **SOURCE})
    results = run(project, "python -c 'import undated'")
    assert results["trial"]["outcome"] == "passed"
    assert "gives no upload dates" in results["warnings"][0]


BACKEND = """
import os

def prepare_metadata_for_build_wheel(folder, config_settings=None):
    os.mkdir(folder + "/calc-1.dist-info")
    with open(folder + "/calc-1.dist-info/METADATA", "w") as file:
        file.write("Metadata-Version: 2.1\\nName: calc\\nVersion: %s\\nRequires-Dist: dep\\n")
    return "calc-1.dist-info"
"""


def test_a_version_that_old_setuptools_garbles_keeps_the_commits_date(project, pypi, old_commit):
    for release, date, version in (
        ("47.0", "2020-06-01", "1.dev20270102.dev-20270102"),
        ("65.0", "2022-12-01", "1.dev20270102"),
        ("80.0", None, "1.dev20270102"),
    ):
        files = {"setuptools/__init__.py": "", "setuptools/build_meta.py": BACKEND % version}
        pypi.publish("setuptools", release, date, files=files)
    system = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'
    old_commit({"setup.py": "setup(name='calc')\n", "pyproject.toml": system, **SOURCE})

    results = run(project, VERSION)

    assert said(project) == "1.0"
    assert "built with the setuptools of 2023-01-01" in results["warnings"][0]


EDITABLE_BACKEND = """
import os, zipfile

def build_editable(folder, config_settings=None, metadata_directory=None):
    name, info = "calc-1.0-py3-none-any.whl", "calc-1.0.dist-info"
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        wheel.writestr("calc.pth", os.path.abspath("src"))
        wheel.writestr(info + "/METADATA", "Metadata-Version: 2.1\\nName: calc\\nVersion: 1.0\\n")
        wheel.writestr(info + "/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(info + "/RECORD", "calc.pth,,\\n")
    return name
"""


def test_a_project_that_pins_an_old_setuptools_is_still_editable(project, pypi, old_commit):
    for release, code in (("62.6", ""), ("65.0", EDITABLE_BACKEND)):
        files = {"setuptools/__init__.py": "", "setuptools/build_meta.py": code}
        pypi.publish("setuptools", release, "2022-10-01", files=files)
    pypi.publish("wheel", "0.1")
    manifest = pyproject("dep").replace('["uv_build"]', '["setuptools~=62.6"]')
    manifest = manifest.replace("uv_build", "setuptools.build_meta")
    old_commit({"pyproject.toml": manifest, "requirements_test.txt": "-e .\npytest\n", **SOURCE})

    results = run(project, f"{VERSION} && {FIX} && {IS_FIXED}")

    assert said(project) == "1.0"
    assert all("not the one that it pins" in warning for warning in results["warnings"])
    assert results["warnings"]


def test_a_package_or_python_that_cannot_be_had_is_named(project, pypi, old_commit):
    old_commit({"pyproject.toml": pyproject("lost"), **SOURCE})
    message = run(project, "true")["trial"]["message"]
    assert "broken environment: a package cannot be had" in message
    assert "lost was not found" in " ".join(message.split())
    message = run(project, "true", {"auto": True, "python": "3.98"})["trial"]["message"]
    assert "Python 3.98 is not on this machine" in message
    assert "uv python install 3.98" in message


def test_the_printed_recipe_builds_the_same(project, pypi, old_commit, yb):
    old_commit({"pyproject.toml": pyproject("dep"), **SOURCE})
    suite = project.suite(environment="auto")
    assert "as of 2021-06-01" in yb("environment", suite).text
    assert not cached()
    assert f"Python {PYTHON}, 3 python packages" in yb("environment", "--build", suite).text
    assert "1 environment in" in yb("environment").text
    recipe = yaml.safe_load(yb("environment", "--recipe", suite).text)["environment"]
    assert "auto" not in recipe
    run(project, f"{VERSION} && {FIX} && {IS_FIXED}", recipe)
    assert said(project) == "1.0"


@pytest.mark.real_tools
def test_a_real_cli_runs_an_old_commits_tests_with_no_index(
    project, pypi, old_commit, model_server, use_cli, monkeypatch
):
    pypi.publish_real_pytest()
    test = (
        "import calc, dep\ndef test_it():\n    assert (calc.ANSWER, dep.VERSION) == ({}, '1.0')\n"
    )
    repo = old_commit(
        {"pyproject.toml": pyproject("dep"), "tests/test_it.py": test.format(41), **SOURCE}
    )
    project.write({"suites/demo/hidden.patch": repo.patch({"tests/test_it.py": test.format(42)})})
    model_server.script(
        Run(f"pytest -q; curl -fs {pypi.simple}/dep/ || echo no index"), Run(FIX), Say("Done.")
    )
    project.suite(
        agent=use_cli("claude-code"),
        environment="auto",
        sandbox=use_backend("bubblewrap", project, monkeypatch),
        evaluators=checked_by("pytest -q", tests_patch="hidden.patch"),
    )
    project.run().assert_outcomes(passed=1)
    assert "1 passed" in model_server.requests[-1].text
    assert "no index" in model_server.requests[-1].text.partition("1 passed")[2]
