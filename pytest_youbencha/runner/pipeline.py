"""The one way that a trial is run: prepare, act, check, finish.

A stage that fails leaves its error on the run, and the later ones do nothing. `finish` always runs.
"""

from dataclasses import replace
from pathlib import Path

from pytest_youbencha.controller.link import Link
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.registry import Registry
from pytest_youbencha.runner import checkout, checks, ending, ready, reuse, spending, work
from pytest_youbencha.runner.run import Context, TrialRun


def prepare(run: TrialRun) -> None:
    """Open the run folder, find the agents and the commits. Nothing is paid for."""
    if run.first_time("prepare"):
        with run.recording_errors():
            ready.open_folder(run)
            reuse.pin_to_earlier_run(run)
            ready.get_ready(run)
            checkout.find_commits(run)
            ready.name_the_branch(run)


def act(run: TrialRun) -> None:
    """Get the change: from the store if it is there, else from the agent, exactly once."""
    if run.error or not run.first_time("act"):
        return
    try:
        with run.recording_errors():
            reuse.identify(run)
            if reuse.take_earlier_work(run):
                return
            spending.wait_for_turn(run, [*run.agents, *spending.judges(run)])
            checkout.settle_start(run)
            work.run_steps(run)
    finally:
        with run.recording_errors():
            if "agent" in run.reached:
                work.take_change(run)
            if "agent" in run.reached and not run.error:
                ending.save_work(run)
                run.workspace.write_expected()


def check(run: TrialRun) -> None:
    """Run every evaluator on the frozen change."""
    if not run.error and not run.checks:
        with run.recording_errors():
            spending.wait_for_turn(run, spending.judges(run))
            checks.run_checks(run)


def finish(run: TrialRun) -> None:
    """Write the results, run the post hooks, tell the controller, and leave nothing running."""
    if run.first_time("finish"):
        try:
            with run.recording_errors():
                ending.publish(run)
        finally:
            ending.close(run)


def run_alone(
    trial: Trial, registry: Registry, allowed_repo_hosts: tuple[str, ...] = ()
) -> TrialRun:
    """Run a trial that tests a task and not an agent: no store, no budget and no post hooks."""
    project = trial.task.project
    link = Link.standalone(project)
    context = Context(registry, link, Path.cwd(), allowed_repo_hosts, stored=False)
    run = TrialRun(replace(trial, task=replace(trial.task, post_hooks=())), context)
    try:
        for stage in (prepare, act, check):
            stage(run)
    finally:
        finish(run)
    return run
