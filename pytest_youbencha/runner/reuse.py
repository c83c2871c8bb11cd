"""Takes an agent's work from the store or from an earlier run."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core.errors import ConfigError, Place, shown
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.core.words import some
from pytest_youbencha.results.jsonfile import read_json
from pytest_youbencha.results.prices import at_todays_rates
from pytest_youbencha.results.result import ChangeInfo, TrialResult
from pytest_youbencha.results.store import artifact_files
from pytest_youbencha.runner import artifacts, checkout, identity, programs, recovery
from pytest_youbencha.runner.identity import Describer
from pytest_youbencha.runner.run import Prepared, Progress, StepRun, Work, WorkSource
from pytest_youbencha.session.controller import StoredTrial
from pytest_youbencha.workspace.run_folder import RunFolder
from pytest_youbencha.workspace.workspace import Workspace


def identify(prepared: Prepared, workspace: Workspace | None) -> dict[str, str]:
    """Return the trial's identity. There is a `workspace` only if a fixture has asked for it."""
    describer = Describer(prepared.trial, prepared.variables, prepared.redactor.named)
    scripts = [file for hook in prepared.pre_hooks for file in hook.identity_files()]
    facets = describer.work(prepared.agents, scripts, prepared.origin)
    facets |= programs.facets_of(prepared.trial, prepared.agents)
    facets[identity.CHECKS] = describer.checks(prepared.evaluators, prepared.origin)
    if workspace and (edits := workspace.edits_since_prepared()):
        facets[identity.ADDITIONS] = identity.digest_of_edits(edits)
    return facets


def at_earlier_commit(trial: Trial) -> Trial:
    """A change is scored again on the commit that it was made on, wherever the branch is now."""
    if trial.rescore and (commit := _result_to_score(trial.rescore).test_case.commit):
        task = replace(trial.task, source=replace(trial.task.source, commit=commit))
        return replace(trial, task=task)
    return trial


def earlier_work(prepared: Prepared, facets: Mapping[str, str]) -> Work | None:
    """Return work that need not be paid for again, or None if the agent must run."""
    trial, slot = prepared.trial, prepared.slot
    if trial.rescore:
        return _work_to_score(prepared, facets, trial.rescore)
    if not prepared.context.stored:
        return None
    fingerprint = identity.fingerprint(facets)
    if not trial.reuse:
        slot.leave_trace(prepared.id, fingerprint)
        return None
    stored = slot.find(fingerprint)
    # A finished trial with today's checks is taken without writing to the store.
    is_finished = stored and stored.stage == "finished" and _has_same_checks(stored, facets)
    if stored and is_finished and (work := _stored_work(prepared, facets, stored)):
        return work
    stored, broken_off = _claim(prepared, fingerprint)
    if stored and (work := _stored_work(prepared, facets, stored)):
        return work
    for folder in broken_off:
        if work := _unstored_work(prepared, facets, folder):
            return work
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


def why_outdated(trial: Trial, agents: Sequence[Agent], stored: Path) -> str | None:
    """Return why an agent would work otherwise today than in the artifacts `stored`, if it would.

    A corrected adapter changes no fingerprint, so only the trials that its fault touched run again.
    """
    for step, agent in zip(trial.setup.steps, agents, strict=True):
        output = artifacts.output_folder(stored, trial.setup, step)
        if reason := agent.why_outdated(output, trial.sandbox):
            return reason
    return None


def _whole_patch(prepared: Prepared, info: ChangeInfo) -> Path:
    """Return the file with the patch as the agent wrote it. The scratch folder keeps it private."""
    folder = prepared.folder
    if not info.redacted or not folder.masked_patch.exists():
        return folder.patch
    patch = artifacts.unmasked_patch(folder.artifacts, prepared.redactor)
    if patch is None:
        raise ConfigError(
            "a secret was redacted from this patch, and is not set now. Set the variable to the "
            "value that it had when the agent ran",
            Place(folder.patch),
        )
    write_atomically(folder.scratch / "unmasked.patch", patch)
    return folder.scratch / "unmasked.patch"


def _claim(prepared: Prepared, fingerprint: str) -> tuple[StoredTrial | None, list[RunFolder]]:
    """Return what the store has once no other run works on the trial, and who broke off."""
    on_wait = partial(prepared.announce, Progress.WAITING)
    with prepared.clock.paused():
        broken_off = prepared.slot.claim(prepared.id, fingerprint, prepared.deadline, on_wait)
    return prepared.slot.find(fingerprint), broken_off


def _work_to_score(prepared: Prepared, facets: Mapping[str, str], folder: Path) -> Work:
    """If the store has this very work, and it is still today's trial, the new score goes there."""
    earlier, slot = _result_to_score(folder), prepared.slot
    fingerprint = identity.fingerprint(earlier.trial.identity)
    is_todays = fingerprint == identity.fingerprint({**earlier.trial.identity, **facets})
    if is_todays and (stored := slot.find(fingerprint)):
        in_store, _ = slot.fetch(stored)
        if in_store.trial.run == earlier.trial.run:
            slot.score_again(stored, fingerprint, in_store.outcome)
    return _adopt(prepared, earlier, folder, WorkSource.RESCORED)


