"""The last stage: results, post hooks, the store, and clearing up."""

from contextlib import suppress

from pytest_youbencha.core import disk, interrupts
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.results.result import TrialResult
from pytest_youbencha.runner import hooks
from pytest_youbencha.runner.results import result_of, verdict_of, write_result
from pytest_youbencha.runner.run import Progress, Stage, TrialRun, WorkSource

_NOT_FOR_WANT_OF_ROOM = (Failure.CONFIG, Failure.BUDGET, Failure.INTERRUPTED, Failure.DISK_FULL)


def finish(run: TrialRun) -> TrialResult:
    """Write the results, run the post hooks, and leave nothing running."""
    if run.result is not None:
        return run.result
    with interrupts.deferred():
        try:
            with run.recording_errors():
                run.result = _publish(run)
        finally:
            _clean_up(run)
            run.result = _final_result(run)
            run.announce(Progress.FINISHED)
    return run.result


def _publish(run: TrialRun) -> TrialResult:
    """Write the result, give it to the post hooks, and store it."""
    _blame_a_full_disk(run)
    result = _written_result(run)
    if not run.has_reached(Stage.OPENED) or result.outcome == "not_run":
        return result
    if _post_hooks_are_due(run):
        if run.stored and result.outcome != "error":
            run.stored.keep("checked")
        with interrupts.allowed():
            if error := hooks.run_post_hooks(run, result):
                run.fail(error)
        result = _written_result(run)
    if run.stored:
        run.stored.finish(result.outcome)
    return result


def _clean_up(run: TrialRun) -> None:
    if not run.has_reached(Stage.OPENED):
        return
    try:
        run.cleanup.close()
        if run.stored and run.error and run.error.kind == Failure.LIMIT:
            # The change is too large to take, and would be for the next run too.
            run.stored.forget_unstored_work()
        if _sources_can_go(run):
            run.folder.remove_sources()
    except (OSError, TrialError) as error:
        run.warn(f"could not clear up: {error}")


def _final_result(run: TrialRun) -> TrialResult:
    """Return the result with all that clearing up has added, and give up the trial's claim."""
    result = run.result
    if result is None or _is_outdated(result, run):
        result = _written_result(run)
    if run.stored:
        run.stored.release()
    return result


def _blame_a_full_disk(run: TrialRun) -> None:
    """Make a full disk the error, since what failed for want of room is no verdict on the agent."""
    verdict = verdict_of(run)
    is_stored = run.work.source is WorkSource.STORED
    if verdict.outcome == "passed" or verdict.failure in _NOT_FOR_WANT_OF_ROOM or is_stored:
        return
    if full := disk.full_disk(run.trial.workspace_dir):
        run.error = TrialError(full.kind, f"{full.message}\n{verdict.message}")


def _sources_can_go(run: TrialRun) -> bool:
    """Say whether to delete the checkout. It stays while it is the only copy of finished work."""
    has_patch = run.work.change_info is not None
    if run.folder.unstored_work.exists() and not has_patch:
        return False
    if run.trial.delete_workspace:
        return True
    return (
        run.context.options.delete_passed
        and not run.context.open_ended
        and verdict_of(run).outcome == "passed"
    )


def _written_result(run: TrialRun) -> TrialResult:
    """Write the result, and return it. One that cannot be written becomes an error."""
    result = result_of(run)
    if not run.has_reached(Stage.OPENED):
        return result
    try:
        write_result(run, result)
    except OSError as error:
        run.fail_on(error)
        result = result_of(run)
        with suppress(OSError):
            write_result(run, result)
    return result


def _is_outdated(result: TrialResult, run: TrialRun) -> bool:
    return result.outcome != verdict_of(run).outcome or len(result.warnings) != len(run.warnings)


def _post_hooks_are_due(run: TrialRun) -> bool:
    """Say whether to run them. They have run for a trial that is reused whole or scored by hand."""
    stopped = run.error is not None and run.error.kind == Failure.INTERRUPTED
    repeated = run.trial.rescore or (run.stored and run.stored.is_complete)
    return bool(run.trial.task.post_hooks) and not stopped and not repeated
