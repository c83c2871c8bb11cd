"""`environment: auto` for Node, with the real package managers against a registry on loopback."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.environments.support import checked_by, commit_on, run, said, use_backend
from tests.support.sandboxes import BACKENDS
from tests.support.tools import missing

MANAGERS = Path(__file__).with_name("managers") / "node_modules"
NPM_12 = Path(__file__).parents[1] / "npm12" / "node_modules" / ".bin"
VERSION = "node -p \"require('dep')\""

pytestmark = pytest.mark.real_tools


def manifest(name="app", **keys):
    return json.dumps({"name": name, "version": "1.0.0", **keys})


@pytest.mark.parametrize("backend", BACKENDS)
def test_with_no_lock_file_packages_are_those_of_the_date(project, npm, backend, monkeypatch):
    cli = "#!/usr/bin/env node\nconsole.log(require('dep'));\n"
    npm.publish("tool", "1.0.0", files={"cli.js": cli}, bin={"tool": "cli.js"})
    files = {"package.json": manifest(devDependencies={"dep": "^1.0.0", "tool": "*"})}
    commit_on("2021-06-01", project.repo, files, monkeypatch)
    sandbox = use_backend(backend, project, monkeypatch)
    script = "tool && mkdir node_modules/.vite && touch node_modules/dep/generated.js"
    results = run(project, script, sandbox=sandbox, evaluators=checked_by("tool | grep 1.0.0"))
    assert said(project) == "1.0.0"
    assert (results["trial"]["outcome"], results["warnings"]) == ("passed", [])
    assert results["environment"]["packages"] == {"node": ["dep 1.0.0", "tool 1.0.0"]}


@pytest.mark.parametrize(
    ("manager", "lock"),
    [("npm", "package-lock.json"), ("pnpm", "pnpm-lock.yaml"), ("yarn", "yarn.lock")],
)
def test_a_workspace_is_installed_from_its_lock_file(project, npm, manager, lock, tmp_path):
    program, root = manager, {"private": True, "workspaces": ["packages/*"]}
    if manager != "npm":
        if not (MANAGERS / manager).exists():
            missing(f"{manager} is not installed: run `npm install` in {MANAGERS.parent}")
        npm.publish_folder(MANAGERS / manager)
        program = MANAGERS / ".bin" / manager
    sibling = "workspace:*" if manager == "pnpm" else "1.0.0"
    repo = project.make_repo(
        {
            "package.json": manifest(**root),
            "pnpm-workspace.yaml": "packages: ['packages/*']\n",
            "packages/a/package.json": manifest("a", dependencies={"dep": "^1.0.0", "b": sibling}),
            "packages/b/package.json": manifest("b"),
            "packages/b/index.js": "module.exports = 41;\n",
        }
    )
    # For root, yarn's cache lies outside HOME, where it would outlive the test.
    env = os.environ | {"YARN_CACHE_FOLDER": str(tmp_path)}
    subprocess.run([program, "install"], cwd=repo.path, env=env, check=True)
    # yarn writes this address whichever registry it is sent to by default.
    locked = (repo.path / lock).read_text()
    repo.commit(
        {
            lock: locked.replace(npm.url, "https://registry.yarnpkg.com")
            if manager == "yarn"
            else locked
        }
    )
    npm.publish("dep", "1.2.0")
    fix = "echo 'module.exports = 42' > packages/b/index.js"
    check = "cd packages/a && node -e \"process.exit(require('b') - 42)\""
    results = run(project, f"{fix} && {check} && {VERSION}", evaluators=checked_by(check))
    assert said(project) == "1.1.0"
    assert (results["trial"]["outcome"], results["warnings"]) == ("passed", [])


def test_a_later_release_of_the_project_is_refused(project, npm):
    npm.publish("app", "2.0.0")
    npm.publish("tool", "1.0.0", dependencies={"app": "*"})
    project.make_repo({"package.json": manifest(devDependencies={"tool": "*"})})
    results = run(project, "true")
    assert "it holds app 2.0.0, a later release of the project" in results["trial"]["message"]
    assert not results["steps"]


def test_a_registry_without_dates_and_a_failed_install_script_are_named(project, npm):
    npm.publish("undated", "1.0.0", date=None, scripts={"postinstall": "exit 1"})
    project.make_repo({"package.json": manifest(dependencies={"undated": "*"})})
    scripts, dates = run(project, "true")["warnings"]
    assert "an install script failed" in scripts
    assert "gives no upload dates" in dates


@pytest.mark.parametrize(
    ("keys", "expected"), [({}, "built"), ({"allowScripts": {"native": False}}, "1.0.0")]
)
def test_npm_12_runs_install_scripts_unless_the_project_has_chosen(
    project, npm, monkeypatch, keys, expected
):
    if not (NPM_12 / "npm").exists():
        missing("npm 12 is not installed: run `npm install` in tests/npm12")
    monkeypatch.setenv("PATH", str(NPM_12), prepend=os.pathsep)
    npm.publish("native", "1.0.0", scripts={"install": "echo 'module.exports=`built`' > index.js"})
    project.make_repo({"package.json": manifest(dependencies={"native": "*"}, **keys)})
    run(project, "npm --version | cut -d. -f1; node -p \"require('native')\"")
    assert said(project).split() == ["12", expected]
