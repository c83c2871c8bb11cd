"""A runner's own words tell a broken environment from a failing test."""

import pytest

from pytest_youbencha.evaluators.verifier.report import MISSING_DEPENDENCY


@pytest.mark.parametrize(
    "output",
    [
        "ModuleNotFoundError: No module named 'absent'",
        "Error: Cannot find module 'absent'",
        "sh: 1: absent: not found",
        "bash: absent: command not found",
        "zsh: command not found: absent",
        "E       fixture 'mocker' not found",
        "error: no matching package named `absent` found",
        "a.go:3:8: no required module provides package example.com/absent",
        "a.go:3:8: missing go.sum entry for module providing package example.com/absent",
        "[ERROR] Could not resolve dependencies for project a:b:jar:1",
    ],
)
def test_something_that_is_not_installed_is_recognised(output):
    assert MISSING_DEPENDENCY.search(output)


@pytest.mark.parametrize(
    "output",
    [
        "AssertionError: assert 'page not found' == 'ok'",
        "curl: (6) Could not resolve host: example.com",
        "KeyError: 'module'",
    ],
)
def test_a_failing_test_is_not_taken_for_one(output):
    assert not MISSING_DEPENDENCY.search(output)
