"""Puts an agent's earlier work into a trial. `store/reuse.py` decides which work that may be."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_youbencha.agents.base import Agent, Job
from pytest_youbencha.agents.process import ProcessAgent
from pytest_youbencha.agents.runner import recover_call
from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.core.trial import Trial, slug
from pytest_youbencha.hooks.base import Hook
from pytest_youbencha.results.check import Check
from pytest_youbencha.results.jsonfile import read_json
from pytest_youbencha.results.prices import at_todays_rates
from pytest_youbencha.results.result import ChangeInfo, StepResult, TrialResult
from pytest_youbencha.runner import artifacts, checkout, placeholders, results, trajectory
from pytest_youbencha.runner.run import Prepared, Progress, StepRun, Work, WorkSource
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
from pytest_youbencha.workspace.workspace import Workspace


def identify(prepared: Prepared, workspace: Workspace | None) -> Identity:
    """Return the trial's identity. There is a `workspace` only if a fixture has asked for it."""
    builder = IdentityBuilder(prepared.trial, prepared.variables, prepared.redactor.named)
    facets = facets_of_work(builder, prepared.agents, prepared.pre_hooks, prepared.origin)
    if workspace and (edits := workspace.edits_since_prepared()):
        facets[ADDITIONS] = digest_of_edits(edits)
    return builder.with_checks(facets, prepared.evaluators, prepared.origin)


def facets_of_work(
    builder: IdentityBuilder, agents: Sequence[Agent], hooks: Iterable[Hook], origin: Origin | None
) -> dict[str, str]:
    """Return the facets that need no checkout, so that a dry run has them too."""
    scripts = [file for hook in hooks for file in hook.identity_files()]
    copies = checkout.copied_in(builder.trial, [agent.definition_folders for agent in agents])
    facets = builder.work(agents, scripts, copies, origin)
    if origin:
        start = checkout.start_of(builder.trial, agents, origin)
        facets |= {TREE + difference: "yes" for difference in start.differences(origin)}
    return facets


def at_earlier_commit(trial: Trial) -> Trial:
    """A change is scored again on the commit that it was made on, wherever the branch is now."""
    if trial.rescore and (commit := _result_to_score(trial.rescore).test_case.commit):
        task = replace(trial.task, source=replace(trial.task.source, commit=commit))
        return replace(trial, task=task)
    return trial


def earlier_work(prepared: Prepared, identity: Identity) -> Work | None:
    """Return work that need not be paid for again, or None if the agent must run."""
    stored, context = prepared.stored, prepared.context
    if folder := prepared.trial.rescore:
        result = _result_to_score(folder)
        if stored:
            stored.score_by_hand(result, identity)
        return _adopt(prepared, Earlier(result, folder))
    if stored is None:
        return None
    search = Search(
        identity,
        prepared.agents,
        prepared.redactor,
        prepared.deadline,
        context.twins,
        context.may_pay_again,
        waiting=partial(_waiting, prepared),
        read_killed_agent=partial(_read_killed_agent, prepared),
    )
    if earlier := stored.earlier_work(search):
        return _adopt(prepared, earlier)
    return None


def replay(prepared: Prepared, workspace: Workspace, work: Work) -> Work:
    """Put earlier work into the checkout, and return it with its change."""
    checkout.settle_start(prepared, workspace, for_agent=False)
    prepared.sandbox.close()
    try:
        if work.left_in:
            start = work.left_in.unstored_work.read_text()
            workspace.apply(workspace.change_left_in(work.left_in.modified))
        else:
            assert work.change_info
            start = work.change_info.start
            workspace.apply_patch(_whole_patch(prepared, work.change_info))
    except ConfigError as error:
        again = "" if prepared.trial.rescore else "\nTo run the agent again, use --yb-fresh."
        raise ConfigError(error.message + again) from None
    if start and workspace.start != start:
        prepared.warn("the starting tree is not the one that the agent had")
    change = workspace.capture()
    workspace.write_expected()
    if work.change_info is None:
        return replace(work, change=change, change_info=artifacts.write_patch(prepared, change))
    info = artifacts.describe_change(change, redacted=work.change_info.redacted)
    return replace(work, change=change, change_info=info)


