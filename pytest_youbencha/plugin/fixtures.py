"""The fixtures. Their work is in `handles`, which loads only when one of them is used."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_youbencha.plugin.handles import AgentRun, Checkout
    from pytest_youbencha.plugin.run_agent import RunAgent


@pytest.fixture
def workspace(request: pytest.FixtureRequest) -> "Checkout":
    """A suite's checkout, at `.path`. What a wrapper adds is part of the starting tree."""
    from pytest_youbencha.plugin.handles import checkout_of

    return checkout_of(request)


@pytest.fixture
def agent_run(request: pytest.FixtureRequest, workspace: object) -> "AgentRun":
    """A suite's agent after its work and before the checks: `.path`, `.change`, `.log`."""
    from pytest_youbencha.plugin.handles import agent_run_of

    return agent_run_of(request)


@pytest.fixture
def run_agent(request: pytest.FixtureRequest) -> Iterator["RunAgent"]:
    """Runs an agent in a Python test. It takes a suite's keys, and `prompt` and `model`."""
    from pytest_youbencha.plugin.run_agent import RunAgent

    with RunAgent(request.node) as factory:
        yield factory
