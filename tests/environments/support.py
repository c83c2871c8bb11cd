"""Projects with dependencies, and short ways to run them."""

import os
import sys
from pathlib import Path

from tests.support import repos
from tests.support.project import shell
from tests.support.sandboxes import DOCKERFILE, require_backend

PYTHON = f"3.{sys.version_info.minor}"


def pyproject(*dependencies, name="calc", more=""):
    """uv has its own build backend built in, so no index needs to serve one."""
    return (
        f'[project]\nname = "{name}"\nversion = "1.0"\nrequires-python = ">={PYTHON}"\n'
        f"dependencies = {list(dependencies)}\n"
        f'[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n{more}'
    )


def commit_on(date, repo, files, monkeypatch, message="Change"):
    with monkeypatch.context() as patch:
        patch.setitem(repos.GIT_ENV, "GIT_COMMITTER_DATE", f"{date}T12:00:00Z")
        return repo.commit(files, message)


def use_backend(backend, project, monkeypatch):
    """Returns the suite's `sandbox`."""
    require_backend(backend, monkeypatch)
    if backend == "container":
        project.write({"Dockerfile": DOCKERFILE})
    return backend


def run(project, script, environment="auto", **keys):
    """One trial whose agent is `script`. Returns its results."""
    project.suite(agent=shell(script), environment=environment, **keys)
    project.run()
    return project.results()


def said(project):
    """What the last agent printed."""
    assert project.results()["steps"], project.results()["trial"]["message"]
    assert not project.results()["agent"]["exit_code"], project.artifact("agent/stderr.log")
    return project.artifact("agent/stdout.log").strip()


def checked_by(command, **config):
    return [{"name": "tests", "config": {"command": command, **config}}]


def cached():
    """The folders of the built environments."""
    records = Path(os.environ["YB_CACHE_DIR"]).glob("environments/*/record.json")
    return [record.parent for record in records]
