"""A trial's dealings with the budget."""

import time
from contextlib import suppress

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core.errors import ConfigError, Place, TrialError
from pytest_youbencha.results.usage import Spend, total
from pytest_youbencha.runner.run import TrialRun

_POLL_SECONDS = 0.05


def wait_for_turn(run: TrialRun, agents: list[Agent]) -> None:
    """Return once the budget has room for calling `agents`. The wait is outside the timeout."""
    paid = [agent for agent in agents if not agent.costless]
    if not run.context.budgeted or not paid or run.allowance is not None:
        return
    trial = run.trial
    for agent in paid:
        if not agent.can_be_priced(trial.rates):
            raise ConfigError(
                f"{' '.join(filter(None, (agent.name, agent.spec.model)))} has no price, so "
                f"--yb-max-cost cannot count it. Name its model and add rates to pricing.yaml; "
                f"a command needs 'reports_usage: true'",
                Place(trial.task.file),
            )
    asking = {"trial": run.id, "task": trial.task.name, "setup": trial.setup.id}
    began = time.monotonic()
    while (allowance := run.context.link.ask("admit", **asking)) is None:
        time.sleep(_POLL_SECONDS)
    waited = time.monotonic() - began
    run.deadline.extend(waited)
    run.clock += waited
    run.allowance = allowance


def judges(run: TrialRun) -> list[Agent]:
    return [judge for evaluator in run.evaluators.values() for judge in evaluator.agents()]


def spent_now(run: TrialRun) -> Spend:
    """Without what came from the store."""
    agent = [] if run.earlier else [run.agent_spend]
    planned = [] if "reused checks" in run.reached or run.context.open_ended else run.checks
    return total([*agent, *(check.spend for check in (*planned, *run.requested))])


def left(run: TrialRun) -> float | None:
    return None if run.allowance is None else max(0.0, run.allowance - spent_now(run).known_usd)


def settle(run: TrialRun) -> None:
    """Tell the controller what the trial cost, and what to expect of the next one like it."""
    link, trial, spend = run.context.link, run.trial, spent_now(run)
    judged = run.outcome in ("passed", "failed") and not run.earlier
    if judged and run.context.stored:
        with suppress(TrialError):
            link.ask(
                "learn",
                store=link.portable(trial.store),
                task=trial.task.name,
                setup=trial.setup.id,
                seconds=round(time.monotonic() - run.clock, 3),
                usd=spend.usd,
            )
    whole = judged and not run.timed_out and not run.agent_result.earlier_faults
    link.ask("settle", trial=run.id, usd=spend.usd, at_least=spend.known_usd, whole=whole)
