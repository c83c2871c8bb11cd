"""Puts what agents and hooks made among the artifacts, without their secrets."""

import os
from pathlib import Path

from pytest_youbencha.core.folders import replacing
from pytest_youbencha.core.redaction import Masking, RedactingStream, Redactor
from pytest_youbencha.results.result import ChangeInfo
from pytest_youbencha.runner.run import Opened
from pytest_youbencha.store.entries import artifact_files
from pytest_youbencha.workspace.change import SUBMODULE
from pytest_youbencha.workspace.patches import REDACTED_PATCH_MARK
from pytest_youbencha.workspace.run_folder import MASKED_PATCH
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


def write_patch(opened: Opened, change: Change) -> ChangeInfo:
    """Write the change. If it holds a secret, write it also with masks that can be undone."""
    folder, redactor = opened.folder, opened.redactor
    with replacing(folder.patch) as file:
        stream = RedactingStream(redactor, file.write, Masking.KNOWN)
        change.trees.write_patch(change.start, change.end, stream.write)
        stream.flush()
        redacted = stream.redacted or _secret_in_binary_file(change, redactor)
        if redacted:
            # The mark says that this is no longer what the agent wrote.
            file.seek(0)
            file.truncate()
            file.write(REDACTED_PATCH_MARK)
            change.trees.write_patch(change.start, change.end, stream.write, binary=False)
            stream.flush()
    if redacted:
        with replacing(folder.masked_patch) as file:
            stream = RedactingStream(redactor, file.write, Masking.REVERSIBLE)
            change.trees.write_patch(change.start, change.end, stream.write, as_text=True)
            stream.flush()
        opened.warn(
            "a secret was redacted from git-diff.patch, so the change can be scored again only "
            "where that secret is set"
        )
    return describe_change(change, redacted=redacted)


def write_reference(opened: Opened, reference: Change) -> None:
    """Write the reference for reports to show. It is for reading, so it holds no binary file."""
    with replacing(opened.folder.artifacts / "reference.patch") as file:
        stream = RedactingStream(opened.redactor, file.write, Masking.KNOWN)
        reference.trees.write_patch(reference.start, reference.end, stream.write, binary=False)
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
    """A patch holds binary files compressed, where no search would find a secret."""
    entries = [e for file in change.files if file.binary for e in (file.old, file.new) if e]
    stream = RedactingStream(redactor, len, Masking.KNOWN)
    blobs = list({entry.blob for entry in entries if entry.mode != SUBMODULE})
    for start in range(0, len(blobs), 500):
        change.trees.git.stream(
            "show", "--no-textconv", *blobs[start : start + 500], to=stream.write
        )
    stream.flush()
    return stream.redacted


def keep_handover(opened: Opened, into: Path) -> None:
    for name, path in artifact_files(opened.folder.handover):
        _copy_redacted(path, into / name, opened.redactor)


def clean_hook_output(opened: Opened) -> None:
    """Scripts write to `$ARTIFACTS_DIR` themselves: redact that, and drop links."""
    root = opened.folder.artifacts
    for parent, folders, names in os.walk(root):
        if parent == str(root):
            folders[:] = [name for name in folders if name not in _OUR_OWN]
            names = [name for name in names if name not in _OUR_OWN]
        for path in (Path(parent, name) for name in (*folders, *names)):
            if path.is_symlink():
                path.unlink()
            elif path.is_file() and _holds_secret(path, opened.redactor):
                _copy_redacted(path, path, opened.redactor)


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
