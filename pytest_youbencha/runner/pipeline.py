"""The one way that a trial is run: prepare, act, check, finish.

Each stage returns a value, which is put on the `TrialRun` here. A stage that fails leaves its error
there, and the later ones do nothing. `finish` always runs. Calling a stage again does nothing.
"""

import errno
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pytest_youbencha.core import disk, interrupts
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.results.check import Check
from pytest_youbencha.results.result import TrialResult
from pytest_youbencha.runner import artifacts, checkout, inputs, results, reuse, trajectory
from pytest_youbencha.runner.act import run_steps, take_change
from pytest_youbencha.runner.check import (
    check_reference,
    requested_evaluator,
    run_checks,
    run_evaluators,
)
from pytest_youbencha.runner.finish import clear_up, final_result, publish
from pytest_youbencha.runner.prepare import get_ready, open_folder, open_sandbox
from pytest_youbencha.runner.run import Prepared, Progress, TrialRun, Work, WorkSource
from pytest_youbencha.workspace.workspace import Workspace


def prepare(run: TrialRun) -> None:
    """Open the run folder, and find the agents and the commits. Nothing is paid for."""
    if run.error or run.opened:
        return
    with run.recording_errors():
        run.opened = opened = open_folder(run)
        results.write_unfinished(run)
        run.announce(Progress.OPENED)
        opened = replace(opened, trial=reuse.at_earlier_commit(run.trial))
        run.sandbox = open_sandbox(opened)
        run.prepared = get_ready(opened, run.sandbox)


def lay_out(run: TrialRun) -> None:
    """Make the checkout and run the hooks. A trial that is reused from the store needs neither."""
    if run.prepared and not run.workspace and not run.error:
        with run.recording_errors():
            run.workspace = checkout.lay_out(run.prepared)


def act(run: TrialRun) -> None:
    """Get the work: from the store if it is there, else from the agent, exactly once."""
    prepared = run.prepared
    if run.error or run.work or not prepared:
        return
    with run.recording_errors():
        identity = reuse.identify(prepared, run.workspace)
        run.identity = identity.facets
        run.work = reuse.earlier_work(prepared, identity)
        if run.work is None:
            _run_agent(run, prepared)
        elif run.work.source is WorkSource.RESCORED:
            replay(run)
        # Not before the agent, which could read there what the hooks do.
        inputs.write(prepared, run.identity)


def replay(run: TrialRun) -> None:
    """Put earlier work into the checkout, unless it is there."""
    lay_out(run)
    if run.prepared and run.workspace and run.work and not run.work.change and not run.error:
        with run.recording_errors():
            run.work = reuse.replay(run.prepared, run.workspace, run.work)


def check(run: TrialRun) -> None:
    """Run every evaluator on the frozen change."""
    prepared, work = run.prepared, run.work
    if run.error or run.checks or not prepared or not work:
        return
    with run.recording_errors():
        if work.earlier and work.source is WorkSource.STORED:
            run.checks = [entry.check() for entry in work.earlier.evaluators]
            return
        assert run.workspace
        checked = run_checks(prepared, run.workspace, work)
        run.checks = checked.checks
        if checked.stopped_by:
            raise checked.stopped_by
        if run.workspace.reference:
            artifacts.write_reference(prepared, run.workspace.reference)


def check_on_request(run: TrialRun, name: str, config: Mapping[str, Any], number: int) -> Check:
    """Run the evaluator that Python code asks for, for the `number`th time under that name.

    The check counts in a Python test's trial. A suite's checks stay those of its file.
    """
    assert run.prepared
    assert run.workspace
    assert run.work
    if run.context.open_ended:
        # The test's own code between two calls does not use up the trial's time.
        run.deadline.restart(run.trial.timeout_s)
    evaluators = requested_evaluator(run.prepared, run.workspace, name, config, number)
    checked = run_evaluators(run.prepared, run.workspace, run.work, evaluators, run.deadline)
    if run.context.open_ended:
        run.checks = [*run.checks, *checked.checks]
    if checked.stopped_by:
        raise checked.stopped_by
    return checked.checks[0]


def finish(run: TrialRun) -> TrialResult:
    """Write the results, run the post hooks, and leave nothing running."""
    if run.result is not None:
        return run.result
    with interrupts.deferred():
        try:
            with run.recording_errors():
                run.result = publish(run)
        finally:
            clear_up(run)
            run.result = final_result(run)
            run.announce(Progress.FINISHED)
    return run.result


def _run_agent(run: TrialRun, prepared: Prepared) -> None:
    prepared.account.wait_for_turn([*prepared.agents, *prepared.judges])
    for agent in (*prepared.agents, *prepared.judges):
        agent.require_login(prepared.sandbox.spec, prepared.deadline)
    run.workspace = workspace = run.workspace or checkout.lay_out(prepared)
    checkout.settle_start(prepared, workspace, for_agent=True)
    if full := disk.full_disk(run.trial.workspace_dir):
        raise full
    if not all(agent.costless for agent in (*prepared.agents, *prepared.judges)):
        check_reference(prepared, workspace)
    is_paid = bool(prepared.stored) and not all(agent.costless for agent in prepared.agents)
    # A signal stops an agent that is still working. What it has finished is stored first.
    with interrupts.deferred(run.deadline.cancel):
        run.work = work = run_steps(prepared, workspace)
        try:
            with run.recording_errors():
                _close_steps(run, prepared, workspace, work, is_paid=is_paid)
        finally:
            # The change of a failed or interrupted agent is still worth looking at.
            run.work = take_change(prepared, workspace, work)
        if prepared.stored and is_paid and not run.error:
            results.write_unfinished(run)
            prepared.stored.keep("acted")
    if not run.error:
        workspace.write_expected()


def _close_steps(
    run: TrialRun, prepared: Prepared, workspace: Workspace, work: Work, *, is_paid: bool
) -> None:
    """Raise what stopped the steps, or write down at once that they have finished.

    Taking the change of a large tree takes a while. After a kill the next run takes it instead.
    """
    try:
        if work.steps:
            results.write_log(prepared, work)
            trajectory.write(prepared, work)
    finally:
        if work.stopped_by:
            raise work.stopped_by
    # An agent that could not write may have left half of its work.
    if disk.is_full(prepared.folder.path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), prepared.folder.path)
    if is_paid:
        # In this order, since a result with steps and no marker means that they did not finish.
        write_atomically(prepared.folder.unstored_work, workspace.start)
        results.write_unfinished(run)
