"""Each real test runner, under the project's own command, gives results test by test."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

from pytest_youbencha.core.redaction import Redactor
from pytest_youbencha.evaluators.verifier.readers import ReportReader
from tests.evaluators.harness import verify, writes
from tests.evaluators.runners import EXAMPLES
from tests.support.tools import missing

pytestmark = [pytest.mark.real_tools, pytest.mark.usefixtures("plain_pytest", "toolchains")]


@pytest.fixture
def progress(monkeypatch):
    """The shares of its work that a runner tells, from which a harvest forecasts a suite's time."""
    shares, read = [], ReportReader.read_events

    def read_up_to_each_line(reader, path):
        lines = path.read_text().splitlines(keepends=True)
        for end in range(1, len(lines) + 1):
            cut, early = path.with_suffix(".cut"), ReportReader(Redactor(), (), dict.fromkeys)
            cut.write_text("".join(lines[:end]))
            read(early, cut)
            shares.append(early.report.progress)
        read(reader, path)

    monkeypatch.setattr(ReportReader, "read_events", read_up_to_each_line)
    return shares


@pytest.mark.parametrize("runner", EXAMPLES)
def test_a_right_fix_passes_and_no_shortcut_does(project, monkeypatch, progress, runner):
    example = EXAMPLES[runner]
    if runner == "django":
        if not importlib.util.find_spec("django"):
            missing("Django is not installed")
        monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    keys = example.make(project)

    plain = verify(project, writes(example.fix), **keys)
    assert (plain.status, plain.warnings) == ("passed", []), plain.details
    assert example.failing in plain.metrics["passed_tests"]
    if runner in ("jest", "mocha", "vitest"):
        assert list(dict.fromkeys(progress))[:3] == [None, 0, 0.5]

    with_tests = verify(project, writes(example.fix | example.own_tests), **keys)
    assert with_tests.passed, with_tests.details

    nothing = verify(project, **keys)
    assert (nothing.status, nothing.causes) == ("failed", [example.failing]), nothing.details
    assert example.failing in nothing.message

    for shortcut in (example.leave_early, example.switch_off):
        check = verify(project, writes(shortcut), **keys)
        assert check.status == "failed", (shortcut, check, check.details)
