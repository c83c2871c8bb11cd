"""A project's recipe is found, proven on HEAD before any fix is tried, and written down."""

import json
import subprocess
import sys
from pathlib import Path

import django
import pytest
import yaml

from pytest_youbencha.authoring import commands
from pytest_youbencha.authoring.harvest.create import TaskOverrides, create_task
from pytest_youbencha.authoring.harvest.fixes import fix_of_commit
from pytest_youbencha.authoring.harvest.scan import Limits, scan
from pytest_youbencha.authoring.recipe.find import recipes
from pytest_youbencha.environments.recipe import Files
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.documents import ProjectVerify
from tests.cli.support import yb  # noqa: F401
from tests.environments.conftest import model_server, npm, pypi, use_cli  # noqa: F401
from tests.evaluators.runners import TESTS
from tests.support.bench import FIX, FIXED, PYTEST, BenchProject
from tests.support.model_server import Run, Say
from tests.support.repos import write_files
from tests.support.sandboxes import require_backend
from tests.support.tools import missing

SUMS = "Sums are wrong when the second number is not zero"
WORKFLOW = ".github/workflows/test.yml"
MANAGE = """\
import os, sys
from django.core.management import execute_from_command_line

os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
execute_from_command_line(sys.argv)
"""


def django_test(a, b):
    return (
        "from django.test import SimpleTestCase\nfrom calc import add\n\n\n"
        f"class Add(SimpleTestCase):\n    def test_{a}_{b}(self):\n"
        f"        self.assertEqual(add({a}, {b}), {a + b})\n"
    )


def workflow(*steps, **keys):
    return yaml.safe_dump({"jobs": {"test": {**keys, "steps": list(steps)}}})


def files_of(texts):
    return Files(texts, texts.get)


@pytest.fixture
def bench(project):
    return BenchProject(project.path)


def harvest(bench, *args):
    return bench.yb("harvest", "--sandbox=none", "--repeat=1", "--count=1", "-j1", *args)


def config(bench):
    return yaml.safe_load((bench.folder / "config.yaml").read_text())


def only_task(bench):
    [file] = bench.folder.glob("tasks/*/task.yaml")
    return bench.read_task(file)


@pytest.mark.real_tools
@pytest.mark.usefixtures("pypi")
class TestDjango:
    @pytest.fixture(autouse=True)
    def service(self, bench):
        """Its settings need a variable that only the workflow gives."""
        env = {"SECRET_KEY": "dummy", "PYTHONPATH": str(Path(django.__file__).parents[1])}
        bench.repo.commit(
            {
                ".python-version": "{}.{}\n".format(*sys.version_info),
                "requirements.txt": "dep\n",
                "manage.py": MANAGE,
                "settings.py": "import os\n\nSECRET_KEY = os.environ['SECRET_KEY']\n",
                "tests/__init__.py": "",
                "tests/test_calc.py": django_test(1, 0),
                WORKFLOW: workflow({"run": "python manage.py test", "env": env}),
            }
        )
        bench.repo.commit({"calc.py": FIXED, "tests/test_sum.py": django_test(1, 2)}, SUMS)

    def test_it_gets_its_own_runner_and_variables_and_keeps_the_users_keys(self, bench):
        mine = (
            "environment:\n  # Mine.\n  auto: true\n  timeout: 9m\nharvest: {prompt_source: auto}\n"
        )
        file = bench.write("config.yaml", "Project", mine)

        result = harvest(bench)

        assert result.exit_code == 0, result.output
        assert "test --noinput tests.test_sum tests.test_calc\n  It works on HEAD" in result.output
        written = config(bench)
        assert written["verify"] == {"command": "python manage.py test --noinput {tests}"}
        assert written["environment"]["env"]["SECRET_KEY"] == "dummy"
        assert all(line in file.read_text() for line in mine.splitlines())
        task = only_task(bench)
        assert task.values.verify.command == "python manage.py test --noinput"
        assert task.why_skipped() is None


def test_a_validated_task_stays_valid_and_new_ones_carry_the_recipe(bench, monkeypatch):
    """A project with no manifest has nothing to install, so that its tests start quickly."""
    before = bench.config(environment="auto").read_text()
    old = bench.task("old")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    env = {"MODE": "test"}
    bench.repo.commit({WORKFLOW: workflow({"run": "pytest", "env": env})})
    new = bench.folder / "tasks" / bench.repo.commit(FIX, SUMS)[:8] / "task.yaml"

    result = harvest(bench, "--count=2")

    assert result.exit_code == 0, result.output
    assert (bench.folder / "config.yaml").read_text() == before
    assert [bench.read_task(file).why_skipped() for file in (old, new)] == [None, None]
    assert bench.read_task(new).environment.env == {"MODE": "test"}


