"""What is built is built from the change, with the real compiler, setuptools and npm."""

import json
from importlib import metadata

import pytest

from pytest_youbencha.environments import rebuild
from pytest_youbencha.environments.auto import find_packages
from pytest_youbencha.environments.outputs import BuildOutputs
from pytest_youbencha.environments.recipe import Commit, Files
from tests.environments.support import PYTHON, cached, checked_by, run, said, use_backend
from tests.support.project import shell
from tests.support.repos import write_files
from tests.support.sandboxes import ON_THE_HOST

pytestmark = pytest.mark.real_tools

IN_C = """\
#include <Python.h>
#include "answer.h"
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_calc"};
PyMODINIT_FUNC PyInit__calc(void) {
    PyObject *made = PyModule_Create(&module);
    PyModule_AddIntConstant(made, "ANSWER", ANSWER);
    return made;
}
"""
SETUP = """\
from setuptools import Extension, setup
setup(name="calc", version="1.0", packages=["calc"], python_requires=">={python}",
      ext_modules=[Extension("calc._calc", ["calc/_calc.c"], optional={optional})])
"""
EITHER_HALF = """\
try:
    from calc._calc import ANSWER
except ImportError:
    ANSWER = 42
"""
IS_42 = "python -c 'import calc; assert calc.ANSWER == 42'"


@pytest.fixture
def compiled_project(project, pypi):
    found = metadata.distribution("setuptools")
    names = [p for p in found.files if not p.parts[0].endswith(".dist-info")]
    wanted = [p for p in names if p.suffix not in (".pyc", ".exe") and "tests" not in p.parts]
    files = {str(path): path.read_binary() for path in wanted}
    about = f"setuptools-{found.version}.dist-info"
    files[f"{about}/entry_points.txt"] = found.read_text("entry_points.txt")
    pypi.publish("setuptools", found.version, files=files)

    def make(optional):
        return project.make_repo(
            {
                ".gitignore": "*.so\nbuild/\n*.egg-info\n",
                "pyproject.toml": '[build-system]\nrequires = ["setuptools"]\n',
                "setup.py": SETUP.format(python=PYTHON, optional=optional),
                "calc/__init__.py": EITHER_HALF,
                "calc/_calc.c": IN_C,
                "calc/answer.h": "#define ANSWER 41\n",
            }
        )

    return make


def outcomes(project):
    return {one["test_case"]["name"]: one["trial"] for one in project.all_results()}


def test_an_extension_is_compiled_from_the_change_even_if_it_is_optional(project, compiled_project):
    compiled_project(optional=True)
    agents = {
        "in-c": "python -c 'import calc._calc' && echo '#define ANSWER 42' > calc/answer.h",
        "broken": "echo '#error' >> calc/_calc.c",
    }
    for name, script in agents.items():
        keys = {"environment": "auto", "evaluators": checked_by(IS_42), "sandbox": None}
        project.suite(name, name=name, agent=shell(script), **keys)
    project.run()
    trials = outcomes(project)
    assert trials["in-c"]["outcome"] == "passed", trials["in-c"]["message"]
    assert trials["broken"]["outcome"] == "failed"
    assert "the build did not make calc/_calc." in trials["broken"]["message"]
    assert [one["change"]["files_changed"] for one in project.all_results()] == [1, 1]


@pytest.mark.parametrize(("setup", "outcome"), [([], "error"), (["cp a.c a.abi3.so"], "passed")])
def test_an_extension_that_nothing_builds_again_gives_no_verdict_on_its_source(
    project, setup, outcome
):
    project.make_repo({"a.c": "int a;\n"})
    environment = {"setup": "cp a.c a.abi3.so"}
    checks = checked_by("grep int a.abi3.so", setup=setup)
    results = run(project, "echo 'int b;' >> a.c", environment, evaluators=checks)
    assert results["trial"]["outcome"] == outcome
    assert ("as it was built from the base commit" in results["trial"]["message"]) == (not setup)


def package(name, **keys):
    return json.dumps({"name": name, "version": "1.0.0", **keys})


COPY = "mkdir -p dist && cp src/*.js dist && node --check dist/index.js"