def _whole_patch(prepared: Prepared, info: ChangeInfo) -> Path:
    """Return the file with the patch as the agent wrote it. The scratch folder keeps it private."""
    folder = prepared.folder
    if not info.redacted or not folder.masked_patch.exists():
        return folder.patch
    patch = unmasked_patch(folder.artifacts, prepared.redactor)
    if patch is None:
        raise ConfigError(
            "a secret was redacted from this patch, and is not set now. Set the variable to the "
            "value that it had when the agent ran",
            Place(folder.patch),
        )
    write_atomically(folder.scratch / "unmasked.patch", patch)
    return folder.scratch / "unmasked.patch"


def _result_to_score(folder: Path) -> TrialResult:
    path = folder / "results.json"
    earlier = TrialResult.read(path)
    if not earlier.agent_finished:
        raise ConfigError("its agent did not finish, so there is nothing to score", Place(path))
    return earlier


@contextmanager
def _waiting(prepared: Prepared) -> Iterator[None]:
    prepared.announce(Progress.WAITING)
    with prepared.clock.paused():
        yield


def _read_killed_agent(
    prepared: Prepared, folder: RunFolder, earlier: TrialResult
) -> TrialResult | None:
    """Do what a run had no time for, if it was killed at the very moment that its agent exited.

    The call is read from its raw output, so this serves only where one call is the whole work.
    """
    step, agent = prepared.trial.setup.steps[0], prepared.agents[0]
    if len(prepared.agents) > 1 or step.post or not isinstance(agent, ProcessAgent):
        return None
    job = Job(
        placeholders.in_prompt(prepared, step),
        prepared.sandbox,
        prepared.deadline,
        folder.artifacts / "agent",
        folder.work / "step-1",
        prepared.redactor,
        rates=prepared.trial.rates,
    )
    result = recover_call(agent, job)
    if result is None:
        return None
    work = Work(WorkSource.FRESH, [StepRun(step.name, agent.name, result)])
    there = replace(prepared, folder=folder)
    results.write_log(there, work)
    trajectory.write(there, work)
    completed = {
        "steps": [StepResult.of(step.name, agent.name, result)],
        "metrics": earlier.metrics.model_copy(update={"agent_duration_ms": result.duration_ms}),
    }
    folder.unstored_work.touch()
    return earlier.model_copy(update=completed)


def _adopt(prepared: Prepared, earlier: Earlier) -> Work:
    """Copy earlier artifacts to this run, and return the work that they tell of."""
    result, folder = earlier.result, earlier.artifacts
    verdicts = _standing_verdicts(prepared, earlier)
    wanted = (*artifacts.OF_THE_AGENT, *(f"evaluators/{slug(name)}/" for name in verdicts))
    for name, path in artifact_files(folder):
        if name != "results.json" and (earlier.is_scored or name.startswith(wanted)):
            target = prepared.folder.artifacts / name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
    if result.change and not prepared.folder.patch.exists():
        raise ConfigError("git-diff.patch is missing here. Get all of the artifacts", Place(folder))
    steps = [StepRun(step.name, step.type, step.agent_result()) for step in result.steps]
    for call in (step.result for step in steps):
        call.spend = at_todays_rates(call.spend, call.model, prepared.trial.rates)
        for warning in call.warnings:
            prepared.warn(warning)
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


def _standing_verdicts(prepared: Prepared, earlier: Earlier) -> dict[str, Check]:
    """Return the verdicts of judges that would be asked the same again. Other checks are free."""
    verdicts = {}
    for entry in earlier.result.evaluators:
        name = entry.evaluator
        is_unchanged = name in earlier.unchanged_checks and entry.status in ("passed", "failed")
        if is_unchanged and prepared.evaluators[name].agents():
            verdicts[name] = entry.check()
    return verdicts
