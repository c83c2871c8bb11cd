"""The agent's steps, and the change that they leave."""

import shutil
from collections.abc import Callable
from functools import partial

from pytest_youbencha.agents.base import Agent, Job
from pytest_youbencha.agents.cli import CliAgent
from pytest_youbencha.agents.runner import run_agent
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.folders import empty
from pytest_youbencha.core.trial import Step, slug
from pytest_youbencha.results.transcript import AgentResult
from pytest_youbencha.runner import artifacts, checkout, hooks, placeholders, record, spending
from pytest_youbencha.runner.run import StepRun, TrialRun

_NEARLY_ALL = 0.8


def run_steps(run: TrialRun) -> None:
    """In order, on one tree. A step that did not end by itself is the last."""
    run.deadline.require("preparing the checkout")
    run.announce("agent")
    run.reached.add("agent")
    deadline = run.deadline.within(run.trial.agent_timeout_s)
    for step, agent in zip(run.trial.setup.steps, run.agents, strict=True):
        result = _run_step(run, step, agent, deadline.within(step.timeout_s))
        if result.fault and result.fault.kind == Failure.INTERRUPTED:
            raise KeyboardInterrupt
        if result.fault:
            raise TrialError(result.fault.kind, _with_context(run, step, result))
        if not run.deadline.expired:
            hooks.run_step_commands(run, step, "post")
        if result.timed_out or result.limit_reached:
            return


def take_change(run: TrialRun) -> None:
    """Once, after everything that the agent and the hooks started has ended."""
    run.sandbox.close()
    if run.steps:
        record.write_log(run)
    if run.pre_hooks or run.sandbox.isolated:
        artifacts.clean_hook_output(run)
    run.change = run.workspace.capture()
    artifacts.write_patch(run, run.change)


def _run_step(run: TrialRun, step: Step, agent: Agent, deadline: Deadline) -> AgentResult:
    alone = len(run.trial.setup.steps) == 1
    output = run.folder.artifacts / ("agent" if alone else f"steps/{slug(step.name)}")
    if isinstance(agent, CliAgent) and (arguments := agent.config.args):
        filled = [placeholders.in_argument(run, text) for text in arguments]
        agent.config = agent.config.model_copy(update={"args": filled})
    job = Job(
        placeholders.in_prompt(run, step),
        run.sandbox,
        deadline,
        output,
        scratch=run.folder.work / f"step-{len(run.steps) + 1}",
        redactor=run.redactor,
        attempt=run.trial.attempt,
        env=placeholders.environment(run),
        writable=placeholders.shared_folders(run),
        max_cost_usd=spending.left(run),
        rates=run.trial.rates,
        echo=run.context.echo,
        workspace=run.workspace,
    )
    if job.max_cost_usd == 0:
        raise TrialError(Failure.BUDGET, f"the budget was spent before the step '{step.name}'")
    start_over = _way_back(run)
    if not agent.costless:
        run.reached.add("paying")
    result = run_agent(agent, job, start_over)
    run.steps.append(StepRun(step.name, agent.name, result))
    run.reached.discard("paying")
    artifacts.keep_handover(run, output / "handover")
    ours = job.max_cost_usd is not None and result.spend.known_usd >= _NEARLY_ALL * job.max_cost_usd
    if result.limit_reached == "cost" and ours:
        raise TrialError(Failure.BUDGET, "the agent reached its share of the budget")
    return result


def _way_back(run: TrialRun) -> Callable[[], None]:
    """For a retry: to the tree and the handover as the earlier steps left them."""
    so_far = run.workspace.capture() if run.steps else None
    kept = run.folder.scratch / f"handover-{len(run.steps)}"
    copy = partial(shutil.copytree, symlinks=True, dirs_exist_ok=True)
    shared = placeholders.shared_folders(run)
    for folder in shared:
        copy(folder, kept)

    def start_over() -> None:
        checkout.start_over(run)
        if so_far:
            run.workspace.apply(so_far)
        for folder in shared:
            empty(folder)
            copy(kept, folder)

    return start_over


def _with_context(run: TrialRun, step: Step, result: AgentResult) -> str:
    assert result.fault
    where = f"in the step '{step.name}': " if len(run.trial.setup.steps) > 1 else ""
    tries = f" (tried {len(result.earlier_faults) + 1} times)" if result.earlier_faults else ""
    return f"{where}{result.fault.message}{tries}"