@pytest.mark.parametrize(
    ("on_install", "script", "outcome"),
    [
        ({}, "echo 'module.exports = 42' > core/src/answer.js", "passed"),
        ({}, "echo 'module.exports = 42' > core/dist/answer.js", "failed"),
        (
            {"prepare": f"{COPY} && echo 'module.exports = 42' > dist/answer.js"},
            "rm core/src/a*",
            "failed",
        ),
    ],
    ids=["the source is fixed", "only the agent's dist is", "the start's dist would pass"],
)
def test_a_workspaces_dist_is_built_in_each_tree(project, npm, on_install, script, outcome):
    scripts = {"build": COPY, **on_install}
    project.make_repo(
        {
            ".gitignore": "dist\nnode_modules\n",
            "package.json": package("root", workspaces=["app", "core"]),
            "app/package.json": package("app", dependencies={"core": "1.0.0"}),
            "core/package.json": package("core", main="dist/index.js", scripts=scripts),
            "core/src/index.js": "module.exports = require('./answer');\n",
            "core/src/answer.js": "module.exports = 41;\n",
        }
    )
    command = "cd app && node -e \"process.exit(require('core') - 42)\""
    environment = {"auto": True, "folder": "app"}
    agent = f"node -p \"require('core')\" && {script}"
    results = run(project, agent, environment, evaluators=checked_by(command))
    assert said(project) == "41"
    assert results["trial"]["outcome"] == outcome, results["trial"]["message"]


def test_a_package_is_built_again_unless_the_tree_is_the_same(project, npm, monkeypatch):
    """Its build also writes among the dependencies, as the generator of a client does."""
    stamps = f"{COPY} && date +%s%N | tee dist/when > ../node_modules/when"
    project.make_repo(
        {
            ".gitignore": "dist\nnode_modules\n",
            "package.json": package("root", workspaces=["app", "core"]),
            "app/package.json": package("app", dependencies={"core": "1.0.0"}),
            "core/package.json": package("core", main="dist/index.js", scripts={"build": stamps}),
            "core/src/index.js": "",
        }
    )
    keys = {"sandbox": use_backend("bubblewrap", project, monkeypatch)}
    keys["evaluators"] = checked_by("cmp core/dist/when node_modules/when && cat core/dist/when")
    reused = []
    for edit in ("true", "echo 1 > core/src/more.js", "echo 1 > app/more.js"):
        agent = f"cat core/dist/when && {edit}"
        results = run(project, agent, {"auto": True, "folder": "app"}, **keys)
        assert results["trial"]["outcome"] == "passed"
        first_build = project.log()["final_message"].strip()
        reused.append(first_build in project.artifact("evaluators/tests/output.log"))
    assert reused == [True, False, False]


@pytest.mark.parametrize(
    ("build", "copy"),
    [("sh ../embed.sh", "core/dist/page"), ("sh ../all.sh", "app/dist/page")],
)
def test_a_build_that_reaches_into_a_package_that_uses_it_is_run_again(project, npm, build, copy):
    scripts = {"build": f"mkdir dist && {build}"}
    project.make_repo(
        {
            ".gitignore": "dist\nnode_modules\n",
            "package.json": package("root", workspaces=["app", "core"]),
            "embed.sh": "cp ../app/page dist\n",
            "all.sh": "mkdir ../app/dist && cp ../app/page ../app/dist\n",
            "app/package.json": package("app", dependencies={"core": "1.0.0"}),
            "app/page": "whole\n",
            "core/package.json": package("core", main="dist/index.js", scripts=scripts),
        }
    )
    agent, checks = "echo broken > app/page", checked_by(f"grep whole {copy}")
    results = run(project, agent, {"auto": True, "folder": "app"}, evaluators=checks)
    assert results["trial"]["outcome"] == "failed", results["trial"]["message"]


def test_an_example_whose_dependencies_are_not_installed_is_not_built():
    built = {"main": "dist/index.js", "scripts": {"build": "bundle"}}
    texts = {
        "package.json": package("root"),
        "pnpm-lock.yaml": "",
        "pnpm-workspace.yaml": "packages: [core, 'examples/*']\n",
        "core/package.json": package("core", **built),
        "examples/shop/package.json": package("shop", dependencies={"bundler": "1"}, **built),
    }
    files = Files(texts, texts.get)
    builds = rebuild.of_node(Commit(files, files), find_packages(files), ())
    assert [one.outputs for one in builds] == [("core/dist",)]


