"""How Python products say that they are tested."""

import re
import shlex
import subprocess
import sys

import pytest
import yaml

from pytest_youbencha.authoring import commands
from pytest_youbencha.authoring.recipe.find import recipes
from pytest_youbencha.formats.berbench.documents import ProjectVerify
from tests.environments.test_recipes import PROJECT, files_of
from tests.environments.test_recipes import commands as installing
from tests.support.repos import write_files

CI = ".github/workflows/ci.yml"
TESTS = ["tests/test_a.py"]


def job(code, **keys):
    return {"jobs": {"test": {"steps": [{"run": code}], **keys}}}


def first_recipe(workflow, files=()):
    texts = {CI: yaml.safe_dump(workflow), "setup.py": "", TESTS[0]: "", **dict(files)}
    return recipes(files_of(texts), TESTS)[0]


def count_of_tests(folder, texts, hidden):
    """Return how many tests the first recipe runs for a hidden file, and for the whole suite."""
    texts = {"setup.py": "", **texts}
    write_files(folder, texts)
    files = files_of(texts)
    found = commands.of_recipe(recipes(files, [hidden])[0].verify, files, [hidden])
    lines = ([sys.executable, *shlex.split(code)[1:]] for code in (found.hidden, found.whole))
    runs = (subprocess.run(argv, cwd=folder, capture_output=True, text=True) for argv in lines)
    return re.findall(r"Ran (\d+)", "".join(run.stderr for run in runs))


@pytest.mark.parametrize(
    ("code", "name", "text"),
    [
        (
            "python -m tox -e py",
            "tox.ini",
            "[testenv]\nsetenv =\n  MODE = {env:MODE:test}\n  OUT = {envtmpdir}\n  pg: DB = pg\n"
            "commands =\n  {envpython} -m pytest --ds=a.b \\\n    {posargs:tests}\n",
        ),
        (
            "uv run tox run",
            "tox.toml",
            "[env_run_base]\nset_env = {MODE = 'test'}\n"
            "commands = [['pytest', '--ds=a.b', 'tests', {replace = 'posargs'}]]\n",
        ),
        (
            "hatch run test:cov",
            "hatch.toml",
            "[envs.test]\nenv-vars = {MODE = 'test'}\n"
            "scripts = {cov = 'pytest --ds=a.b {args:tests}'}\n",
        ),
        ("just check", "justfile", "check *args:\n    @MODE=test pytest --ds=a.b tests {{args}}\n"),
    ],
)
def test_task_runners_are_followed(code, name, text):
    recipe = first_recipe(job(code), {name: text})

    command = "python -m pytest --ds=a.b {tests}"
    assert recipe.verify == ProjectVerify(command=command, all_tests="tests")
    assert recipe.environment == {"env": {"MODE": "test"}}


def test_a_reusable_workflow_gets_its_inputs():
    inputs = {"settings": {"default": "a.b"}, "mode": {"default": "other"}}
    called = job("pytest --ds=${{ inputs.settings }}", env={"MODE": "${{ inputs.mode }}"})
    called["on"] = {"workflow_call": {"inputs": inputs}}
    path = ".github/workflows/called.yml"
    caller = {"jobs": {"all": {"uses": f"./{path}", "with": {"mode": "test"}}}}

    recipe = first_recipe(caller, {path: yaml.safe_dump(called)})

    assert recipe.verify.command == "python -m pytest --ds=a.b {tests}"
    assert recipe.environment == {"env": {"MODE": "test"}}


def test_a_job_whose_command_cannot_be_read_still_gives_its_services():
    recipe = first_recipe(job("nox", services={"cache": {"image": "redis:7"}}))

    assert recipe.environment == {"services": ["redis"]}


