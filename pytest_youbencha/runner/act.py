"""The second stage: getting the work, from the store if it is there and else from the agent.

`store/reuse.py` decides which earlier work may serve.
"""

import errno
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from pytest_youbencha.agents.base import Agent, Job
from pytest_youbencha.agents.cli import CliAgent
from pytest_youbencha.agents.process import ProcessAgent
from pytest_youbencha.agents.runner import recover_call, run_agent
from pytest_youbencha.core import disk, interrupts
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError, Failure, Place, TrialError
from pytest_youbencha.core.folders import empty, write_atomically
from pytest_youbencha.core.trial import Step, slug
from pytest_youbencha.core.usage import Spend
from pytest_youbencha.hooks.base import Hook
from pytest_youbencha.results.check import Check
from pytest_youbencha.results.jsonfile import read_json
from pytest_youbencha.results.prices import at_todays_rates
from pytest_youbencha.results.result import ChangeInfo, StepResult, TrialResult
from pytest_youbencha.results.transcript import AgentResult
from pytest_youbencha.runner import artifacts, check, checkout, hooks, placeholders, results
from pytest_youbencha.runner.run import Progress, Stage, StepRun, TrialRun, Work, WorkSource
from pytest_youbencha.sandbox import auto
from pytest_youbencha.sandbox.base import Access
from pytest_youbencha.store.entries import artifact_files
from pytest_youbencha.store.identity import (
    ADDITIONS,
    TREE,
    Identity,
    IdentityBuilder,
    digest_of_edits,
)
from pytest_youbencha.store.reuse import Earlier, Search, unmasked_patch
from pytest_youbencha.workspace.origin import Origin
from pytest_youbencha.workspace.run_folder import RunFolder

_NEARLY_ALL = 0.8
"""An agent that stops at a cost limit after this much of its share was stopped by our budget."""


def act(run: TrialRun) -> None:
    """Get the trial's work. An agent is called at most once, and only if no earlier work serves."""
    if not run.can_go_on_from(Stage.PREPARED):
        return
    with run.recording_errors():
        identity = _identify(run)
        run.identity = identity.facets
        if earlier := _earlier_work(run, identity):
            run.work, run.stage = earlier, Stage.ACTED
            if earlier.source is WorkSource.RESCORED:
                replay(run)
        else:
            _require_readiness(run)
            with checkout.agents_services(run):
                _run_agent(run)
        # Not before the agent, which could read there what the hooks do.
        results.write_inputs(run)


def _require_readiness(run: TrialRun) -> None:
    """Make the checkout, and raise for all that would keep a paid call from giving a verdict."""
    called = [*run.agents, *run.judges]
    run.account.wait_for_turn(called)
    for agent in called:
        agent.require_login(run.sandbox.spec, run.deadline)
    checkout.check_out(run)
    checkout.build(run)
    checkout.freeze_start(run, for_agent=True)
    if full := disk.full_disk(run.trial.workspace_dir):
        raise full
    if not all(agent.costless for agent in called):
        check.check_reference(run)
    run.deadline.require("preparing the checkout")


def _run_agent(run: TrialRun) -> None:
    """Run the steps, take their change, and store it before any check can lose it."""
    is_paid = not all(agent.costless for agent in run.agents)
    stored = run.stored if is_paid else None
    # A signal stops an agent that is still working. What it has finished is stored first.
    with interrupts.deferred(run.deadline.cancel):
        run.announce(Progress.AGENT)
        run.stage = Stage.ACTED
        try:
            with run.recording_errors():
                _run_steps(run)
                # Taking a large tree's change takes a while. After a kill the next run takes it.
                if stored:
                    # In this order: a result with steps and no marker means they did not finish.
                    write_atomically(run.folder.unstored_work, run.workspace.start)
                    results.write_unfinished(run)
        finally:
            # The change of a failed or interrupted agent is still worth looking at.
            _take_change(run)
        if stored and not run.error:
            results.write_unfinished(run)
            stored.keep("acted")
    # Only now, since a link that the agent left could lead there, and since it may fill the disk.
    if not run.error:
        run.workspace.write_expected()


