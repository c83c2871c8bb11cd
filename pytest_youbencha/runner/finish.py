"""The last stage: results, post hooks, the store, and clearing up."""

from contextlib import suppress

from pytest_youbencha.core import disk, interrupts
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.results.result import TrialResult
from pytest_youbencha.runner import hooks
from pytest_youbencha.runner.prepare import task_variables
from pytest_youbencha.runner.results import result_of, verdict_of, write_result
from pytest_youbencha.runner.run import Opened, TrialRun, WorkSource

_NOT_FOR_WANT_OF_ROOM = (Failure.CONFIG, Failure.BUDGET, Failure.INTERRUPTED, Failure.DISK_FULL)


def publish(run: TrialRun) -> TrialResult:
    """Write the result, give it to the post hooks, and store it."""
    _blame_a_full_disk(run)
    result, opened = _written_result(run), run.opened
    if opened is None or result.outcome == "not_run":
        return result
    if _post_hooks_are_due(run, opened):
        if opened.stored and result.outcome != "error":
            opened.stored.keep("checked")
        variables = run.prepared.variables if run.prepared else task_variables(run.trial)
        with interrupts.allowed():
            if error := hooks.run_post_hooks(opened, variables, result):
                run.fail(error)
        result = _written_result(run)
    if opened.stored:
        opened.stored.finish(result.outcome)
    return result


def clear_up(run: TrialRun) -> None:
    if run.opened is None:
        return
    try:
        run.opened.cleanup.close()
        if run.opened.stored and run.error and run.error.kind == Failure.LIMIT:
            # The change is too large to take, and would be for the next run too.
            run.opened.stored.forget_unstored_work()
        if _sources_can_go(run):
            run.opened.folder.remove_sources()
    except (OSError, TrialError) as error:
        run.warn(f"could not clear up: {error}")


def final_result(run: TrialRun) -> TrialResult:
    """Return the result with all that clearing up has added, and give up the trial's claim."""
    result = run.result
    if result is None or _is_outdated(result, run):
        result = _written_result(run)
    if run.opened and run.opened.stored:
        run.opened.stored.release()
    return result


def _blame_a_full_disk(run: TrialRun) -> None:
    """What failed while there was no room to write is no verdict on the agent."""
    verdict = verdict_of(run)
    is_stored = run.work is not None and run.work.source is WorkSource.STORED
    if verdict.outcome == "passed" or verdict.failure in _NOT_FOR_WANT_OF_ROOM or is_stored:
        return
    if full := disk.full_disk(run.trial.workspace_dir):
        run.error = TrialError(full.kind, f"{full.message}\n{verdict.message}")


def _sources_can_go(run: TrialRun) -> bool:
    """The checkout stays, whatever was asked, while it is the only copy of finished work."""
    has_patch = run.work is not None and run.work.change_info is not None
    if run.folder.unstored_work.exists() and not has_patch:
        return False
    if run.trial.delete_workspace:
        return True
    return run.context.delete_passed and verdict_of(run).outcome == "passed"


def _written_result(run: TrialRun) -> TrialResult:
    """A verdict that cannot be written down is no verdict."""
    result = result_of(run)
    if run.opened is None:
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


def _post_hooks_are_due(run: TrialRun, opened: Opened) -> bool:
    """They run once for each result: not for a trial that is reused whole or scored by hand."""
    stopped = run.error is not None and run.error.kind == Failure.INTERRUPTED
    repeated = run.trial.rescore or (opened.stored and opened.stored.is_complete)
    return bool(run.trial.task.post_hooks) and not stopped and not repeated
