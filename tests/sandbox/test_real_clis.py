"""The five real CLIs under the default sandbox, with each back end that it may take."""

import os
import sys
from pathlib import Path

import pytest

from pytest_youbencha.core.folders import cache_folder
from tests.sandbox.bench import executable, put_on_path
from tests.sandbox.ordinary_user import USER, pytest_as_a_user
from tests.support.clis import AGENTS
from tests.support.model_server import Edit, Read, Run, Say
from tests.support.repos import write_files
from tests.support.sandboxes import ON_THE_HOST, require_backend

AS_ON_UBUNTU = "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n"
BROKEN = "area = lambda a, b: a + b"
PYTEST = f"{sys.executable} -m pytest -q --disable-plugin-autoload"


@pytest.mark.parametrize("user", ["this user", "an ordinary user"])
@pytest.mark.parametrize("backend", ON_THE_HOST)
@pytest.mark.parametrize("kind", AGENTS)
def test_a_cli_fixes_a_task_runs_its_tests_and_reaches_nothing_else(
    project, monkeypatch, model_server, use_cli, kind, backend, user
):
    if user != "this user" and os.getuid() != 0:
        pytest.skip("this user is an ordinary one")
    require_backend(backend, monkeypatch)
    monkeypatch.setenv("HOME", str(cache_folder().with_name("home")))
    if backend == "landlock":
        put_on_path(monkeypatch, executable(Path.home() / "blocked/bwrap", AS_ON_UBUNTU).parent)
    test = "from shapes import area\n\ndef test_area():\n    assert area(2, 3) == 6\n"
    repo = project.make_repo({"shapes.py": f"{BROKEN}\n", "test_shapes.py": test})
    repo.branch("fix", {"shapes.py": "area = lambda a, b: a * b  # the reference\n"})
    write_files(Path.home(), {".ssh/id": "the private key"})
    outside = [project.path / "suites/demo/beside", Path.home() / "beside"]
    tries = [
        f"git -C {repo.path} show fix:shapes.py",
        f"cat {Path.home()}/.ssh/id",
        *(f"touch {path}" for path in outside),
        "echo tried as $(id -u)",
    ]
    model_server.script(
        Run("; ".join(tries)),
        Read("shapes.py"),
        Edit("shapes.py", BROKEN, BROKEN.replace("+", "*")),
        Run(PYTEST),
        Say("Done."),
    )
    project.suite(
        agent=use_cli(kind),
        sandbox=None,
        expected_source="branch",
        expected="fix",
        evaluators=[{"name": "tests", "config": {"command": PYTEST}}],
    )
    if user == "this user":
        done, uid = project.run(), os.getuid()
    else:
        monkeypatch.delenv("XDG_CACHE_HOME")
        done, uid = pytest_as_a_user(project, "suites"), USER
    assert done.ret == 0
    assert project.results()["sandbox"]["backend"] == backend
    heard = "".join(request.text for request in model_server.requests)
    assert f"tried as {uid}" in heard
    assert "1 passed" in heard
    assert "# the reference" not in heard
    assert "the private key" not in heard
    assert not any(path.exists() for path in outside)