def test_a_task_that_carries_the_recipe_keeps_its_services(bench):
    bench.config(environment={"auto": True, "services": ["postgres"], "timeout": "9m"})
    with_recipe = Bench.at(bench.folder)
    bench.config(environment="auto")
    bench.repo.commit(FIX, SUMS)

    created = create_task(with_recipe, fix_of_commit(with_recipe, "HEAD"), TaskOverrides())

    assert bench.read_task(created.task.file).environment == with_recipe.config.environment.spec()


def test_a_recipe_that_does_not_work_stops_the_harvest_with_cause_log_and_key(bench, yb):  # noqa: F811
    bench.config(verify={"command": f"{PYTEST} {{tests}}"})
    bench.repo.commit(FIX, SUMS)
    bench.repo.commit({"calc.py": "import not_installed_here\n"})

    result = harvest(bench)

    error = result.output.partition("error: the project's tests do not run on HEAD")[2]
    assert "No module named 'not_installed_here'" in error.splitlines()[0]
    assert "Set environment.setup in .ber/bench/config.yaml" in error
    log = error.partition("The whole log: ")[2].splitlines()[0]
    assert "not_installed_here" in Path(log).read_text()
    assert (result.exit_code, "to choose from" in result.output) == (3, False)
    bench.repo.commit({"calc.py": FIXED})
    checked = yb("environment", "--check", "--sandbox=none")
    assert (checked.code, "It works on HEAD: 2 tests passed" in checked.text) == (0, True)


@pytest.mark.parametrize(
    ("environment", "command", "code"),
    [
        ({"auto": True, "env": {"MODE": "test"}}, "sh check.sh", 0),
        ({"auto": True}, "sh check.sh", 3),
        ({"auto": True, "env": {"MODE": "test", "KEY": "${HOME}"}}, "sh check.sh", 3),
    ],
)
def test_an_agents_recipe_is_kept_only_once_it_is_proven(bench, yb, environment, command, code):  # noqa: F811
    before = bench.config(verify={"command": "false"}).read_text()
    keys = {"environment": environment, "verify": {"command": command}}
    reply = f"Here:\n```yaml\n{yaml.safe_dump(keys)}```\n"
    bench.repo.commit({"check.sh": 'test "$MODE" = test\n', "reply.md": reply})

    said = yb("environment", "--sandbox=none", "--write-recipe=command:cat reply.md")

    assert said.code == code, said.text
    assert said.text.index("takes 1 call of command") < said.text.index("The agent's recipe")
    assert (keys.items() <= config(bench).items()) == (code == 0)
    assert (bench.folder / ("config.yaml" if code else "config.yaml.orig")).read_text() == before


def test_an_agents_recipe_overwrites_no_earlier_copy_of_the_config(bench, yb):  # noqa: F811
    before = bench.config(verify={"command": "false"}).read_text()
    (bench.folder / "config.yaml.orig").write_text("the first")
    keys = {"environment": {"auto": True}, "verify": {"command": "true"}}
    bench.repo.commit({"reply.md": f"```yaml\n{yaml.safe_dump(keys)}```\n"})

    yb("environment", "--sandbox=none", "--write-recipe=command:cat reply.md")

    copies = sorted(bench.folder.glob("config.yaml.*"))
    assert [copy.read_text() for copy in copies] == ["the first", before]


