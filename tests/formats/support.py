"""Suites written as text and read without pytest."""

import textwrap

import pytest

from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.formats.suite import SuiteFormat
from pytest_youbencha.options import Options
from pytest_youbencha.planning.planner import Planner
from tests.support.repos import write_files

REPO = "repo: https://example.org/shop.git\n"
AGENT = "agent: {type: copilot-cli, config: {prompt: Do it.}}\n"
CHECKS = "evaluators: [git-diff]\n"


def whole(fragment=""):
    """A fragment, on its own lines, and after it the required keys that it lacks."""
    text = textwrap.dedent(fragment).strip("\n") + "\n"
    lacking = (line for line in (REPO, AGENT, CHECKS) if f"\n{line.split()[0]}" not in f"\n{text}")
    return text + "".join(lacking)


class Folder:
    def __init__(self, path):
        self.path = path
        self.file = path / "auth" / "suite.yaml"

    def write(self, files):
        write_files(self.path, files)

    def read(self, path=None, *, defaults=None, **options):
        options = Options(self.path, self.path).given(options, defaults or {})
        return Planner(options).plan(SuiteFormat(path or self.file, options))

    def load(self, fragment="", **options):
        self.write({self.file: whole(fragment)})
        return self.read(**options)

    def trial(self, fragment="", **options):
        """The only trial of a suite that draws no warning."""
        loaded = self.load(fragment, **options)
        assert loaded.warnings == []
        [trial] = loaded.trials
        return trial

    def task(self, fragment="", **options):
        return self.trial(fragment, **options).task

    def ids(self, fragment, **options):
        return [trial.setup.id for trial in self.load(fragment, **options).trials]

    def error(self, fragment=None, **options):
        """For a fragment, or for the file as it is."""
        with pytest.raises(ConfigError) as raised:
            self.read(**options) if fragment is None else self.load(fragment, **options)
        return raised.value.message


def collected(project, *args):
    """The ids that pytest lists."""
    done = project.run("--collect-only", "-q", *args, path=None)
    return [line for line in done.outlines if "::" in line and " " not in line.partition("::")[2]]
