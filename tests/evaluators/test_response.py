"""`response`: patterns in the agent's final message."""

import pytest

from pytest_youbencha.core.errors import ConfigError
from tests.evaluators.harness import load, only_check

REVIEW = r"printf 'Found an SQL injection in db.py.\r\nVerdict: reject\r\n'"


def test_a_review_that_changes_nothing_passes_on_its_message(project):
    config = {"matches": ["(?i)sql injection", "^Verdict: reject$"], "not_matches": "LGTM"}
    check = only_check(project, "response", config, REVIEW)
    assert (check.status, check.message) == ("passed", "the message meets 3 patterns")


def test_a_failure_names_each_pattern_and_shows_the_message(project):
    config = {"matches": ["db.py", "overflow"], "not_matches": "reject"}
    check = only_check(project, "response", config, REVIEW)
    assert check.status == "failed"
    assert check.message == "the message does not match /overflow/; matches /reject/, and must not"
    assert check.details == ["Found an SQL injection in db.py.", "Verdict: reject"]


def test_the_prompt_and_stderr_are_no_part_of_the_message(project):
    check = only_check(project, "response", {"matches": "Do the task"}, "cat >&2")
    assert (check.status, check.details) == ("failed", ["(the message is empty)"])


@pytest.mark.parametrize(
    ("config", "status"), [({"not_matches": "LGTM"}, "error"), ({"matches": "^9$"}, "passed")]
)
def test_text_that_was_too_long_to_keep_is_not_taken_as_absent(project, config, status):
    talk = "echo LGTM; yes 9 | head -c 3000000"
    assert only_check(project, "response", config, talk).status == status


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({}, "nothing to check"),
        ({"matches": "add("}, "not a regular"),
        ({"matches": [""]}, "empty"),
    ],
)
def test_a_check_that_could_not_work_is_refused_with_its_line(project, config, words):
    with pytest.raises(ConfigError, match=rf"suite\.yaml:\d+.*{words}"):
        load(project, evaluators=[{"name": "response", "config": config}])