def _result_to_score(folder: Path) -> TrialResult:
    path = folder / "results.json"
    earlier = TrialResult.read(path)
    if not earlier.agent_finished:
        raise ConfigError("its agent did not finish, so there is nothing to score", Place(path))
    return earlier


def _stored_work(prepared: Prepared, facets: Mapping[str, str], stored: StoredTrial) -> Work | None:
    earlier, folder = prepared.slot.fetch(stored)
    with_checks = _has_same_checks(stored, facets) and stored.stage != "acted"
    if not earlier.change or not _is_still_valid(prepared, facets, earlier):
        return None
    if reason := why_outdated(prepared.trial, prepared.agents, folder):
        prepared.warn(f"the agent ran again, because in the stored trial {reason}")
        return None
    if not with_checks and not _can_be_replayed(prepared, earlier.change, folder):
        return None
    prepared.slot.take_over(stored, with_checks=with_checks)
    if unrecorded := programs.among(facets) - programs.among(earlier.trial.identity):
        prepared.slot.store_anew()
        prepared.warn(
            f"the stored trial does not say which {some(sorted(unrecorded))} it used, and is taken "
            f"to have used today's. If that was upgraded since, run with --yb-fresh"
        )
    source = WorkSource.STORED if with_checks else WorkSource.RESCORED
    return _adopt(prepared, earlier, folder, source)


def _unstored_work(prepared: Prepared, facets: Mapping[str, str], folder: RunFolder) -> Work | None:
    """Return what an agent finished in a run that broke off before it could store that."""
    earlier = recovery.unstored_result(prepared, folder)
    if earlier is None or not _is_still_valid(prepared, facets, earlier):
        return None
    if earlier.change and not _can_be_replayed(prepared, earlier.change, folder.artifacts):
        return None
    if not earlier.change and not folder.modified.is_dir():
        return None
    prepared.slot.recover_from(folder)
    prepared.warn(f"the agent's work was recovered from {shown(folder.path)}, which broke off")
    work = _adopt(prepared, earlier, folder.artifacts, WorkSource.RESCORED)
    return work if earlier.change else replace(work, left_in=folder)


def _has_same_checks(stored: StoredTrial, facets: Mapping[str, str]) -> bool:
    return stored.identity.get(identity.CHECKS) == facets[identity.CHECKS]


def _can_be_replayed(prepared: Prepared, change: ChangeInfo, folder: Path) -> bool:
    if not change.redacted or artifacts.unmasked_patch(folder, prepared.redactor) is not None:
        return True
    prepared.warn(
        "the stored patch was redacted, and its secret is not known now, so the agent ran again"
    )
    return False


def _is_still_valid(prepared: Prepared, facets: Mapping[str, str], earlier: TrialResult) -> bool:
    """Compare what is no part of the fingerprint and can still affect the work."""
    if programs.have_changed(facets, earlier.trial.identity):
        prepared.warn("the agent's program has changed since the stored trial, so it ran again")
        return False
    return _fits_todays_timeout(prepared.trial, facets, earlier)


def _fits_todays_timeout(trial: Trial, facets: Mapping[str, str], earlier: TrialResult) -> bool:
    if earlier.trial.identity.get(identity.TIMEOUT) == facets.get(identity.TIMEOUT):
        return True
    limits = filter(None, (trial.timeout_s, trial.agent_timeout_s))
    took = (earlier.metrics.agent_duration_ms or 0) / 1000
    return earlier.agent.status != "timeout" and all(took < limit for limit in limits)


def _adopt(prepared: Prepared, earlier: TrialResult, folder: Path, source: WorkSource) -> Work:
    """Copy the artifacts in `folder` to this run, and return the work that they tell of."""
    for name, path in artifact_files(folder):
        wanted = source is WorkSource.STORED or name.startswith(artifacts.OF_THE_AGENT)
        if wanted and name != "results.json":
            target = prepared.folder.artifacts / name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
    if earlier.change and not prepared.folder.patch.exists():
        raise ConfigError("git-diff.patch is missing here. Get all of the artifacts", Place(folder))
    steps = [StepRun(step.name, step.type, step.agent_result()) for step in earlier.steps]
    for result in (step.result for step in steps):
        result.spend = at_todays_rates(result.spend, result.model, prepared.trial.rates)
        for warning in result.warnings:
            prepared.warn(warning)
    log, last = read_json(folder / "youbencha.log.json"), steps[-1].result
    last.final_message, last.messages = log["final_message"], log["messages"]
    last.message_is_whole = log.get("final_message_complete", True)
    return Work(source, steps, change_info=earlier.change, earlier=earlier)
