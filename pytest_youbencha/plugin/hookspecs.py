"""Hooks for conftests and other plugins."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_youbencha.agents.base import Agent
    from pytest_youbencha.evaluators.base import Evaluator
    from pytest_youbencha.results.record import TrialRecord


@pytest.hookspec
def pytest_youbencha_agents(config: pytest.Config) -> "Iterable[type[Agent]] | None":
    """Return `Agent` classes that suites may name as a `type`.

    A conftest's classes serve the suites in and below its folder. One with the name of a built-in
    replaces it.
    """


@pytest.hookspec
def pytest_youbencha_evaluators(config: pytest.Config) -> "Iterable[type[Evaluator]] | None":
    """Return `Evaluator` classes that suites may name. Conftests count as for agents."""


@pytest.hookspec
def pytest_youbencha_trial_finished(
    config: pytest.Config,
    record: "TrialRecord",
    results: dict[str, Any] | None,
    folder: Path | None,
) -> None:
    """Called once for each trial of a suite or evaluation, on the controller, however it ended.

    `results` is its `results.json` and `folder` its run folder; either is None when there is none,
    as for an invalid file. Under xdist, only the conftests that pytest loads at start-up count.
    """
