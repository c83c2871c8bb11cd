"""Writes the records of what agents and hooks did, without their secrets."""

import os
import platform
from pathlib import Path
from typing import Any

from pytest_youbencha import __version__
from pytest_youbencha.core.folders import remove, replacing
from pytest_youbencha.core.redaction import Masking, RedactingStream, Redactor
from pytest_youbencha.results.jsonfile import plain, write_json
from pytest_youbencha.results.result import (
    FORMAT_VERSION,
    ChangeInfo,
    TokenUsage,
    agent_status,
)
from pytest_youbencha.results.transcript import AgentResult
from pytest_youbencha.runner.run import TrialRun, Work
from pytest_youbencha.store.entries import artifact_files
from pytest_youbencha.trajectories.atif import AgentCall, write_trajectory
from pytest_youbencha.trajectories.recorder import ActionRecorder
from pytest_youbencha.trajectories.trajectory import FILE_NAME
from pytest_youbencha.workspace.patches import REDACTED_PATCH_MARK
from pytest_youbencha.workspace.run_folder import MASKED_PATCH, RunFolder
from pytest_youbencha.workspace.trees import Change

OF_THE_AGENT = ("agent", "steps", "youbencha.log.json", "trajectory.json", "git-diff.patch")
"""The starts of the names of the artifacts that stay when the checks run again."""

_OUR_OWN = {
    "agent",
    "evaluators",
    "hooks",
    "steps",
    "git-diff.patch",
    MASKED_PATCH,
    "results.json",
    "trajectory.json",
}
_LEFT_OUT_LISTED = 200


def write_record_of_work(run: TrialRun, work: Work, folder: RunFolder) -> None:
    """Write the log and the trajectory of the steps that have run, if there are any."""
    if work.steps:
        _write_log(run, work, folder)
        _write_trajectory(run, work, folder)


def _write_log(run: TrialRun, work: Work, folder: RunFolder) -> None:
    result, redactor = work.agent_result, run.redactor
    calls = [step.result for step in work.steps]
    faults = [fault for call in calls for fault in (*call.earlier_faults, call.fault) if fault]
    effort = run.agents[-1].spec.effort
    unredacted = redactor.text(result.final_message, Masking.OUTPUT) == result.final_message
    log = {
        "version": FORMAT_VERSION,
        "agent": {
            "name": work.steps[-1].agent,
            "version": result.version or "",
            "adapter_version": __version__,
        },
        "model": {
            "name": result.model or "",
            "provider": result.provider or "",
            "parameters": {"effort": effort} if effort else {},
        },
        "execution": {
            "started_at": result.started_at,
            "completed_at": result.completed_at,
            "duration_ms": result.duration_ms,
            "exit_code": result.exit_code,
            "status": agent_status(result),
        },
        "messages": result.messages,
        "final_message": result.final_message,
        "final_message_complete": result.message_is_whole and unredacted,
        "usage": TokenUsage.of(result.spend).to_json() | {"estimated_cost_usd": result.spend.usd},
        "errors": [{"message": f.message, "timestamp": result.completed_at} for f in faults],
        "environment": machine()
        | {"youbencha_version": __version__, "working_directory": folder.modified.name},
    }
    write_json(folder.log, plain(redactor.data(log, Masking.OUTPUT)))


def machine() -> dict[str, Any]:
    """Return what youBencha's files say of the machine."""
    system = os.uname()
    return {
        "os": f"{system.sysname} {system.release}",
        "node_version": "",
        "python_version": platform.python_version(),
    }


def _write_trajectory(run: TrialRun, work: Work, folder: RunFolder) -> None:
    """Write `trajectory.json`. A failure costs a warning, and not the work that was paid for."""
    path = folder.artifacts / FILE_NAME
    calls = [
        AgentCall(
            step.name, step.agent, step.result.version, step.result.model, _recorder_of(step.result)
        )
        for step in work.steps
    ]
    # The agent may have been able to write a file of this name.
    remove(path)
    try:
        checkout = run.sandbox.inside(folder.modified)
        write_trajectory(path, calls, work.spend, checkout, run.redactor)
    except Exception as error:
        run.warn(f"{FILE_NAME} could not be written: {error}")
    for step in work.steps:
        # That frees the recorder's temporary database.
        step.result.recorder = None