def _run_steps(run: TrialRun) -> None:
    """Run the steps in order, on one tree. A step that did not end by itself is the last."""
    deadline = run.deadline.within(run.trial.agent_timeout_s)
    try:
        for step, agent in zip(run.trial.setup.steps, run.agents, strict=True):
            result = _run_step(run, step, agent, deadline)
            if result.timed_out or result.limit_reached:
                break
    except BaseException:
        # What stopped the steps says more than a failure to write down what they did.
        with suppress(Exception):
            artifacts.write_record_of_work(run, run.work, run.folder)
        raise
    artifacts.write_record_of_work(run, run.work, run.folder)
    # An agent that could not write may have left half of its work.
    if disk.is_full(run.folder.path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), run.folder.path)


def _run_step(run: TrialRun, step: Step, agent: Agent, deadline: Deadline) -> AgentResult:
    _stop_if_cancelled(run)
    _fill_arguments(run, agent)
    job, start_over = _job(run, step, deadline), _save_for_retry(run)
    packages = _packages_for(run, agent)
    # A program is stopped through its deadline. Python code may not look at that.
    stoppable = nullcontext() if isinstance(agent, ProcessAgent) else interrupts.allowed()
    try:
        with run.sandbox.granting(packages), stoppable:
            result = run_agent(agent, job, start_over)
    except BaseException:
        if not agent.costless:
            run.work.unaccounted = True
            run.account.charge(Spend())
        raise
    run.work.steps.append(StepRun(step.name, agent.name, result))
    run.account.charge(result.spend)
    for warning in result.warnings:
        run.warn(warning)
    artifacts.keep_handover(run, job.output / "handover")
    _require_own_ending(run, step, job, result)
    if step.post:
        _stop_if_cancelled(run)
    if not run.deadline.expired:
        hooks.run_step_commands(run, step, "post")
    return result


def _take_change(run: TrialRun) -> None:
    """End all that the agent and the hooks started, and add the change to the work."""
    run.sandbox.close()
    if run.pre_hooks or run.sandbox.confines:
        artifacts.clean_hook_output(run)
    change = run.workspace.capture()
    run.work.change_info = artifacts.write_patch(run, change)
    run.work.change = change


def _packages_for(run: TrialRun, agent: Agent) -> Access:
    """Return the access to package indexes that an agent gets."""
    # An index may hold a later release of the project.
    if run.trial.task.has_answer or not agent.needs_sandbox:
        return Access()
    copies = run.folder.scratch / "package-settings"
    return auto.for_installing(run.sandbox.spec, run.redactor, copies)


def _stop_if_cancelled(run: TrialRun) -> None:
    if run.deadline.cancelled:
        raise KeyboardInterrupt


def _fill_arguments(run: TrialRun, agent: Agent) -> None:
    if isinstance(agent, CliAgent) and (arguments := agent.config.args):
        filled = [placeholders.in_argument(run, text) for text in arguments]
        agent.config = agent.config.model_copy(update={"args": filled})


def _job(run: TrialRun, step: Step, limit: Deadline) -> Job:
    trial, left = run.trial, run.account.left
    if left == 0:
        raise TrialError(Failure.BUDGET, f"the budget was spent before the step '{step.name}'")
    return Job(
        placeholders.in_prompt(run, step),
        run.sandbox,
        limit.within(step.timeout_s),
        run.folder.artifacts / trial.setup.output_of(step),
        scratch=run.folder.work / f"step-{len(run.work.steps) + 1}",
        redactor=run.redactor,
        attempt=trial.attempt,
        read_only=trial.read_only,
        env=placeholders.environment(run),
        writable=placeholders.shared_folders(run),
        max_cost_usd=left,
        rates=trial.rates,
        echo=run.context.echo,
        workspace=run.workspace,
    )