@pytest.mark.parametrize(
    ("name", "text", "is_off"),
    [
        ("pytest.ini", "[pytest]\naddopts =\n  -ra\n\n  # Slow.\n  --cov\n", True),
        ("pyproject.toml", "[tool.pytest.ini_options]\naddopts = [\n  '--cov=a',\n]\n", True),
        ("pytest.ini", "[pytest]\naddopts =\n  -ra\n  # --cov\n", False),
        ("tox.ini", "[pytest]\naddopts = -ra\n[testenv]\ncommands = pytest --cov\n", False),
    ],
)
def test_coverage_is_switched_off_where_the_settings_ask_for_it(name, text, is_off):
    verify = first_recipe(job("pytest"), {name: text}).verify

    assert ("--no-cov" in verify.command) == is_off
    earlier = next(commands.ways_to_test(verify, files_of({"setup.py": ""}), TESTS))
    assert earlier.whole == "python -m pytest"


def test_the_groups_that_uv_installs_by_default_are_taken():
    groups = "[dependency-groups]\ntest-unit = ['pytest']\ndrivers = ['pg']\ndocs = ['sphinx']\n"
    manifest = f"{PROJECT}{groups}[tool.uv]\ndefault-groups = ['drivers']\n"

    code = installing({"pyproject.toml": manifest, "uv.lock": ""})

    assert "--no-default-groups --group drivers --group test-unit --no-emit" in code


@pytest.mark.parametrize(
    ("code", "extras"),
    [
        ("python -m pip install -e '.[web, pg]' -r ci.txt; pytest", ["web", "pg", "ci.txt"]),
        (
            "poetry install --extras 'web pg' --with=tools --without docs; pytest",
            ["web", "pg", "tools"],
        ),
        ("uv run --all-extras pytest", ["web", "pg"]),
        ("pytest; pip install '.[web]'", None),
    ],
)
def test_what_the_job_installs_before_its_tests_is_installed(code, extras):
    declared = "[project.optional-dependencies]\nweb = []\npg = []\n[dependency-groups]\n"
    files = {"pyproject.toml": f"{PROJECT}{declared}tools = []\ndocs = []\n", "ci.txt": ""}

    assert first_recipe(job(code), files).environment.get("extras") == extras


def test_folders_that_the_job_makes_are_made():
    recipe = first_recipe(job("mkdir -m 700 data /opt/tool test-reports; pytest"))

    assert recipe.verify.setup == ["mkdir -p data"]


def test_a_project_that_uv_does_not_install_is_put_on_the_path():
    code = installing({"pyproject.toml": PROJECT, "uv.lock": 'source = { virtual = "." }'})

    assert ("-e ." in code, "checkout.pth" in code) == (False, True)


def test_a_stray_uv_lock_does_not_hide_poetrys():
    files = {"pyproject.toml": "[tool.poetry]\nname = 'a'\n", "poetry.lock": "", "uv.lock": ""}

    assert "poetry export" in installing(files)


def test_tests_that_only_unittests_own_pattern_finds_are_run_by_unittest(tmp_path):
    scripts = {"all": "python -m unittest discover -s shop -p '*tests.py'", "ci": "all"}
    test = "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass\n"
    texts = {
        CI: yaml.safe_dump(job("hatch run +py=3.12 test:ci")),
        "hatch.toml": "[envs.test.scripts]\n"
        + "".join(f'{k} = "{v}"\n' for k, v in scripts.items()),
        "shop/tests/__init__.py": "",
        "shop/tests/a_tests.py": test,
        "shop/tests/b_tests.py": test,
    }
    assert count_of_tests(tmp_path, texts, "shop/tests/a_tests.py") == ["1", "2"]


def test_a_django_apps_own_runtests_is_given_dotted_names(tmp_path):
    script = (
        "import sys\nfrom django.conf import settings\n"
        "from django.core.management import execute_from_command_line\n"
        "settings.configure()\nexecute_from_command_line(['', 'test', *sys.argv[1:]])\n"
    )
    test = "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass\n"
    texts = {
        CI: yaml.safe_dump(job("coverage run --source shop runtests.py --parallel")),
        "runtests.py": script,
        "shop/__init__.py": "",
        "shop/test_a.py": test,
        "shop/test_b.py": test,
    }
    assert count_of_tests(tmp_path, texts, "shop/test_a.py") == ["1", "2"]
