"""Puts what agents and hooks made among the artifacts, without their secrets."""

import os
from pathlib import Path

from pytest_youbencha.core.folders import replacing
from pytest_youbencha.core.redaction import RedactingStream, Redactor
from pytest_youbencha.results.store import artifact_files
from pytest_youbencha.runner.run import TrialRun
from pytest_youbencha.workspace.change import SUBMODULE, Change
from pytest_youbencha.workspace.workspace import REDACTED_PATCH_MARK

_OUR_OWN = {"agent", "evaluators", "hooks", "steps", "git-diff.patch", "results.json"}


def write_patch(run: TrialRun, change: Change) -> None:
    """A patch that had to be redacted is marked, since it is no longer what the agent wrote."""
    with replacing(run.folder.patch) as file:
        stream = RedactingStream(run.redactor, file.write)
        change.trees.write_patch(change.start, change.end, stream.write)
        stream.flush()
        run.patch_redacted = stream.redacted or _secret_in_binary_file(change, run.redactor)
        if run.patch_redacted:
            file.seek(0)
            file.truncate()
            file.write(REDACTED_PATCH_MARK)
            change.trees.write_patch(change.start, change.end, stream.write, binary=False)
            stream.flush()
    if run.patch_redacted:
        run.warnings.append("a secret was redacted from git-diff.patch, so it cannot be replayed")


def _secret_in_binary_file(change: Change, redactor: Redactor) -> bool:
    """A patch holds binary files compressed, where no search would find a secret."""
    entries = [e for file in change.files if file.binary for e in (file.old, file.new) if e]
    stream = RedactingStream(redactor, len)
    blobs = list({entry.blob for entry in entries if entry.mode != SUBMODULE})
    for start in range(0, len(blobs), 500):
        change.trees.git.stream(
            "show", "--no-textconv", *blobs[start : start + 500], to=stream.write
        )
    return stream.redacted


def keep_handover(run: TrialRun, into: Path) -> None:
    for name, path in artifact_files(run.folder.handover):
        _copy_redacted(path, into / name, run.redactor)


def clean_hook_output(run: TrialRun) -> None:
    """Scripts write to `$ARTIFACTS_DIR` themselves: redact that, and drop links."""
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