def _save_for_retry(run: TrialRun) -> Callable[[], None]:
    """Return what a retry calls to get the tree and the handover as the earlier steps left them."""
    workspace, steps_done = run.workspace, len(run.work.steps)
    so_far = workspace.capture() if steps_done else None
    kept = run.folder.scratch / f"handover-{steps_done}"
    copy = partial(shutil.copytree, symlinks=True, dirs_exist_ok=True)
    shared = placeholders.shared_folders(run)
    for folder in shared:
        copy(folder, kept)

    def start_over() -> None:
        checkout.start_over(run)
        if so_far:
            workspace.apply(so_far)
        for folder in shared:
            empty(folder)
            copy(kept, folder)

    return start_over


def _require_own_ending(run: TrialRun, step: Step, job: Job, result: AgentResult) -> None:
    """Raise unless the agent ended by itself, or at a limit that counts as its own."""
    share, fault = job.max_cost_usd, result.fault
    if result.limit_reached == "cost" and share and result.spend.known_usd >= _NEARLY_ALL * share:
        raise TrialError(Failure.BUDGET, "the agent reached its share of the budget")
    if fault is None:
        return
    if fault.kind == Failure.INTERRUPTED:
        raise KeyboardInterrupt
    message = fault.message
    if len(run.trial.setup.steps) > 1:
        message = f"in the step '{step.name}': {message}"
    if result.earlier_faults:
        message += f" (tried {len(result.earlier_faults) + 1} times)"
    raise TrialError(fault.kind, message, quota=fault.quota)


def _identify(run: TrialRun) -> Identity:
    """Return the trial's identity. Only a fixture can have made a checkout by now."""
    builder = IdentityBuilder(run.trial, run.variables, run.redactor.named)
    facets = facets_of_work(builder, run.agents, run.pre_hooks, run.origin)
    if run.is_checked_out and (edits := run.workspace.edits_since_prepared()):
        facets[ADDITIONS] = digest_of_edits(edits)
    return builder.with_checks(facets, run.evaluators, run.origin)


def facets_of_work(
    builder: IdentityBuilder, agents: Sequence[Agent], hooks: Iterable[Hook], origin: Origin | None
) -> dict[str, str]:
    """Return the facets that need no checkout, so that a dry run has them too."""
    scripts = [file for hook in hooks for file in hook.identity_files()]
    copies = checkout.copied_in(builder.trial, agents)
    facets = builder.work(agents, scripts, copies, origin)
    if origin:
        start = checkout.start_of(builder.trial, agents, origin)
        facets |= {TREE + difference: "yes" for difference in start.differences(origin)}
    return facets


def _earlier_work(run: TrialRun, identity: Identity) -> Work | None:
    """Return work that need not be paid for again, or None if the agent must run."""
    stored, context = run.stored, run.context
    if folder := run.trial.rescore:
        result = results.result_to_score(folder)
        if stored:
            stored.score_by_hand(result, identity)
        return _adopt(run, Earlier(result, folder))
    if stored is None:
        return None
    search = Search(
        identity,
        run.agents,
        run.redactor,
        run.deadline,
        context.twins,
        context.options.pay_again,
        waiting=partial(_waiting, run),
        read_killed_agent=partial(_read_killed_agent, run),
    )
    if earlier := stored.earlier_work(search):
        return _adopt(run, earlier)
    return None


def replay(run: TrialRun) -> None:
    """Put earlier work into the checkout, unless it is there."""
    if run.error or run.work.change is not None:
        return
    with run.recording_errors():
        checkout.check_out(run)
        checkout.freeze_start(run, for_agent=False)
        _apply_earlier_work(run)


def _apply_earlier_work(run: TrialRun) -> None:
    work, workspace = run.work, run.workspace
    run.sandbox.close()
    try:
        if work.left_in:
            start = work.left_in.unstored_work.read_text()
            workspace.apply(workspace.change_left_in(work.left_in.modified))
        else:
            assert work.change_info
            start = work.change_info.start
            workspace.apply_patch(_whole_patch(run, work.change_info))
    except ConfigError as error:
        again = "" if run.trial.rescore else "\nTo run the agent again, use --yb-fresh."
        raise ConfigError(error.message + again) from None
    if start and workspace.start != start:
        run.warn("the starting tree is not the one that the agent had")
    change = workspace.capture()
    workspace.write_expected()
    if work.change_info is None:
        work.change_info = artifacts.write_patch(run, change)
    else:
        work.change_info = artifacts.describe_change(change, redacted=work.change_info.redacted)
    work.change = change


