"""Runs an agent or a judge: times it, prices it, and retries where that can help."""

import os
import random
import time
from collections.abc import Callable
from dataclasses import replace

from pytest_youbencha.agents.base import Agent, Job
from pytest_youbencha.agents.process import ProcessAgent
from pytest_youbencha.core.errors import MEANINGS, Failure, TrialError
from pytest_youbencha.core.folders import remove, write_atomically
from pytest_youbencha.core.usage import FREE, Spend, total
from pytest_youbencha.results.prices import price
from pytest_youbencha.results.transcript import AgentResult, Fault, now
from pytest_youbencha.sandbox import auto
from pytest_youbencha.sandbox.base import Access

MAX_TRIES = 3
DEFAULT_RETRY_SECONDS = 10.0


def run_agent(agent: Agent, job: Job, start_over: Callable[[], None]) -> AgentResult:
    """Call `agent`. After a rate limit or server fault, `start_over` cleans the tree for a retry.

    An interrupt comes back as a fault, so that the caller can keep what was spent.
    """
    job.redactor.add(agent.secrets())
    faults: list[Fault] = []
    spends: list[Spend] = []
    started = time.monotonic()
    while True:
        lost_ms = (time.monotonic() - started) * 1000
        result = _one_try(agent, job)
        if result.timed_out and faults and not result.fault and lost_ms > result.duration_ms:
            # Failed tries and pauses took most of the time, so it was not the agent that was slow.
            result.fault = _timeout_after(faults[-1])
        spends.append(result.spend)
        result.spend, result.earlier_faults = total(spends), list(faults)
        if not result.fault or not MEANINGS[result.fault.kind].retry or len(spends) == MAX_TRIES:
            return result
        pause = retry_pause(len(spends))
        allowance = None if job.max_cost_usd is None else job.max_cost_usd - spends[-1].known_usd
        if pause >= job.deadline.remaining or (allowance is not None and allowance <= 0):
            return result
        faults.append(result.fault)
        if trouble := _make_way(job, pause, len(spends), start_over):
            result.fault = trouble
            return result
        job = replace(job, max_cost_usd=allowance)


def recover_call(agent: ProcessAgent, job: Job) -> AgentResult | None:
    """Return a call that finished in `job`'s folders, whose run was killed before it could tell."""
    result = agent.recover(job)
    if result is None or result.fault or result.limit_reached:
        return None
    _complete(result, agent, job)
    if job.output.with_name(f"{job.output.name}-try1").exists():
        # What the earlier tries cost was never written down.
        result.spend = total([result.spend, Spend()])
    return result


def _make_way(job: Job, pause: float, tries: int, start_over: Callable[[], None]) -> Fault | None:
    """Wait and clean up for the next try. What prevents that must not lose the earlier ones."""
    try:
        job.deadline.sleep(pause)
        job.deadline.require("waiting to try the agent again")
        start_over()
    except KeyboardInterrupt:
        job.deadline.cancel()
        return Fault(Failure.INTERRUPTED, "stopped while waiting to try the agent again")
    except TrialError as error:
        return Fault(error.kind, error.message)
    job.output.rename(job.output.with_name(f"{job.output.name}-try{tries}"))
    remove(job.scratch)
    return None


def retry_pause(tries_so_far: int) -> float:
    first = float(os.environ.get("YB_RETRY_SECONDS", DEFAULT_RETRY_SECONDS))
    # Workers that were rate-limited together should not come back together.
    return first * 3.0 ** (tries_so_far - 1) * random.uniform(0.8, 1.2)


def _one_try(agent: Agent, job: Job) -> AgentResult:
    job.scratch.mkdir(parents=True, exist_ok=True)
    write_atomically(job.output / "prompt.md", job.redactor.text(job.prompt))
    started_at, clock = now(), time.monotonic()
    with job.sandbox.granting(_left_open_for(agent, job)):
        result = agent.run(job)
    # The CLI may have refreshed its login.
    job.redactor.add(agent.secrets())
    result.started_at, result.completed_at = started_at, now()
    result.duration_ms = round((time.monotonic() - clock) * 1000)
    _complete(result, agent, job)
    # A program that exited by itself has finished, whatever happened a moment later.
    exited = isinstance(agent, ProcessAgent) and not result.timed_out and not result.fault
    if job.deadline.cancelled and not exited:
        result.fault = Fault(Failure.INTERRUPTED, "stopped while the agent worked")
    elif result.timed_out and result.fault:
        result.fault = _timeout_after(result.fault)
    return result


def _left_open_for(agent: Agent, job: Job) -> Access:
    if not agent.has_unknown_needs:
        return Access()
    return auto.for_unknown_agent(job.sandbox.spec, f"{agent.config} {agent.spec.env}")


def _complete(result: AgentResult, agent: Agent, job: Job) -> None:
    result.version = result.version or agent.version
    result.model = result.model or agent.spec.model
    result.spend = FREE if agent.costless else price(result.usage, result.model, job.rates)


def _timeout_after(fault: Fault) -> Fault:
    return Fault(Failure.TIMEOUT, f"while the agent's API was failing: {fault.message}")
