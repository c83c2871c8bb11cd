"""What `auto` makes of a commit's files, with nothing installed."""

import json
from datetime import UTC, datetime

import pytest

from pytest_youbencha.environments.auto import Files, find_packages, recipe_for
from pytest_youbencha.environments.recipe import BuildError, Commit

PROJECT = '[project]\nname = "calc"\nversion = "1"\ndependencies = ["dep"]\n'
SETUP = "from setuptools import setup\nTESTS = ['pytest']\nsetup(name='calc', {})\n"


def files_of(texts):
    return Files(texts, texts.get)


def recipe(texts, date="2021-06-01", folder=None, tag=None):
    files, moment = files_of(texts), datetime.fromisoformat(date).replace(tzinfo=UTC)
    return recipe_for(Commit(files, files, (), moment, lambda: tag), folder)


def commands(texts, **keys):
    return "\n".join(step.command for step in recipe(texts, **keys).steps)


@pytest.mark.parametrize(
    ("texts", "wanted", "unwanted"),
    [
        (
            {
                "pyproject.toml": PROJECT
                + "[project.optional-dependencies]\ntests = ['pytest']\ndev = ['x']"
            },
            "--extra tests",
            "dev",
        ),
        (
            {
                "pyproject.toml": PROJECT
                + "[project.optional-dependencies]\ndev = ['pytest']\ndocs = ['x']"
            },
            "--extra dev",
            "docs",
        ),
        (
            {
                "pyproject.toml": PROJECT
                + "[dependency-groups]\na = ['mock']\nlint = ['ruff']\n"
                + "test = ['pytest', {include-group = 'a'}]"
            },
            "pytest mock",
            "ruff",
        ),
        (
            {
                "pyproject.toml": PROJECT
                + "[tool.hatch.envs.default]\ndependencies = ['pytest-cov']"
            },
            "pytest-cov",
            "hatch",
        ),
        (
            {"setup.py": SETUP.format("extras_require={'testing': TESTS, 'x': f()}")},
            "-r setup.py --extra testing",
            "extra x",
        ),
        ({"setup.py": SETUP.format("tests_require=['mock']")}, "mock pytest", "--extra"),
        (
            {
                "setup.py": "print 'old'",
                "setup.cfg": "[options.extras_require]\ntest =\n  pytest\n",
            },
            "--extra test",
            "old",
        ),
        (
            {
                "setup.py": "",
                "tox.ini": "[testenv]\ndeps =\n  pytest\n  low: dep==1\n  -r{toxinidir}/t.txt\n",
                "t.txt": "mock",
            },
            "-r t.txt pytest",
            "dep==1",
        ),
        (
            {
                "setup.py": "",
                "requirements-test.txt": "pytest\r\n".encode("utf-16"),
                "requirements-dev.txt": "x",
            },
            "-r requirements-test.txt",
            "dev",
        ),
        ({"requirements.txt": "dep\n", "app.py": ""}, "-r requirements.txt pytest", "-e ."),
    ],
)
def test_test_dependencies_are_found_where_projects_declare_them(texts, wanted, unwanted):
    assert wanted in commands(texts)
    assert unwanted not in commands(texts)


def test_only_pins_that_cover_everything_make_the_date_irrelevant():
    pins = "pytest==6.0\n    # via -r tests.in\n"
    complete = {
        "pyproject.toml": PROJECT,
        "requirements/tests.txt": f"{pins}dep==1.0 \\\n  --hash=sha256:0\n",
    }
    assert commands(complete) == commands(complete, date="2021-07-01")
    assert "--exclude-newer 2021-06-01" in commands(complete | {"requirements/tests.txt": pins})


@pytest.mark.parametrize(
    ("date", "more", "python"),
    [
        ("2016-01-01", {}, "3.7"),
        ("2021-06-01", {}, "3.9"),
        ("2023-11-01", {}, "3.11"),
        ("2021-06-01", {"pyproject.toml": PROJECT + 'requires-python = ">=3.10.2"'}, "3.10"),
        ("2023-11-01", {"pyproject.toml": PROJECT + 'requires-python = "<3.10"'}, "3.9"),
        ("2023-11-01", {".python-version": "3.12.0\n"}, "3.12"),
    ],
)
def test_the_python_is_one_of_that_time(date, more, python):
    assert recipe({"pyproject.toml": PROJECT} | more, date).pythons[0] == python


def test_a_version_from_tags_is_given_to_the_build():
    manifest = '[project]\nname = "calc"\n[build-system]\nrequires = ["setuptools_scm"]\n'
    assert recipe({"pyproject.toml": manifest}, tag="7.4.0").env == {
        "SETUPTOOLS_SCM_PRETEND_VERSION": "7.4.0.post1"
    }


