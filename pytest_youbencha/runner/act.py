"""The second stage: the agent's steps, and the change that they leave."""

import shutil
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from pytest_youbencha.agents.base import Agent, Job
from pytest_youbencha.agents.cli import CliAgent
from pytest_youbencha.agents.process import ProcessAgent
from pytest_youbencha.agents.runner import run_agent
from pytest_youbencha.core import interrupts
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.folders import empty
from pytest_youbencha.core.trial import Step
from pytest_youbencha.core.usage import Spend
from pytest_youbencha.results.transcript import AgentResult
from pytest_youbencha.runner import artifacts, checkout, hooks, placeholders
from pytest_youbencha.runner.run import Prepared, Progress, StepRun, Work, WorkSource
from pytest_youbencha.sandbox import auto
from pytest_youbencha.sandbox.base import Access
from pytest_youbencha.workspace.workspace import Workspace

_NEARLY_ALL = 0.8
"""An agent that stops at a cost limit after this much of its share was stopped by our budget."""


def run_steps(prepared: Prepared, workspace: Workspace) -> Work:
    """Run the steps in order, on one tree. A step that did not end by itself is the last.

    Once an agent may have been called nothing is raised: it comes back in `Work.stopped_by`.
    """
    prepared.deadline.require("preparing the checkout")
    prepared.announce(Progress.AGENT)
    deadline = prepared.deadline.within(prepared.trial.agent_timeout_s)
    done: list[StepRun] = []
    paying = False
    try:
        for step, agent in zip(prepared.trial.setup.steps, prepared.agents, strict=True):
            _stop_if_cancelled(prepared)
            _fill_arguments(prepared, agent)
            job = _job(prepared, workspace, step, len(done) + 1, deadline)
            start_over = _way_back(prepared, workspace, len(done))
            paying = not agent.costless
            # A program is stopped through its deadline. Python code may not look at that.
            stoppable = nullcontext() if isinstance(agent, ProcessAgent) else interrupts.allowed()
            with prepared.sandbox.granting(_packages_for(prepared, agent)), stoppable:
                result = run_agent(agent, job, start_over)
            done.append(StepRun(step.name, agent.name, result))
            paying = False
            prepared.account.charge(result.spend)
            for warning in result.warnings:
                prepared.warn(warning)
            artifacts.keep_handover(prepared, job.output / "handover")
            _require_own_ending(prepared, step, job, result)
            if step.post:
                _stop_if_cancelled(prepared)
            if not prepared.deadline.expired:
                hooks.run_step_commands(prepared, step, "post")
            if result.timed_out or result.limit_reached:
                break
    except BaseException as error:
        if paying:
            prepared.account.charge(Spend())
        return Work(WorkSource.FRESH, done, unaccounted=paying, stopped_by=error)
    return Work(WorkSource.FRESH, done)


def take_change(prepared: Prepared, workspace: Workspace, work: Work) -> Work:
    """End all that the agent and the hooks started, and return the work with its change."""
    prepared.sandbox.close()
    if prepared.pre_hooks or prepared.sandbox.confines:
        artifacts.clean_hook_output(prepared)
    change = workspace.capture()
    return replace(work, change=change, change_info=artifacts.write_patch(prepared, change))


def _packages_for(prepared: Prepared, agent: Agent) -> Access:
    """A registry may hold a later release, so only a task with no answer to find gets one."""
    if prepared.trial.task.has_answer or not agent.needs_sandbox:
        return Access()
    copies = prepared.folder.scratch / "package-settings"
    return auto.for_installing(prepared.sandbox.spec, prepared.redactor, copies)


def _stop_if_cancelled(prepared: Prepared) -> None:
    if prepared.deadline.cancelled:
        raise KeyboardInterrupt


def _fill_arguments(prepared: Prepared, agent: Agent) -> None:
    if isinstance(agent, CliAgent) and (arguments := agent.config.args):
        filled = [placeholders.in_argument(prepared, text) for text in arguments]
        agent.config = agent.config.model_copy(update={"args": filled})


def _job(prepared: Prepared, workspace: Workspace, step: Step, number: int, limit: Deadline) -> Job:
    trial, left = prepared.trial, prepared.account.left
    if left == 0:
        raise TrialError(Failure.BUDGET, f"the budget was spent before the step '{step.name}'")
    return Job(
        placeholders.in_prompt(prepared, step),
        prepared.sandbox,
        limit.within(step.timeout_s),
        prepared.folder.artifacts / trial.setup.output_of(step),
        scratch=prepared.folder.work / f"step-{number}",
        redactor=prepared.redactor,
        attempt=trial.attempt,
        env=placeholders.environment(prepared),
        writable=placeholders.shared_folders(prepared),
        max_cost_usd=left,
        rates=trial.rates,
        echo=prepared.context.echo,
        workspace=workspace,
    )


def _way_back(prepared: Prepared, workspace: Workspace, steps_done: int) -> Callable[[], None]:
    """Return what a retry calls to get the tree and the handover as the earlier steps left them."""
    so_far = workspace.capture() if steps_done else None
    kept = prepared.folder.scratch / f"handover-{steps_done}"
    copy = partial(shutil.copytree, symlinks=True, dirs_exist_ok=True)
    shared = placeholders.shared_folders(prepared)
    for folder in shared:
        copy(folder, kept)

    def start_over() -> None:
        checkout.start_over(prepared, workspace)
        if so_far:
            workspace.apply(so_far)
        for folder in shared:
            empty(folder)
            copy(kept, folder)

    return start_over


def _require_own_ending(prepared: Prepared, step: Step, job: Job, result: AgentResult) -> None:
    """Raise unless the agent ended by itself, or at a limit that counts as its own."""
    share, fault = job.max_cost_usd, result.fault
    if result.limit_reached == "cost" and share and result.spend.known_usd >= _NEARLY_ALL * share:
        raise TrialError(Failure.BUDGET, "the agent reached its share of the budget")
    if fault is None:
        return
    if fault.kind == Failure.INTERRUPTED:
        raise KeyboardInterrupt
    message = fault.message
    if len(prepared.trial.setup.steps) > 1:
        message = f"in the step '{step.name}': {message}"
    if result.earlier_faults:
        message += f" (tried {len(result.earlier_faults) + 1} times)"
    raise TrialError(fault.kind, message, quota=fault.quota)