def _recorder_of(result: AgentResult) -> ActionRecorder:
    """Return a call's actions. Of an adapter that records none, only what was said is known."""
    if result.recorder:
        return result.recorder
    recorder = ActionRecorder(shows=())
    for message in result.messages:
        if message.get("role") == "user":
            recorder.say("user", str(message.get("content")))
    recorder.say("agent", str(result.final_message))
    return recorder


def write_patch(run: TrialRun, change: Change) -> ChangeInfo:
    """Write the change. If it holds a secret, write it also with masks that can be undone."""
    folder, redactor = run.folder, run.redactor
    with replacing(folder.patch) as file:
        stream = RedactingStream(redactor, file.write, Masking.KNOWN)
        change.write_patch(stream.write)
        stream.flush()
        redacted = stream.redacted or _secret_in_binary_file(change, redactor)
        if redacted:
            # The mark says that this is no longer what the agent wrote.
            file.seek(0)
            file.truncate()
            file.write(REDACTED_PATCH_MARK)
            change.write_patch(stream.write, binary=False)
            stream.flush()
    if redacted:
        with replacing(folder.masked_patch) as file:
            stream = RedactingStream(redactor, file.write, Masking.REVERSIBLE)
            change.write_patch(stream.write, as_text=True)
            stream.flush()
        run.warn(
            "a secret was redacted from git-diff.patch, so the change can be scored again only "
            "where that secret is set"
        )
    return describe_change(change, redacted=redacted)


def write_reference(run: TrialRun, reference: Change) -> None:
    """Write the reference for reports to show. It is for reading, so it holds no binary file."""
    with replacing(run.folder.artifacts / "reference.patch") as file:
        stream = RedactingStream(run.redactor, file.write, Masking.KNOWN)
        reference.write_patch(stream.write, binary=False)
        stream.flush()


def describe_change(change: Change, *, redacted: bool) -> ChangeInfo:
    return ChangeInfo(
        start=change.start,
        end=change.end,
        files_changed=len(change.files),
        lines_added=sum(file.additions for file in change.files),
        lines_removed=sum(file.deletions for file in change.files),
        left_out=list(change.left_out[:_LEFT_OUT_LISTED]),
        patch="artifacts/git-diff.patch",
        redacted=redacted,
    )


def _secret_in_binary_file(change: Change, redactor: Redactor) -> bool:
    """Search the binary files themselves, since a patch holds them compressed."""
    stream = RedactingStream(redactor, len, Masking.KNOWN)
    change.trees.write_contents([file for file in change.files if file.binary], stream.write)
    stream.flush()
    return stream.redacted


def keep_handover(run: TrialRun, into: Path) -> None:
    for name, path in artifact_files(run.folder.handover):
        _copy_redacted(path, into / name, run.redactor)


def clean_hook_output(run: TrialRun) -> None:
    """Redact what scripts wrote to `$ARTIFACTS_DIR`, and remove their links."""
    root = run.folder.artifacts
    for parent, folders, names in os.walk(root):
        if parent == str(root):
            folders[:] = [name for name in folders if name not in _OUR_OWN]
            names = [name for name in names if name not in _OUR_OWN]
        for path in (Path(parent, name) for name in (*folders, *names)):
            if path.is_symlink():
                path.unlink()
            elif path.is_file() and _holds_secret(path, run.redactor):
                _copy_redacted(path, path, run.redactor)


def _holds_secret(path: Path, redactor: Redactor) -> bool:
    stream = RedactingStream(redactor, len)
    _pour(path, stream)
    return stream.redacted


def _copy_redacted(source: Path, target: Path, redactor: Redactor) -> None:
    with replacing(target) as file:
        _pour(source, RedactingStream(redactor, file.write))


def _pour(source: Path, stream: RedactingStream) -> None:
    with source.open("rb") as file:
        while chunk := file.read(1 << 20):
            stream.write(chunk)
    stream.flush()
