import json
from pathlib import Path

import pytest

from pytest_youbencha.results.check import Check
from pytest_youbencha.results.result import CheckResult, StepResult, TrialResult
from tests.reports.samples import original_results

RELEASED = sorted((Path(__file__).parents[1] / "fixtures/release-1.0").rglob("results.json"))


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.parents[1].name[-12:])
def test_a_released_file_is_written_back_as_it_was(path):
    written = json.loads(path.read_text())
    result = TrialResult.read(path)
    assert json.dumps(result.to_json()) == json.dumps(written)
    checks = [CheckResult.of(entry.check()).to_json() for entry in result.evaluators]
    assert checks == written["evaluators"]
    steps = [StepResult.of(s.name, s.type, s.agent_result()).to_json() for s in result.steps]
    assert steps == [step | {"warnings": []} for step in written["steps"]]


def test_keys_of_a_later_release_are_kept():
    written = json.loads(RELEASED[0].read_text())
    written["later"] = {"a": [1]}
    written["trial"]["later"] = written["evaluators"][0]["later"] = 2
    result = TrialResult.from_json(written)
    assert result.to_json() == result.cleaned(lambda value: value).to_json() == written


def test_the_original_tools_file_opens_and_gains_no_keys(tmp_path):
    path = original_results(tmp_path / "run-1", "failed")
    result = TrialResult.read(path)
    record = result.record()
    assert (record.task, record.outcome, record.run) == ("add-a-greeting", "failed", "run-1")
    assert (record.cost_usd, record.judge_cost_usd, record.lines_changed) == (None, None, 4)
    assert result.to_json() == json.loads(path.read_text())


@pytest.mark.parametrize("data", [None, [], {}, {"trial": 1}, {"evaluators": []}])
def test_other_data_is_refused(data):
    with pytest.raises(ValueError, match="validation error"):
        TrialResult.from_json(data)


def test_whatever_an_evaluator_gives_can_be_written():
    check = Check("failed", 3, {1: float("nan"), "p": Path("a")}, details=[4, "\udcff"])
    written = CheckResult.of(check).to_json()
    assert (written["message"], written["details"]) == ("3", ["4", "\\xff"])
    assert written["metrics"] == {"1": None, "p": "a"}


def test_the_original_tools_run_cannot_be_scored_again(project):
    project.suite()
    original_results(project.path / "run-1")
    done = project.run("--yb-rescore=run-1")
    done.assert_outcomes(errors=1)
    done.stdout.fnmatch_lines(["*only a run of pytest-youbencha can be scored again*"])
