"""Takes an agent's work from the store or from an earlier run, and puts new work in the store."""

import shutil
from dataclasses import replace
from pathlib import Path

from pytest_youbencha.core.errors import ConfigError, Place, TrialError
from pytest_youbencha.core.trial import Rates
from pytest_youbencha.results import bundle
from pytest_youbencha.results.bundle import Results
from pytest_youbencha.results.prices import at_todays_rates
from pytest_youbencha.results.store import Stage, artifact_files, cell_of
from pytest_youbencha.results.transcript import AgentResult, Fault
from pytest_youbencha.runner import checkout, identity
from pytest_youbencha.runner.identity import Describer
from pytest_youbencha.runner.run import StepRun, TrialRun

_AGENT_S_FILES = ("agent", "steps", "youbencha.log.json", "git-diff.patch")


def identify(run: TrialRun) -> None:
    assert run.origin
    describer = Describer(run.trial, run.variables, run.redactor)
    scripts = [file for hook in run.pre_hooks for file in hook.identity_files()]
    run.identity = describer.work(run.agents, scripts, run.origin)
    run.identity[identity.CHECKS] = describer.checks(run.evaluators, run.origin)
    if "laid out" in run.reached and (edits := run.workspace.edits_since_prepared()):
        run.identity[identity.ADDITIONS] = identity.digest_of_edits(edits)
    run.fingerprint = identity.fingerprint(run.identity)


def pin_to_earlier_run(run: TrialRun) -> None:
    """A change is scored again on the commit that it was made on, wherever the branch is now."""
    if not run.trial.rescore:
        return
    path = run.trial.rescore / "results.json"
    earlier = bundle.read_json(path)
    steps = earlier.get("steps")
    if not steps or not earlier["change"] or any(step.get("failure") for step in steps):
        raise ConfigError("its agent did not finish, so there is nothing to score", Place(path))
    run.earlier = earlier
    if commit := earlier["test_case"]["commit"]:
        task = replace(run.trial.task, source=replace(run.trial.task.source, commit=commit))
        run.trial = replace(run.trial, task=task)


def take_earlier_work(run: TrialRun) -> bool:
    """Says whether the agent's work is in place without the agent having run."""
    if run.trial.rescore and run.earlier:
        _adopt(run, run.earlier, run.trial.rescore, with_checks=False)
        # The facets of the work are those that held when it was done.
        checks = {identity.CHECKS: run.identity[identity.CHECKS]}
        run.identity, run.fingerprint = run.earlier["trial"]["identity"] | checks, None
        return True
    trial, link = run.trial, run.context.link
    if not (trial.reuse and run.context.stored):
        return False
    cell = cell_of(trial.task.name, trial.setup.id, trial.attempt)
    entry = link.ask(
        "find", store=link.portable(trial.store), cell=cell, fingerprint=run.fingerprint
    )
    if not entry:
        return False
    stored = run.folder.scratch / "stored"
    link.fetch(entry["artifacts"], entry["files"], stored)
    earlier = bundle.read_json(stored / "results.json")
    same_checks = entry["identity"].get(identity.CHECKS) == run.identity[identity.CHECKS]
    whole = same_checks and entry["stage"] != "acted"
    if not _fits_todays_timeout(run, earlier):
        return False
    if not whole and earlier["change"]["redacted"]:
        run.warnings.append(
            "the stored patch was redacted and cannot be scored, so the agent ran again"
        )
        return False
    run.store_entry = entry["name"]
    if whole and entry["stage"] == "finished":
        run.reached.add("stored")
    _adopt(run, earlier, stored, with_checks=whole)
    return True


def replay(run: TrialRun) -> None:
    """Put earlier work into the checkout."""
    assert run.earlier
    checkout.settle_start(run)
    if run.workspace.start != run.earlier["change"]["start"]:
        run.warnings.append("the starting tree is not the one that the agent had")
    try:
        run.workspace.apply_patch(run.folder.patch)
    except ConfigError as error:
        again = "" if run.trial.rescore else "\nTo run the agent again, use --yb-fresh."
        raise ConfigError(error.message + again) from None
    run.sandbox.close()
    run.change = run.workspace.capture()
    run.workspace.write_expected()


def keep(run: TrialRun, stage: Stage) -> None:
    """A store that cannot be written costs a warning, not the verdict."""
    link = run.context.link
    try:
        link.deliver(run.folder, run.delivered)
        if run.context.stored and not run.trial.rescore and "stored" not in run.reached:
            name = link.ask(
                "keep",
                store=link.portable(run.trial.store),
                folder=link.portable(run.folder.path),
                fingerprint=run.fingerprint or "none",
                stage=stage,
                replaces=None if stage == "error" else run.store_entry,
            )
            run.store_entry = run.store_entry if stage == "error" else name
    except TrialError as error:
        run.warnings.append(f"this trial is not in the store: {error.message}")


def _fits_todays_timeout(run: TrialRun, earlier: Results) -> bool:
    if earlier["trial"]["identity"].get(identity.TIMEOUT) == run.identity.get(identity.TIMEOUT):
        return True
    limits = filter(None, (run.trial.timeout_s, run.trial.agent_timeout_s))
    took = earlier["metrics"]["agent_duration_ms"] / 1000
    return earlier["agent"]["status"] != "timeout" and all(took < limit for limit in limits)


def _adopt(run: TrialRun, earlier: Results, artifacts: Path, *, with_checks: bool) -> None:
    run.earlier = earlier
    for name, path in artifact_files(artifacts):
        if name != "results.json" and (with_checks or name.startswith(_AGENT_S_FILES)):
            (run.folder.artifacts / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, run.folder.artifacts / name)
    if not run.folder.patch.exists():
        raise ConfigError(
            "git-diff.patch is missing here. Get all of the artifacts", Place(artifacts)
        )
    log = bundle.read_json(artifacts / "youbencha.log.json")
    run.steps = [
        StepRun(step["name"], step["type"], _result_of(step, run.trial.rates))
        for step in earlier["steps"]
    ]
    last = run.steps[-1].result
    last.final_message, last.messages = log["final_message"], log["messages"]
    last.message_is_whole = log.get("final_message_complete", True)
    run.patch_redacted = earlier["change"]["redacted"]
    if with_checks:
        run.checks = [bundle.check_of(entry) for entry in earlier["evaluators"]]
        run.reached.add("reused checks")
    else:
        replay(run)


def _result_of(step: Results, rates: Rates) -> AgentResult:
    same = ("model", "provider", "exit_code", "limit_reached", "version", "can_reach_forge")
    return AgentResult(
        **{name: step[name] for name in (*same, "started_at", "completed_at", "duration_ms")},
        timed_out=step["status"] == "timeout",
        spend=at_todays_rates(bundle.spend_of(step["cost"]), step["model"], rates),
        earlier_faults=[Fault(retry["kind"], retry["message"]) for retry in step["retries"]],
    )