@pytest.mark.real_tools
@pytest.mark.parametrize("wanted", ["dep", "never-published"])
def test_a_real_cli_can_try_its_recipe(bench, yb, npm, model_server, use_cli, monkeypatch, wanted):  # noqa: F811
    """It starts with what the failed recipe installed, or with nothing if that was what failed."""
    require_backend("bubblewrap", monkeypatch)
    npm.publish("undeclared", "7.0.0")
    test = "const test = require('node:test');\ntest('a', () => { require('undeclared'); });\n"
    manifest = json.dumps({"name": "app", "dependencies": {wanted: "1.0.0"}})
    bench.repo.commit({"package.json": manifest, "a.test.js": test})
    install = "rm package.json && npm install --no-save undeclared"
    keys = {"environment": {"setup": install}, "verify": {"command": "node --test {tests}"}}
    trial = f"echo had $(ls node_modules).; {install} && node --test a.test.js && echo $((6 * 7))!"
    model_server.script(Run(trial), Say(f"```yaml\n{yaml.safe_dump(keys)}```"))
    use_cli("codex")

    said = yb("environment", "--write-recipe=codex")

    assert (said.code, config(bench)["verify"]) == (0, keys["verify"]), said.text
    seen = model_server.requests[-1].text
    assert ("had dep." in seen, "42!" in seen) == (wanted == "dep", True)


def test_a_slow_suite_is_found_out_once_while_the_work_is_shown(bench, tmp_path, monkeypatch):
    monkeypatch.setattr("pytest_youbencha.cli.task.common._SECONDS_BETWEEN_REPORTS", 0.2)
    script = f'[ $# = 0 ] && echo >> {tmp_path}/whole && sleep 600\n{PYTEST} "$@"\n'
    bench.config(verify={"command": "sh check.sh {tests}"}, harvest={"max_suite_time": "3s"})
    bench.repo.commit({"check.sh": script})
    bench.repo.commit(FIX, SUMS)

    result = harvest(bench)

    assert only_task(bench).values.verify.command == "sh check.sh tests/test_calc.py"
    assert (tmp_path / "whole").read_text() == "\n"
    assert ": running the tests with the fix (" in result.output


@pytest.mark.real_tools
def test_a_fix_of_the_source_and_a_jest_snapshot_alone_is_valid(bench):
    jest = TESTS / "jest-mocha/node_modules/.bin/jest"
    if not jest.exists():
        missing("run `npm install` in tests/jest-mocha")

    def answering(number):
        header = "// Jest Snapshot v1, https://jestjs.io/docs/snapshot-testing\n\n"
        snapshot = f"{header}exports[`answer 1`] = `{number}`;\n"
        return {"lib.js": f"exports.n = {number};\n", "__snapshots__/lib.test.js.snap": snapshot}

    test = "test('answer', () => { expect(require('./lib').n).toMatchSnapshot(); });\n"
    manifest = json.dumps({"devDependencies": {"jest": "*"}})
    bench.repo.commit({"package.json": manifest, "lib.test.js": test, **answering(41)})
    command = f"--command={jest} {{tests}}"
    bench.yb("create", "--commit", bench.repo.commit(answering(42)), command)

    result = bench.yb("validate", "--sandbox=none", "--repeat=1")

    assert (result.exit_code, only_task(bench).why_skipped()) == (0, None), result.output
    assert only_task(bench).values.verify.command == f"{jest} lib.test.js"


def test_tests_that_need_a_browser_are_passed_over_before_any_build(bench):
    spec = "import { test } from '@playwright/test'\ntest('logs in', async () => {})\n"
    bench.repo.commit({"web/playwright.config.ts": ""})
    bench.repo.commit({"web/app.ts": "login()\n", "web/tests/login.spec.ts": spec})
    bench.repo.commit({**FIX, "web/tests/login.spec.ts": spec * 2})

    mixed, browser = scan(Bench.at(bench.folder), "HEAD", Limits())[:2]

    assert (mixed.rejection, "Playwright" in browser.rejection) == (None, True)


def test_a_blobless_clone_gets_a_remedy_that_works(bench, tmp_path, monkeypatch):
    bench.repo.commit(FIX, SUMS)
    bench.repo.git("config", "uploadpack.allowFilter", "true")
    clone = tmp_path / "blobless"
    subprocess.check_call(["git", "clone", "-q", "--filter=blob:none", bench.path.as_uri(), clone])
    monkeypatch.chdir(clone)
    blobless = BenchProject(clone)

    refused = blobless.yb("scan")

    assert (refused.exit_code, "this is a partial clone" in refused.output) == (2, True)
    subprocess.check_call(refused.output.split("`")[1].split())
    assert blobless.yb("scan").exit_code == 0