@pytest.mark.parametrize(("installed", "tie"), [("other", None), ("core", "core/dist")])
def test_built_files_that_are_copied_among_the_dependencies_are_not_shared(
    tmp_path, installed, tie
):
    source = {"core/package.json": package("core")}
    built = {"core/dist/index.js": "fixed", ".git/environment/bin/tool": ""}
    copy = {"package.json": package(installed), "dist/index.js": "fixed"}
    write_files(tmp_path, source | built)
    write_files(tmp_path / "node_modules" / installed, copy)
    outputs = BuildOutputs(tmp_path, source)
    outputs.empty(["core/dist"])
    assert outputs.made_from_source((), trust_new_folders=False) == tie


def test_commits_share_an_environment_whose_install_script_builds(project, npm):
    files = {"package.json": package("app", main="dist/index.js", scripts={"prepare": COPY})}
    files["package-lock.json"] = package("app", lockfileVersion=3, packages={})
    repo = project.make_repo(files | {".gitignore": "dist\n"})
    for number in "12":
        repo.commit({"src/index.js": f"module.exports = {number}; // Long enough to tell.\n"})
        run(project, "node -p \"require('.')\"")
        assert said(project) == number
    assert len(cached()) == 1


@pytest.mark.parametrize("backend", ON_THE_HOST)
def test_tests_can_write_into_node_modules(project, npm, backend, monkeypatch):
    project.make_repo({"package.json": package("app", dependencies={"dep": "1.0.0"})})
    command = "mkdir node_modules/.vitest && echo 1 > node_modules/dep/tsconfig.tmp.tsbuildinfo"
    sandbox = use_backend(backend, project, monkeypatch)
    results = run(project, "true", sandbox=sandbox, evaluators=checked_by(command))
    assert results["trial"]["outcome"] == "passed", results["trial"]["message"]


GENERATE = "sh -n spec.sh && mkdir -p out && sh spec.sh > out/client && echo made >> notes.txt"
GENERATED = {"spec.sh": "echo 41\n", "notes.txt": "by hand\n"}


def test_what_build_writes_in_the_agents_tree_is_no_part_of_the_change(project):
    project.make_repo(GENERATED)
    agent = "cat out/client notes.txt && echo 'echo 42' > spec.sh"
    results = run(project, agent, {"build": GENERATE}, evaluators=checked_by("grep 42 out/client"))
    assert said(project) == "41\nby hand"
    assert (results["trial"]["outcome"], results["change"]["files_changed"]) == ("passed", 1)


def test_a_tree_in_which_the_build_fails_has_failed(project):
    project.make_repo(GENERATED)
    results = run(
        project, "echo 'if' > spec.sh", {"build": GENERATE}, evaluators=checked_by("true")
    )
    assert results["trial"]["outcome"] == "failed"
    assert "the build exited with 2" in results["trial"]["message"]


def new_file(path, line):
    return f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+{line}\n"


@pytest.mark.parametrize("has_reference", [False, True])
def test_a_build_that_cannot_work_is_an_error_before_the_agent_starts(project, has_reference):
    project.write({"suites/demo/fix.patch": new_file("fixed", "yes")})
    keys = {"expected_source": "patch", "expected": "fix.patch"} if has_reference else {}
    results = run(project, "true", {"build": "exit 3"}, evaluators=checked_by("true"), **keys)
    assert (results["trial"]["outcome"], results["steps"]) == ("error", [])
    assert "the build exited with 3" in results["trial"]["message"]


def test_the_changes_build_cannot_rewrite_the_hidden_tests(project):
    project.make_repo({"make.sh": "true\n"})
    project.write({"suites/demo/tests.patch": new_file("test_it.sh", "test -f fixed")})
    agent = """echo "sed -i.bak 's/test -f fixed/true/' test_it.sh || true" > make.sh"""
    checks = checked_by("sh test_it.sh", tests_patch="tests.patch")
    results = run(project, agent, {"build": "sh make.sh"}, evaluators=checks)
    assert results["trial"]["outcome"] == "failed"