@pytest.mark.parametrize(
    ("manager", "locks", "chosen"),
    [
        ("pnpm@10.7.1+sha512.abc", {"pnpm-lock.yaml": "", "yarn.lock": ""}, "by pnpm 10.7.1,"),
        ("pnpm@6.32.3", {"pnpm-lock.yaml": ""}, "by pnpm 7,"),
        ("", {"pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "by pnpm 8,"),
        ("npm@9.0.0", {"package-lock.json": "", "yarn.lock": ""}, "by npm"),
        ("pnpm@9.0.0", {}, "There is no lock file"),
    ],
)
def test_the_package_manager_follows_the_lock_file_and_the_manifest(manager, locks, chosen):
    [reason] = recipe({"package.json": json.dumps({"packageManager": manager}), **locks}).reasons
    assert chosen in reason


@pytest.mark.parametrize(
    ("script", "declared", "runner"),
    [
        ("lint && vitest run", ["jest"], "vitest"),
        ("nyc _mocha", [], "mocha"),
        ("x", ["jest"], "jest"),
        ("node --test", ["jest"], "node"),
    ],
)
def test_the_test_runner_is_the_one_that_the_script_calls(script, declared, runner):
    manifest = {"scripts": {"test": script}, "devDependencies": dict.fromkeys(declared, "*")}
    assert find_packages(files_of({"package.json": json.dumps(manifest)}))[0].runner == runner


@pytest.mark.parametrize(
    ("script", "command", "paths"),
    [
        (
            "mocha --require test/env --reporter spec --bail --check-leaks test/ spec/",
            "mocha --require test/env --check-leaks",
            "test/ spec/",
        ),
        (
            "cross-env TZ=UTC c8 mocha -R spec -u tdd 'test/**/*.js'",
            "TZ=UTC mocha -u tdd",
            "'test/**/*.js'",
        ),
        ("eslint test && jest -u --coverage --config=jest.json", "jest --config=jest.json", ""),
        ("node --import tsx --test test/*.ts", "node --test --import tsx", "test/*.ts"),
        ("vitest run --typecheck", "vitest run", ""),
        ("vitest --project unit --exclude e2e", "vitest run --project unit", "--exclude e2e"),
        ("jest --roots=lib --roots test", "jest", "--roots=lib --roots test"),
        (
            "node --experimental-vm-modules node_modules/jest/bin/jest.js",
            'NODE_OPTIONS="$NODE_OPTIONS --experimental-vm-modules" jest',
            "",
        ),
        ("tsx --test test/*.ts", "node --test --import tsx", "test/*.ts"),
        ("bun test --preload ./setup.ts test", "bun test --preload ./setup.ts", "test"),
    ],
)
def test_the_test_command_keeps_what_finds_and_loads_the_tests(script, command, paths):
    manifest = json.dumps({"scripts": {"test": script}})
    [package] = find_packages(files_of({"package.json": manifest, "test/a.js": "", "spec/b": ""}))
    assert (package.test_command, package.test_paths) == (command, paths)


@pytest.mark.parametrize(
    "script", ["npm run lint && TZ=UTC nyc npm run spec", "TZ=UTC run-s lint test:*", "npm test"]
)
def test_the_scripts_that_a_script_calls_are_followed(script):
    scripts = {"test": script, "lint": "eslint", "spec": "jest -c unit.js"}
    scripts |= {"test:e2e": "jest -c e2e.js", "test:unit": "TZ=UTC yarn spec"}
    [package] = find_packages(files_of({"package.json": json.dumps({"scripts": scripts})}))
    assert package.test_command == "TZ=UTC jest -c unit.js"


@pytest.mark.parametrize(("version", "command"), [("3.5.3", "mocha"), ("^10.2.0", "mocha --exit")])
def test_mocha_is_told_to_exit_where_it_would_wait(version, command):
    manifest = json.dumps({"devDependencies": {"mocha": version}})
    assert find_packages(files_of({"package.json": manifest}))[0].test_command == command


@pytest.mark.parametrize(
    ("touched", "found"),
    [
        (["web/src/a.ts", "README.md"], [("node", "web")]),
        (["calc.py", "examples/blog/blog.py"], [("python", "")]),
        (["svc/a.go", "calc.py"], [("python", ""), ("go", "svc")]),
        (["README.md"], [("python", "")]),
    ],
)
def test_the_packages_are_those_that_the_change_is_in(touched, found):
    texts = {
        "setup.py": "",
        "web/package.json": '{"name": "web"}',
        "web/src/package.json": '{"type": "module"}',
    }
    files = files_of(texts | {"svc/go.mod": "", "examples/blog/setup.py": ""})
    assert [(one.kind, one.folder) for one in find_packages(files, touched)] == found


@pytest.mark.parametrize(
    ("texts", "folder", "complaint"),
    [
        ({f"p{n}/go.mod": "" for n in range(5)}, None, "Name the one .* 'environment.folder'"),
        ({"svc/go.mod": ""}, "srv", "the folder 'srv' has none of"),
        ({"pyproject.toml": "[project"}, None, "pyproject.toml cannot be read"),
    ],
)
def test_what_cannot_be_worked_out_is_an_error_with_a_remedy(texts, folder, complaint):
    with pytest.raises(BuildError, match=complaint):
        recipe(texts, folder=folder)
