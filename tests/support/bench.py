"""A project with a `.ber/bench` folder."""

import os
import sys
from functools import cached_property
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from pytest_youbencha.authoring.editing import write_validation
from pytest_youbencha.cli.main import yb
from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.formats.berbench import fingerprint
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.evaluation import EvaluationFormat, document_to_check
from pytest_youbencha.formats.berbench.tasks import BenchTask
from pytest_youbencha.options import Options
from pytest_youbencha.planning.planner import Planner
from tests.support.repos import Repo, write_files

HEADER = "apiVersion: bench.ber.run/v1alpha1\nkind: {}\n"
SMOKE = ".ber/bench/evaluations/smoke.yaml"
PYTEST = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q"

BROKEN = "def add(a, b):\n    return a - b\n"
FIXED = "def add(a, b):\n    return a + b\n"
OLD_TEST = "from calc import add\n\n\ndef test_zero():\n    assert add(1, 0) == 1\n"
NEW_TEST = OLD_TEST + "\n\ndef test_sum_of_two():\n    assert add(1, 2) == 3\n"
START = {"calc.py": BROKEN, "tests/test_calc.py": OLD_TEST}
FIX = {"calc.py": FIXED, "tests/test_calc.py": NEW_TEST}

BY_GREP = "grep -q 'a + b' calc.py"
CHEAP_TESTS = {"tests/check.sh": f"{BY_GREP}\n"}
CHEAP_COMMAND = "sh tests/check.sh"
THEIRS = {
    "at": "2026-08-01T10:48:30Z",
    "fingerprint": "sha256:0123",
    "base_failed": True,
    "reference_passed": True,
}
"""A block as BERBench itself writes it."""

CLAUDE = {"tool": "claude-code", "model": "sonnet-5"}
PLAN_BUILD = [
    {"name": "plan", "tool": "claude-code", "model": "opus-5", "effort": "medium"},
    {"name": "build", "tool": "codex", "model": "gpt-5.6-terra", "effort": "medium"},
]


def document(kind, body):
    """`body` is YAML text or a mapping. Its first line is line 3 of the file."""
    text = body if isinstance(body, str) else yaml.safe_dump(body, sort_keys=False) if body else ""
    return HEADER.format(kind) + text


class BenchProject:
    def __init__(self, path):
        self.path = path
        self.folder = path / ".ber/bench"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.user = Path(os.environ["XDG_CONFIG_HOME"], "ber/bench")

    @cached_property
    def repo(self):
        return Repo(self.path, START)

    def write(self, name, kind, body, *, user=False):
        folder = self.user if user else self.folder
        write_files(folder, {name: document(kind, body)})
        return folder / name

    def config(self, **keys):
        return self.write("config.yaml", "Project", keys)

    def evaluation(self, *tools, **keys):
        return self.write("evaluations/smoke.yaml", "Evaluation", {**keys, "tools": list(tools)})

    def overlay(self, tool="claude-code", *, user=False, **keys):
        body = {"tool": tool, "extends": "builtin", **keys}
        return self.write(f"tools/{tool}.yaml", "Tool", body, user=user)

    def workflow(self, steps, name="plan-build", *, user=False):
        body = {"tool": name, "type": "workflow", "steps": steps}
        return self.write(f"tools/{name}.yaml", "Workflow", body, user=user)

    def task(self, name="one", *, files=(), verify=(), valid=True, **keys):
        """A task that loads. It can run only if the caller gives real commits and patches."""
        texts = {"prompt.md": "Fix it.\n", "tests.patch": "tests\n", "reference.patch": "fix\n"}
        write_files(self.folder / "tasks" / name, texts | dict(files))
        body = {
            "source": {"remote": "git@example.org:acme/widgets.git", "base_commit": "a" * 40},
            "prompt": "prompt.md",
            "verify": {"tests_patch": "tests.patch", "command": "true", **dict(verify)},
            "reference_patch": "reference.patch",
        }
        path = self.write(f"tasks/{name}/task.yaml", "Task", body | keys)
        if valid:
            self.vouch_for(path)
        return path

    def real_task(self, name="one", *, fix=None, tests=None, valid=False, **verify):
        """A task on this project's own repository."""
        files = {
            "reference.patch": self.repo.patch(fix or {"calc.py": FIXED}),
            "tests.patch": self.repo.patch(tests or {"tests/test_calc.py": NEW_TEST}),
        }
        source = {"base_commit": self.repo.git("rev-parse", "HEAD")}
        verify = {"command": f"{PYTEST} tests", "protected_paths": ["tests/"], **verify}
        return self.task(name, files=files, verify=verify, valid=valid, source=source)

    def cheap_task(self, name="one", prompt=None, **verify):
        """A valid task whose verifier starts no Python."""
        path = self.real_task(name, **{"tests": CHEAP_TESTS, "command": CHEAP_COMMAND} | verify)
        path.with_name("prompt.md").write_text(prompt or name)
        self.vouch_for(path)
        return path

    def vouch_for(self, path, backend="none"):
        """Write the block that a validation would, without running one."""
        mark = fingerprint.make(backend, self.read_task(path).inputs())
        block = {"at": "2026-01-01T00:00:00Z", "fingerprint": mark}
        write_validation(path, block | {"base_failed": "true", "reference_passed": "true"})

    def read_task(self, path):
        return BenchTask.at(path, Bench.at(self.folder))

    def options(self, *, defaults=None, **given):
        return Options(self.path, self.path).given(given, defaults or {})

    def load(self, **options):
        options = self.options(**options)
        return Planner(options).plan(EvaluationFormat(self.path / SMOKE, options))

    def setups(self, **options):
        return {trial.setup.id: trial.setup for trial in self.load(**options).trials}

    def check(self, path):
        options = self.options()
        return Planner(options).plan(document_to_check(path, options))

    def error(self, path=None, **options):
        """The message for the evaluation, or for one document."""
        with pytest.raises(ConfigError) as raised:
            self.check(path) if path else self.load(**options)
        return raised.value.message

    def yb(self, *args):
        """Run `yb task ...` in this process."""
        return CliRunner().invoke(yb, ["task", *map(str, args)], catch_exceptions=False)


@pytest.fixture
def empty(project, monkeypatch):
    """A project with an empty `.ber/bench`, and none of a CI system's forge settings."""
    for name in (
        "GITHUB_API_URL",
        "GITHUB_SERVER_URL",
        "GH_ENTERPRISE_TOKEN",
        "GITHUB_ENTERPRISE_TOKEN",
        "GITLAB_ACCESS_TOKEN",
        "CI_API_V4_URL",
        "CI_SERVER_URL",
    ):
        monkeypatch.delenv(name, raising=False)
    return BenchProject(project.path)


@pytest.fixture
def bench(empty):
    """One valid task and one setup, for tests that load and do not run."""
    empty.task()
    empty.evaluation(CLAUDE)
    return empty