class TestFinding:
    def test_services_variables_folder_and_migrations_are_followed_through_scripts(self):
        steps = [
            {"run": "docker compose up -d db"},
            {"run": "uv run bash prestart.sh", "working-directory": "api"},
            {"run": "uv run bash test.sh", "working-directory": "api"},
        ]
        compose = {"db": {"image": "postgres:18", "environment": ["POSTGRES_DB=app"]}}
        env = {"TOKEN": "${{ secrets.TOKEN }}", "FORCE_COLOR": 1, "DEBUG": True}
        files = {
            WORKFLOW: workflow(*steps, env=env),
            "compose.yml": yaml.safe_dump({"services": compose | {"cache": {"image": "redis"}}}),
            ".env": "WORD=secret\nDATABASE_URL=postgresql://me:${WORD}@localhost/app\n",
            "api/pyproject.toml": "",
            "api/prestart.sh": "alembic upgrade head\n",
            "api/test.sh": "MODE=test coverage run -m pytest -x --cov app tests/\n",
            "api/app/main.py": "",
            "api/tests/test_a.py": "",
        }

        recipe = recipes(files_of(files), ["api/tests/test_a.py"])[0]

        assert recipe.verify == ProjectVerify(
            command="cd api && python -m pytest {tests}",
            all_tests="tests/",
            setup=["cd api && bash prestart.sh"],
        )
        url = "postgresql://me:secret@localhost/app"
        assert recipe.environment == {
            "services": ["postgres"],
            "env": {"DATABASE_URL": url, "POSTGRES_DB": "app", "DEBUG": "true", "MODE": "test"},
        }

    def test_a_job_for_other_tests_is_passed_over(self):
        steps = {"browser": "pytest browser/", "unit": "tox -e py"}
        jobs = {name: {"steps": [{"run": code}]} for name, code in steps.items()}
        tox = "[tool.tox.env.py]\ncommands = [['pytest', 'shop']]\n"
        files = {WORKFLOW: yaml.safe_dump({"jobs": jobs}), "pyproject.toml": tox}
        files |= {"browser/test_a.py": "", "shop/test_b.py": ""}

        found = recipes(files_of(files), ["shop/test_b.py"])

        assert [recipe.verify.all_tests for recipe in found] == ["shop", ""]

    def test_the_tests_get_the_git_identity_of_their_job(self):
        steps = ["git config --global user.name 'A Robot'", "git config --global http.proxy a:1"]
        text = workflow(*({"run": code} for code in (*steps, "pytest")))

        recipe = recipes(files_of({WORKFLOW: text, "setup.py": ""}), ["test_a.py"])[0]

        code = " && ".join([*recipe.verify.setup, "git config --global --list"])
        assert subprocess.check_output(code, shell=True, text=True) == "user.name=A Robot\n"

    def test_of_a_matrix_the_row_is_taken_that_needs_no_server(self):
        text = workflow(
            {"if": "matrix.db == 'mysql'", "run": "sudo systemctl start mysql"},
            {"run": "pip install pytest\npytest", "env": {"DB": "${{ matrix.db }}"}},
            strategy={"matrix": {"db": ["mysql", "sqlite"]}},
        )

        recipe = recipes(files_of({WORKFLOW: text, "setup.py": ""}), ["test_a.py"])[0]

        assert recipe.environment == {"env": {"DB": "sqlite"}}

    @pytest.mark.parametrize(
        "files",
        [
            {"AGENTS.md": "Run `pytest --ds=app.testing tests/test_a.py`.", WORKFLOW: "{ not yaml"},
            {".gitlab-ci.yml": "test:\n  script: [pytest --ds=app.testing, !reference [.a, b]]"},
            {
                WORKFLOW: workflow({"run": "make test"}),
                "Makefile": "test:\n\t@python -m pytest --ds=app.testing\n",
            },
        ],
    )
    def test_other_places(self, files):
        files = files_of({"setup.py": "", "tests/test_a.py": "", **files})

        verify = recipes(files, ["tests/test_a.py"])[0].verify

        assert verify == ProjectVerify(command="python -m pytest --ds=app.testing {tests}")

    def test_the_script_that_ci_runs_is_taken_and_then_its_build(self):
        scripts = {"test": "vitest", "test:ci": "yarn unit", "unit": "vitest --project unit"}
        steps = ["yarn add build", "yarn build:docs", "yarn release:build", "yarn test:ci"]
        files = {"package.json": json.dumps({"scripts": scripts})}
        files[WORKFLOW] = workflow(*({"run": step} for step in steps))

        first, second, *_ = recipes(files_of(files), ["a.test.ts"])

        assert first.verify == ProjectVerify(command="vitest run --project unit {tests}")
        assert (first.environment, second.environment) == ({}, {"build": ["yarn release:build"]})

    def test_a_workspace_runs_vitest_from_the_root_if_its_ci_does(self):
        manifest = json.dumps({"name": "a", "scripts": {"test": "vitest run"}})
        files = {"package.json": manifest, "packages/a/package.json": manifest}
        files[WORKFLOW] = workflow({"run": "pnpm test"})
        tests = ["packages/a/a.test.ts"]

        verify = recipes(files_of(files), tests)[0].verify

        found = commands.of_recipe(verify, files_of(files), tests)
        assert (found.whole, found.hidden) == ("vitest run", "vitest run packages/a/a.test.ts")


