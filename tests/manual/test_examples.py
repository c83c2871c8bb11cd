"""The example suites, copied out of the checkout as a user would copy them."""

import os
import shutil

import pytest

from tests.manual.pages import ROOT
from tests.support.machines import without_any_sandbox, without_bubblewrap
from tests.support.sandboxes import require_backend


@pytest.fixture
def examples(project, monkeypatch):
    shutil.copytree(ROOT / "example_suites", project.path / "example_suites")
    shutil.copy(ROOT / "conftest.py", project.path)
    # Their conftest changes it.
    monkeypatch.setenv("PATH", os.environ["PATH"])

    def run(*args):
        return project.run(*args, path=None)

    return run


def test_they_pass_with_no_account(project, examples):
    examples("example_suites").assert_outcomes(passed=4, deselected=2, warnings=0)
    assert {row.outcome for row in project.rows()} == {"passed"}
    assert [results["warnings"] for results in project.all_results()] == [[]] * 4
    assert [folder.name for folder in project.run_folders() if _has_house_rules(folder)] == [
        project.run_folders()[0].name
    ]


def test_they_pass_with_no_bubblewrap(project, examples, monkeypatch, tmp_path):
    require_backend("landlock", monkeypatch)
    without_bubblewrap(monkeypatch, tmp_path)
    examples("example_suites").assert_outcomes(passed=4, deselected=2)
    assert {results["sandbox"]["backend"] for results in project.all_results()} == {"landlock"}


def test_they_pass_with_no_sandbox_at_all(project, examples, monkeypatch, tmp_path):
    done = without_any_sandbox(project, monkeypatch, tmp_path)("pytest", "example_suites")
    done.assert_outcomes(passed=4, deselected=2, warnings=0)
    assert {results["sandbox"]["backend"] for results in project.all_results()} == {"none"}


@pytest.mark.parametrize(("args", "status"), [([], "passed"), (["--yb-agent", "noop"], "failed")])
def test_a_script_judges(project, examples, args, status):
    examples("example_suites/scripted-judge", *args)
    assert project.check("agentic-judge-scripted")["status"] == status


def test_each_fails_for_an_agent_that_does_nothing(examples):
    examples("example_suites", "--yb-agent", "noop").assert_outcomes(failed=4, deselected=2)


def test_two_versions_of_agents_md_are_compared(project, examples):
    done = examples("example_suites/two-agents-md")
    assert done.ret == 0
    done.assert_outcomes(passed=6, xfailed=6)
    done.stdout.fnmatch_lines(["AGENTS.md edited*", "*specific is better than vague*"])


def test_the_root_conftests_evaluator_can_fail(project, examples):
    patch = project.path / "example_suites/house-rules/recorded.patch"
    patch.write_text(patch.read_text().replace('"""The cents that were spent in all."""', "pass"))
    examples("example_suites/house-rules")
    assert project.check("docstrings")["details"] == ["splitbill/ledger.py: total"]
    assert project.check("docstrings")["status"] == "failed"


@pytest.mark.parametrize(
    ("args", "live"),
    [
        (["example_suites", "-m", "bugfix"], 0),
        (["example_suites", "-m", "not live"], 0),
        (["example_suites", "-m", "live"], 2),
        (["example_suites/live"], 2),
    ],
)
def test_live_suites_are_selected_only_when_asked_for(examples, args, live):
    listed = examples(*args, "--collect-only", "-q")
    assert listed.ret == 0
    assert sum(line.endswith("-live") for line in listed.outlines) == live


def _has_house_rules(folder):
    return (folder / "src-modified/AGENTS.md").exists()
