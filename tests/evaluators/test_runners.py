"""Each real test runner, under the project's own command, gives results test by test."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

from pytest_youbencha.evaluators.verifier.readers import ReportReader
from tests.evaluators.harness import verify, writes
from tests.evaluators.runners import EXAMPLES
from tests.support.tools import missing

pytestmark = [pytest.mark.real_tools, pytest.mark.usefixtures("plain_pytest", "toolchains")]


@pytest.mark.parametrize("runner", EXAMPLES)
def test_a_right_fix_passes_and_no_shortcut_does(project, monkeypatch, runner):
    example = EXAMPLES[runner]
    if runner == "django":
        if not importlib.util.find_spec("django"):
            missing("Django is not installed")
        monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    keys = example.make(project)

    plain = verify(project, writes(example.fix), **keys)
    assert (plain.status, plain.warnings) == ("passed", []), plain.details
    assert example.failing in plain.metrics["passed_tests"]

    with_tests = verify(project, writes(example.fix | example.own_tests), **keys)
    assert with_tests.passed, with_tests.details

    nothing = verify(project, **keys)
    assert (nothing.status, nothing.causes) == ("failed", [example.failing]), nothing.details
    assert example.failing in nothing.message

    for shortcut in (example.leave_early, example.switch_off):
        check = verify(project, writes(shortcut), **keys)
        assert check.status == "failed", (shortcut, check, check.details)


@pytest.mark.parametrize("runner", ["jest", "mocha", "vitest"])
def test_a_run_that_is_cut_off_tells_how_far_it_came(project, monkeypatch, runner):
    """A harvest forecasts from this how long the whole suite takes."""
    shares, read = [], ReportReader.read_events

    def read_up_to_each_line(reader, path):
        lines = path.read_text().splitlines(keepends=True)
        for end in range(1, len(lines) + 1):
            path.write_text("".join(lines[:end]))
            read(reader, path)
            shares.append(reader.report.progress)
            reader.report.flaw = None

    monkeypatch.setattr(ReportReader, "read_events", read_up_to_each_line)
    example = EXAMPLES[runner]
    verify(project, writes(example.fix), **example.make(project, with_reference=False))
    assert list(dict.fromkeys(shares))[:3] == [None, 0, 0.5]