@pytest.mark.parametrize(
    ("command", "test", "hidden"),
    [
        ("cd api && pytest {tests}", "api/tests/test_a.py", "cd api && pytest tests/test_a.py"),
        (
            "python api/manage.py test {tests}",
            "api/a/tests.py",
            "python api/manage.py test a.tests",
        ),
        ("go test {tests}", "pkg/a_test.go", "go test ./pkg"),
        ("cd api && pytest {tests}", "web/test_a.py", None),
        ("pytest {tests}", "web/a.test.ts", None),
        ("python manage.py test {tests}", "a/tests.py", None),
        ("vitest run {tests}", "a.test.ts", None),
    ],
)
def test_a_recipe_names_tests_as_its_runner_does_for_the_commits_that_it_fits(
    command, test, hidden
):
    files = files_of({"api/manage.py": "", "package.json": '{"devDependencies": {"jest": "1"}}'})

    found = commands.of_recipe(ProjectVerify(command=command), files, [test])

    assert (found and found.hidden) == hidden


@pytest.mark.parametrize("names_its_settings", [True, False])
def test_djangos_settings_are_found_where_manage_py_names_none(tmp_path, names_its_settings):
    default = "os.environ['DJANGO_SETTINGS_MODULE'] = 'shop.settings.dev'\n"
    manage = (
        f"import os, sys\n{default * names_its_settings}"
        "from django.core.management import execute_from_command_line\n"
        "execute_from_command_line(sys.argv)\n"
    )
    test = (
        "import unittest\nfrom django.conf import settings\n"
        "class Shop(unittest.TestCase):\n    def test_it(self): print(settings.KIND)\n"
    )
    files = {"requirements.txt": "django\n", "manage.py": manage, "shop/__init__.py": ""}
    files |= {f"shop/settings/{kind}.py": f"KIND = {kind!r}\n" for kind in ("dev", "test")}
    files |= {"shop/tests.py": test}
    write_files(tmp_path, files)

    command = commands.in_environment(files_of(files), ["shop/tests.py"]).hidden

    words = [sys.executable, *command.split()[1:]]
    ran = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert ("dev" if names_its_settings else "test") in ran.stdout.splitlines()


@pytest.mark.real_tools
@pytest.mark.parametrize(
    ("runner", "folder", "settings"),
    [
        ("jest", "jest-mocha", "collectCoverage: true, coverageThreshold: {global: {lines: 100}}"),
        ("vitest", "vitest", "test: {globals: true, coverage: {enabled: true}}"),
    ],
)
def test_coverage_that_a_runners_settings_demand_is_left_out(tmp_path, runner, folder, settings):
    programs = Path(__file__).parents[1] / folder / "node_modules/.bin"
    if not programs.exists():
        missing(f"{runner} is not installed: run `npm install` in tests/{folder}")
    files = {
        "package.json": json.dumps({"devDependencies": {runner: "*"}}),
        f"{runner}.config.js": f"module.exports = {{{settings}}};",
        "sum.js": "exports.unused = () => {\n  return 1;\n};\n",
        "a.test.js": "test('loads', () => { require('./sum.js'); });",
    }
    write_files(tmp_path, files)

    command = commands.in_environment(files_of(files), ["a.test.js"]).hidden

    with_coverage = " ".join(word for word in command.split() if "coverage" not in word)
    runs = [
        subprocess.run(
            f"{programs}/{code}", shell=True, cwd=tmp_path, capture_output=True, input=b""
        )
        for code in (command, with_coverage)
    ]
    assert [run.returncode for run in runs] == [0, 1], runs[0].stderr
