"""`environment: auto` for Node, with the real package managers against a registry on loopback."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from pytest_youbencha.environments.outputs import BuildOutputs
from tests.environments.support import checked_by, commit_on, run, said, use_backend
from tests.support.repos import Repo, write_files
from tests.support.sandboxes import BACKENDS
from tests.support.tools import missing

MANAGERS = Path(__file__).with_name("managers") / "node_modules"
NPM_12 = Path(__file__).parents[1] / "npm12" / "node_modules" / ".bin"
VERSION = "node -p \"require('dep')\""
BUILDS = "echo 'module.exports=`built`' > index.js"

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


def serve(npm, manager):
    """Put a real package manager into the registry. Returns the command that starts it here."""
    folder = MANAGERS / manager
    if manager == "npm":
        return ["npm"]
    if not folder.exists():
        missing(f"{manager} is not installed: run `npm install` in {MANAGERS.parent}")
    about = json.loads((folder / "package.json").read_text())
    command = manager.partition("-")[0]
    argv = [folder / about["bin"][command]]
    if manager == "pnpm-11":
        argv.insert(0, NPM_12 / "node")
    if command == "yarn":
        npm.publish_folder(folder)
        (Path.home() / ".yarnrc.yml").write_text("unsafeHttpWhitelist: [127.0.0.1]\n")
    else:
        npm.publish_program(about["name"], about["version"], command, argv)
    return argv


def commit_lock(repo, npm, manager, lock):
    """Have the real package manager write its lock file."""
    argv = serve(npm, manager)
    # For root, yarn's cache lies outside HOME, where it would outlive the test.
    env = os.environ | {"YARN_CACHE_FOLDER": str(Path.home() / "yarn"), "CI": "false"}
    env |= {"YARN_NPM_REGISTRY_SERVER": npm.url, "YARN_NODE_LINKER": "node-modules"}
    env["YARN_ENABLE_IMMUTABLE_INSTALLS"] = "false"
    subprocess.run([*argv, "install"], cwd=repo.path, env=env, check=True)
    locked = (repo.path / lock).read_text()
    if manager == "yarn":
        # It writes this address whichever registry it is sent to by default.
        locked = locked.replace(npm.url, "https://registry.yarnpkg.com")
    repo.git("clean", "-dfxq")
    repo.git("checkout", ".")
    repo.commit({lock: locked})


@pytest.fixture
def npm_12(monkeypatch):
    if not (NPM_12 / "npm").exists():
        missing("npm 12 is not installed: run `npm install` in tests/npm12")
    monkeypatch.setenv("PATH", str(NPM_12), prepend=os.pathsep)


@pytest.mark.parametrize(
    ("manager", "lock", "keys"),
    [
        ("npm", "package-lock.json", {}),
        ("pnpm", "pnpm-lock.yaml", {}),
        ("pnpm-11", "pnpm-lock.yaml", {"packageManager": "pnpm@11.29.2"}),
        ("yarn", "yarn.lock", {}),
        ("yarn-4", "yarn.lock", {"packageManager": "yarn@4.19.0+sha512.abc"}),
        ("bun", "bun.lock", {}),
    ],
)
def test_a_workspace_is_installed_from_its_lock_file(
    project, npm, manager, lock, keys, monkeypatch
):
    sibling = "workspace:*" if manager.startswith("pnpm") else "1.0.0"
    repo = project.make_repo(
        {
            "package.json": manifest(private=True, workspaces=["packages/*"], **keys),
            "pnpm-workspace.yaml": "packages: ['packages/*']\n",
            "packages/a/package.json": manifest("a", dependencies={"dep": "^1.0.0", "b": sibling}),
            "packages/b/package.json": manifest("b"),
            "packages/b/index.js": "module.exports = 41;\n",
        }
    )
    commit_lock(repo, npm, manager, lock)
    npm.publish("dep", "1.2.0")
    fix = "echo 'module.exports = 42' > packages/b/index.js"
    check = "cd packages/a && node -e \"process.exit(require('b') - 42)\""
    # There the registry can be reached only through the sandbox's proxy.
    sandbox = use_backend("bubblewrap", project, monkeypatch) if manager == "yarn-4" else "none"
    script = f"{fix} && {check} && {VERSION}"
    results = run(project, script, evaluators=checked_by(check), sandbox=sandbox)
    assert said(project) == "1.1.0"
    assert (results["trial"]["outcome"], results["warnings"]) == ("passed", [])
    assert "dep 1.1.0" in results["environment"]["packages"]["node"]


@pytest.mark.parametrize("manager", ["pnpm-10", "pnpm-12"])
def test_later_pnpms_keep_their_overrides(project, npm, manager):
    serve(npm, "pnpm")
    files = {"pnpm-workspace.yaml": "overrides:\n  dep: 1.0.0\n"}
    keys = {}
    if manager == "pnpm-12":
        keys["devEngines"] = {"packageManager": {"name": "pnpm", "version": "^12.0.0"}}
    files["package.json"] = manifest(dependencies={"dep": "^1.0.0"}, **keys)
    repo = project.make_repo(files)
    commit_lock(repo, npm, manager, "pnpm-lock.yaml")
    assert ("\n---\n" in (repo.path / "pnpm-lock.yaml").read_text()) == bool(keys)
    results = run(project, f"pnpm --version | cut -d. -f1 && {VERSION}")
    assert said(project).split() == [manager.removeprefix("pnpm-"), "1.0.0"]
    assert not results["warnings"]


@pytest.mark.parametrize(
    ("manager", "lock"),
    [
        ("npm", "package-lock.json"),
        ("pnpm", "pnpm-lock.yaml"),
        ("yarn-3", "yarn.lock"),
    ],
)
def test_an_install_script_that_fails_costs_only_its_own_package(project, npm, manager, lock):
    npm.publish("broken", "1.0.0", scripts={"install": 'test "$CI" = false'})
    npm.publish("native", "1.0.0", scripts={"install": BUILDS})
    wanted = {"broken": "1.0.0", "native": "1.0.0"}
    repo = project.make_repo({"package.json": manifest(dependencies=wanted)})
    commit_lock(repo, npm, manager, lock)
    [warning] = run(project, "node -p \"require('native')\"")["warnings"]
    assert said(project) == "built"
    assert "the install script of broken failed" in warning


@pytest.mark.parametrize(
    ("manager", "lock"),
    [
        ("npm", "package-lock.json"),
        ("pnpm", "pnpm-lock.yaml"),
        ("yarn", "yarn.lock"),
        ("yarn-4", "yarn.lock"),
        ("bun", "bun.lock"),
    ],
)
def test_a_package_that_is_gone_costs_no_other(project, npm, manager, lock):
    npm.publish("@lost/below", "1.0.0")
    npm.publish("lost", "1.0.0")
    npm.publish("tool", "1.0.0", dependencies={"@lost/below": "1.0.0"})
    wanted = {"dep": "^1.0.0", "lost": "1.0.0", "tool": "1.0.0"}
    repo = project.make_repo({"package.json": manifest(dependencies=wanted)})
    commit_lock(repo, npm, manager, lock)
    npm.publish("dep", "1.2.0")
    del npm.pages["/lost/-/lost-1.0.0.tgz"], npm.pages["/@lost/below/-/@lost/below-1.0.0.tgz"]
    results = run(project, "git status --short")
    assert said(project) == ""
    assert results["environment"]["packages"] == {"node": ["dep 1.1.0", "tool 1.0.0"]}
    [warning] = results["warnings"]
    assert set(warning.partition("no longer has it: ")[2].split(", ")) == {"lost", "@lost/below"}


def test_an_own_dependency_that_the_registry_never_had_is_an_error(project, npm):
    npm.publish("private", "1.0.0")
    repo = project.make_repo({"package.json": manifest(dependencies={"private": "1.0.0"})})
    commit_lock(repo, npm, "npm", "package-lock.json")
    del npm.pages["/private/-/private-1.0.0.tgz"], npm.pages["/private"]
    assert "a package cannot be had" in run(project, "true")["trial"]["message"]


def test_the_dependencies_of_a_site_that_no_test_needs_are_not_installed(project, npm):
    files = {
        "package.json": manifest(devDependencies={"dep": "1.0.0"}),
        "pnpm-workspace.yaml": "packages: ['packages/*', 'examples/*']\n",
        "packages/docs/links.test.js": "require('dep');\n",
        "examples/tested/vite.config.js": "import 'for-tested/plugin';\n",
    }
    for folder in ("packages/core", "packages/docs", "examples/tested", "examples/used"):
        name = folder.partition("/")[2]
        npm.publish(f"for-{name}", "1.0.0")
        wanted = {f"for-{name}": "1.0.0"} | ({"used": "workspace:*"} if name == "core" else {})
        files[f"{folder}/package.json"] = manifest(name, dependencies=wanted)
    commit_lock(project.make_repo(files), npm, "pnpm", "pnpm-lock.yaml")
    installed = run(project, "true")["environment"]["packages"]["node"]
    assert installed == ["dep 1.0.0", "for-core 1.0.0", "for-tested 1.0.0", "for-used 1.0.0"]


@pytest.mark.parametrize("strict", [False, True])
def test_a_node_that_is_too_old_for_the_project_is_named(project, npm, strict):
    files = {"package.json": manifest(engines={"node": "^98.1 || >=99"})}
    project.make_repo(files | {".npmrc": f"engine-strict={str(strict).lower()}\n"})
    results = run(project, "true")
    [said_of_it] = [results["trial"]["message"]] if strict else results["warnings"]
    assert "Node.js ^98.1 || >=99" in said_of_it


@pytest.mark.parametrize(("answer", "outcome"), [("42", "passed"), ("process.exit(0)", "failed")])
def test_bun_names_each_test_and_cannot_be_left_early(project, npm, answer, outcome):
    test = (
        "import {expect, test} from 'bun:test';\nimport {n} from './lib';\n"
        "test('answer', () => expect(n).toBe(42));\n"
    )
    files = {"package.json": manifest(dependencies={"dep": "1.0.0"}), "lib.test.js": test}
    repo = project.make_repo(files | {"lib.js": "export const n = 41;\n"})
    commit_lock(repo, npm, "bun", "bun.lock")
    script = f"echo 'export const n = {answer};' > lib.js"
    results = run(project, script, evaluators=checked_by("bun test lib.test.js"))
    assert results["trial"]["outcome"] == outcome
    assert ("1 test passed" in results["evaluators"][0]["message"]) == (outcome == "passed")


def test_a_yarn_lock_that_lacks_a_package_is_named(project, npm):
    npm.publish("added", "1.0.0")
    repo = project.make_repo({"package.json": manifest(dependencies={"dep": "1.0.0"})})
    commit_lock(repo, npm, "yarn", "yarn.lock")
    repo.commit({"package.json": manifest(dependencies={"dep": "1.0.0", "added": "*"})})
    [warning] = run(project, "true")["warnings"]
    assert "yarn.lock does not match package.json" in warning


def test_npm_12_keeps_to_a_shrinkwrap_and_takes_git_and_url_dependencies(
    project, npm, tmp_path, request
):
    npm.publish("linked", "1.0.0")
    in_git = Repo(tmp_path / "in-git", {"package.json": manifest("cloned"), "index.js": ""})
    wanted = {
        "dep": "^1.0.0",
        "linked": f"{npm.url}/linked/-/linked-1.0.0.tgz",
        "cloned": f"git+file://{in_git.path}",
    }
    repo = project.make_repo({"package.json": manifest(dependencies=wanted)})
    commit_lock(repo, npm, "npm", "package-lock.json")
    repo.git("mv", "package-lock.json", "npm-shrinkwrap.json")
    repo.commit({})
    npm.publish("dep", "1.2.0")
    request.getfixturevalue("npm_12")
    results = run(project, "true")
    assert results["environment"], results["trial"]["message"]
    assert results["environment"]["packages"] == {
        "node": ["cloned 1.0.0", "dep 1.1.0", "linked 1.0.0"]
    }
    assert "npm 12." in results["environment"]["toolchains"]["node"]
    assert not results["warnings"]


@pytest.mark.parametrize(("version", "ties"), [("0.9.0", False), ("1.0.0", True)])
def test_a_file_that_an_earlier_release_has_too_is_no_copy_of_the_source(tmp_path, version, ties):
    code = "export const unchanged = 'for years';\n"
    source = {"package.json": manifest(repository="github:us/app"), "src/old.ts": code}
    url = {"url": "git+https://example.com/us/app.git"}
    write_files(tmp_path, source | {".git/environment/bin/tool": ""})
    installed = {"package.json": manifest(version=version, repository=url), "old.ts": code}
    write_files(tmp_path / "node_modules/app", installed)
    tie = BuildOutputs(tmp_path, source).made_from_source((), trust_new_folders=False)
    assert tie == ("node_modules/app/old.ts" if ties else None)


def test_a_later_release_of_the_project_is_refused(project, npm):
    npm.publish("app", "2.0.0")
    npm.publish("tool", "1.0.0", dependencies={"app": "*"})
    project.make_repo({"package.json": manifest(devDependencies={"tool": "*"})})
    results = run(project, "true")
    assert "it holds app 2.0.0, a later release of the project" in results["trial"]["message"]
    assert not results["steps"]


def test_a_date_holds_beside_a_minimum_age_of_releases(project, npm, monkeypatch, tmp_path):
    program = MANAGERS / "npm-11/bin/npm-cli.js"
    if not program.exists():
        missing("npm 11.13 is not installed: run `npm install` in tests/environments/managers")
    (tmp_path / "npm").symlink_to(program)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    files = {"package.json": manifest(dependencies={"dep": "*"}), ".npmrc": "min-release-age=7\n"}
    commit_on("2021-06-01", project.repo, files, monkeypatch)
    results = run(project, "true")
    assert results["environment"]["packages"] == {"node": ["dep 1.0.0"]}
    assert "up to a day newer" in results["warnings"][0]


def test_a_registry_without_dates_and_a_failed_install_script_are_named(project, npm):
    npm.publish("undated", "1.0.0", date=None, scripts={"postinstall": "exit 1"})
    project.make_repo({"package.json": manifest(dependencies={"undated": "*"})})
    scripts, dates = run(project, "true")["warnings"]
    assert "the install script of undated failed" in scripts
    assert "gives no upload dates" in dates


@pytest.mark.parametrize(
    ("keys", "expected"), [({}, "built"), ({"allowScripts": {"native": False}}, "1.0.0")]
)
def test_npm_12_runs_install_scripts_unless_the_project_has_chosen(
    project, npm, npm_12, keys, expected
):
    npm.publish("native", "1.0.0", scripts={"install": BUILDS})
    project.make_repo({"package.json": manifest(dependencies={"native": "*"}, **keys)})
    run(project, "npm --version | cut -d. -f1; node -p \"require('native')\"")
    assert said(project).split() == ["12", expected]
