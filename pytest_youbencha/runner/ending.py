"""The last stage: results, post hooks, the store, and clearing up."""

from contextlib import suppress

from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.runner import hooks, record, reuse, spending
from pytest_youbencha.runner.run import TrialRun


def save_work(run: TrialRun) -> None:
    """Paid work goes into the store before any check could be cut off."""
    if not all(agent.costless for agent in run.agents):
        record.write_unfinished(run)
        reuse.keep(run, "acted")


def publish(run: TrialRun) -> None:
    has_verdict = run.outcome in ("passed", "failed")
    write_results(run)
    if "opened" not in run.reached:
        return
    if _post_hooks_are_due(run):
        if has_verdict:
            reuse.keep(run, "checked")
        try:
            hooks.run_post_hooks(run)
        finally:
            write_results(run)
    if run.outcome != "not_run":
        reuse.keep(run, "finished" if run.outcome in ("passed", "failed") else "error")


def close(run: TrialRun) -> None:
    try:
        run.cleanup.close()
        if run.trial.delete_workspace and "opened" in run.reached:
            run.folder.remove_sources()
    except (OSError, TrialError) as error:
        run.warnings.append(f"could not clear up: {error}")
    if _is_outdated(run):
        write_results(run)
    # With the controller gone, the run folder still has everything.
    with suppress(TrialError):
        if "opened" in run.reached:
            run.context.link.deliver(run.folder, run.delivered)
        spending.settle(run)
        reported = None if run.context.open_ended else run.results
        run.context.link.ask("end", trial=run.id, results=reported)
    run.announce("finished")


def write_results(run: TrialRun) -> None:
    """A verdict that cannot be written down is no verdict."""
    try:
        record.write_results(run)
    except OSError as error:
        run.fail(TrialError(Failure.INTERNAL, f"cannot write results.json: {error.strerror}"))
        with suppress(OSError):
            record.write_results(run)


def _is_outdated(run: TrialRun) -> bool:
    written = run.results
    return not written or (written["trial"]["outcome"], len(written["warnings"])) != (
        run.outcome,
        len(run.warnings),
    )


def _post_hooks_are_due(run: TrialRun) -> bool:
    """Once for each result: not again for a trial that is reused whole or scored by hand."""
    stopped = run.error is not None and run.error.kind == Failure.INTERRUPTED
    repeated = "stored" in run.reached or run.trial.rescore is not None
    return bool(run.trial.task.post_hooks) and not (stopped or repeated or run.outcome == "not_run")