def _whole_patch(run: TrialRun, info: ChangeInfo) -> Path:
    """Return the file with the patch as the agent wrote it. The scratch folder keeps it private."""
    folder = run.folder
    if not info.redacted or not folder.masked_patch.exists():
        return folder.patch
    patch = unmasked_patch(folder.artifacts, run.redactor)
    if patch is None:
        raise ConfigError(
            "a secret was redacted from this patch, and is not set now. Set the variable to the "
            "value that it had when the agent ran",
            Place(folder.patch),
        )
    write_atomically(folder.scratch / "unmasked.patch", patch)
    return folder.scratch / "unmasked.patch"


@contextmanager
def _waiting(run: TrialRun) -> Iterator[None]:
    run.announce(Progress.WAITING)
    with run.clock.paused():
        yield


def _read_killed_agent(
    run: TrialRun, folder: RunFolder, earlier: TrialResult
) -> TrialResult | None:
    """Do what a run had no time for, if it was killed at the very moment that its agent exited.

    The call is read from its raw output, so this serves only where one call is the whole work.
    """
    step, agent = run.trial.setup.steps[0], run.agents[0]
    if len(run.agents) > 1 or step.post or not isinstance(agent, ProcessAgent):
        return None
    job = Job(
        placeholders.in_prompt(run, step),
        run.sandbox,
        run.deadline,
        folder.artifacts / "agent",
        folder.work / "step-1",
        run.redactor,
        rates=run.trial.rates,
    )
    result = recover_call(agent, job)
    if result is None:
        return None
    work = Work(WorkSource.FRESH, [StepRun(step.name, agent.name, result)])
    artifacts.write_record_of_work(run, work, folder)
    completed = {
        "steps": [StepResult.of(step.name, agent.name, result)],
        "metrics": earlier.metrics.model_copy(update={"agent_duration_ms": result.duration_ms}),
    }
    folder.unstored_work.touch()
    return earlier.model_copy(update=completed)


def _adopt(run: TrialRun, earlier: Earlier) -> Work:
    """Copy earlier artifacts to this run, and return the work that they tell of."""
    result, folder = earlier.result, earlier.artifacts
    verdicts = _standing_verdicts(run, earlier)
    wanted = (*artifacts.OF_THE_AGENT, *(f"evaluators/{slug(name)}/" for name in verdicts))
    for name, path in artifact_files(folder):
        if name != "results.json" and (earlier.is_scored or name.startswith(wanted)):
            target = run.folder.artifacts / name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
    if result.change and not run.folder.patch.exists():
        raise ConfigError("git-diff.patch is missing here. Get all of the artifacts", Place(folder))
    steps = [StepRun(step.name, step.type, step.agent_result()) for step in result.steps]
    for call in (step.result for step in steps):
        call.spend = at_todays_rates(call.spend, call.model, run.trial.rates)
        for warning in call.warnings:
            run.warn(warning)
    log, last = read_json(folder / "youbencha.log.json"), steps[-1].result
    last.final_message, last.messages = log["final_message"], log["messages"]
    last.message_is_whole = log.get("final_message_complete", True)
    return Work(
        WorkSource.STORED if earlier.is_scored else WorkSource.RESCORED,
        steps,
        change_info=result.change,
        earlier=result,
        left_in=earlier.left_in,
        verdicts=verdicts,
    )


def _standing_verdicts(run: TrialRun, earlier: Earlier) -> dict[str, Check]:
    """Return the verdicts of judges that would be asked the same again. Other checks are free."""
    verdicts = {}
    for entry in earlier.result.evaluators:
        name = entry.evaluator
        is_unchanged = name in earlier.unchanged_checks and entry.status in ("passed", "failed")
        if is_unchanged and run.evaluators[name].agents():
            verdicts[name] = entry.check()
    return verdicts
