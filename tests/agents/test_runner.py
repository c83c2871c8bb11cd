"""Whatever ends a call, what it used is kept."""

from types import SimpleNamespace

import pytest

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.agents.runner import run_agent
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.trial import AgentSpec
from pytest_youbencha.core.usage import Usage
from pytest_youbencha.results.transcript import AgentResult, Fault
from tests.agents.bench import adapter


class RateLimited(Agent):
    name = "limited"

    def __init__(self):
        super().__init__(AgentSpec(self.name))
        self.allowances = []

    def run(self, job):
        self.allowances.append(job.max_cost_usd)
        return AgentResult(usage=Usage(reported_usd=2.0), fault=Fault(Failure.RATE_LIMIT, "429"))


@pytest.mark.parametrize(
    ("trouble", "failure"),
    [
        (KeyboardInterrupt(), Failure.INTERRUPTED),
        (TrialError(Failure.PRE_HOOK, "it failed this time"), Failure.PRE_HOOK),
    ],
)
def test_trouble_between_two_tries_does_not_lose_the_first(bench, trouble, failure):
    def start_over():
        raise trouble

    result = run_agent(RateLimited(), bench.job(), start_over)

    assert (result.fault.kind, result.spend.usd) == (failure, 2)
    assert (bench.output / "prompt.md").exists()


def test_a_retry_gets_only_what_is_left_of_the_budget(bench):
    agent = RateLimited()
    result = run_agent(agent, bench.job(max_cost_usd=3.0), lambda: None)
    assert (agent.allowances, result.spend.usd) == ([3, 1], 4)


def test_an_agent_that_prints_too_much_is_stopped_and_its_usage_is_a_lower_bound(
    bench, monkeypatch
):
    monkeypatch.setattr("pytest_youbencha.sandbox.processes.output.MAX_OUTPUT_BYTES", 1 << 20)
    script = """echo '{"cost_usd": 2}' > "$YB_USAGE_FILE"; yes"""

    result = bench.run(adapter("command", config={"command": script}))

    assert (result.fault.kind, result.timed_out) == (Failure.LIMIT, False)
    assert (result.spend.usd, result.spend.known_usd) == (None, 2)


@pytest.mark.parametrize(("seconds", "failure"), [((90, 10), Failure.TIMEOUT), ((10, 90), None)])
def test_a_timeout_is_the_agents_only_if_failed_tries_left_it_most_of_the_time(
    bench, monkeypatch, seconds, failure
):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr("pytest_youbencha.agents.runner.time", clock)
    tries = iter(
        zip(seconds, [{"fault": Fault(Failure.SERVER, "503")}, {"timed_out": True}], strict=True)
    )

    class SlowToRecover(RateLimited):
        def run(self, job):
            took, ending = next(tries)
            clock.now += took
            return AgentResult(**ending)

    result = run_agent(SlowToRecover(), bench.job(), lambda: None)

    assert (result.timed_out, result.fault and result.fault.kind) == (True, failure)
