"""Takes an agent's work from the store or from an earlier run."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pytest_youbencha.core.errors import ConfigError, Place
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.results.jsonfile import read_json
from pytest_youbencha.results.prices import at_todays_rates
from pytest_youbencha.results.result import TrialResult
from pytest_youbencha.results.store import artifact_files
from pytest_youbencha.runner import artifacts, checkout, identity
from pytest_youbencha.runner.identity import Describer
from pytest_youbencha.runner.run import Prepared, StepRun, Work, WorkSource
from pytest_youbencha.workspace.workspace import Workspace


def identify(prepared: Prepared, workspace: Workspace | None) -> dict[str, str]:
    """Return the trial's identity. There is a `workspace` only if a fixture has asked for it."""
    describer = Describer(prepared.trial, prepared.variables, prepared.redactor)
    scripts = [file for hook in prepared.pre_hooks for file in hook.identity_files()]
    facets = describer.work(prepared.agents, scripts, prepared.origin)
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
    trial = prepared.trial
    if trial.rescore:
        return _adopt(prepared, _result_to_score(trial.rescore), trial.rescore, WorkSource.RESCORED)
    if trial.reuse and prepared.context.stored:
        return _stored_work(prepared, facets)
    return None


def replay(prepared: Prepared, workspace: Workspace, work: Work) -> Work:
    """Put earlier work into the checkout, and return it with its change."""
    assert work.change_info
    checkout.settle_start(prepared, workspace, for_agent=False)
    if workspace.start != work.change_info.start:
        prepared.warn("the starting tree is not the one that the agent had")
    try:
        workspace.apply_patch(prepared.folder.patch)
    except ConfigError as error:
        again = "" if prepared.trial.rescore else "\nTo run the agent again, use --yb-fresh."
        raise ConfigError(error.message + again) from None
    prepared.sandbox.close()
    change = workspace.capture()
    workspace.write_expected()
    info = artifacts.describe_change(change, redacted=work.change_info.redacted)
    return replace(work, change=change, change_info=info)


def _result_to_score(folder: Path) -> TrialResult:
    path = folder / "results.json"
    earlier = TrialResult.read(path)
    if not earlier.agent_finished:
        raise ConfigError("its agent did not finish, so there is nothing to score", Place(path))
    return earlier


def _stored_work(prepared: Prepared, facets: Mapping[str, str]) -> Work | None:
    stored = prepared.slot.find(identity.fingerprint(facets))
    if stored is None:
        return None
    earlier, folder = prepared.slot.fetch(stored)
    if not earlier.change or not _fits_todays_timeout(prepared.trial, facets, earlier):
        return None
    same_checks = earlier.trial.identity.get(identity.CHECKS) == facets[identity.CHECKS]
    with_checks = same_checks and stored.stage != "acted"
    if not with_checks and earlier.change.redacted:
        prepared.warn("the stored patch was redacted and cannot be scored, so the agent ran again")
        return None
    prepared.slot.take_over(stored, with_checks=with_checks)
    source = WorkSource.STORED if with_checks else WorkSource.RESCORED
    return _adopt(prepared, earlier, folder, source)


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
    if not prepared.folder.patch.exists():
        raise ConfigError("git-diff.patch is missing here. Get all of the artifacts", Place(folder))
    steps = [StepRun(step.name, step.type, step.agent_result()) for step in earlier.steps]
    for result in (step.result for step in steps):
        result.spend = at_todays_rates(result.spend, result.model, prepared.trial.rates)
    log, last = read_json(folder / "youbencha.log.json"), steps[-1].result
    last.final_message, last.messages = log["final_message"], log["messages"]
    last.message_is_whole = log.get("final_message_complete", True)
    return Work(source, steps, change_info=earlier.change, earlier=earlier)
