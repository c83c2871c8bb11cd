"""Writes a fix as a task's folder."""

import os
import re
import uuid
from dataclasses import dataclass
from pathlib import Path

from pytest_youbencha.authoring.editing import edit_text
from pytest_youbencha.authoring.forge.address import Address, remote_of
from pytest_youbencha.authoring.harvest.commands import Runner, guess_runner, with_tests
from pytest_youbencha.authoring.harvest.fixes import Fix
from pytest_youbencha.authoring.harvest.split import Split, Splitter
from pytest_youbencha.authoring.harvest.writing import Quoted, document
from pytest_youbencha.authoring.prompts.lint import Linter
from pytest_youbencha.authoring.prompts.pointers import REMOVED, Pointers
from pytest_youbencha.core.errors import ConfigError, shown
from pytest_youbencha.core.folders import remove
from pytest_youbencha.core.redaction import without_login
from pytest_youbencha.core.trial import slug
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.tasks import BenchTask
from pytest_youbencha.workspace.origin import is_remote

_NO_RUNNER = Runner("echo 'Set verify.command in task.yaml' >&2; exit 127")
_COMMENT = re.compile(r"(```.*?```)|<!--.*?-->\n*", re.DOTALL)


@dataclass(frozen=True)
class TaskOverrides:
    """What the user says about a new task. The rest is worked out."""

    id: str | None = None
    command: str | None = None
    setup: tuple[str, ...] = ()


@dataclass(frozen=True)
class Created:
    task: BenchTask
    split: Split
    warnings: list[str]


def folder_for(bench: Bench, task_id: str) -> Path:
    """Raises if the id is unfit or taken."""
    if slug(task_id) != task_id.lower() or not 0 < len(task_id) <= 100:
        raise ConfigError(f"'{task_id}' cannot be a task's id. Try '{slug(task_id)[:100]}'")
    if (folder := bench.folder / "tasks" / task_id).exists():
        raise ConfigError(f"{shown(folder)} exists already. Remove it, or give another --id")
    return folder


def create_task(bench: Bench, fix: Fix, overrides: TaskOverrides) -> Created:
    folder = folder_for(bench, overrides.id or str(fix.number or fix.commit[:8]))
    history, splitter = fix.history, Splitter(bench.config.harvest)
    split = splitter.split(history.changes([(fix.base, fix.commit)])[fix.commit])
    if why := split.why_no_task():
        raise ConfigError(f"{fix.commit[:12]} cannot be a task: {why}")
    warnings = list(fix.warnings)
    tests = [file.path for file in split.tests if not file.deleted]
    runner = with_tests(overrides.command, tests) if overrides.command else None
    if not (runner := runner or guess_runner(history, fix.commit, tests)):
        warnings.append("cannot tell how the tests are run. Set verify.command in task.yaml")
    written = _COMMENT.sub(r"\1", fix.prompt.replace("\r\n", "\n")).strip()
    pointers = Pointers.to(fix.url or str(fix.number), fix.commit, [Address.of(bench)])
    if (prompt := pointers.removed_from(written)) != written:
        warnings.append(f"what led from the prompt to the fix now reads {REMOVED}")
    text = _document(bench, fix, runner or _NO_RUNNER, splitter.protected_paths(split), overrides)
    files = {
        "task.yaml": text.encode(),
        "prompt.md": f"{prompt or 'Describe the task here.'}\n".encode(errors="replace"),
        "tests.patch": history.patch(fix.base, fix.commit, split.tests),
        "reference.patch": history.patch(fix.base, fix.commit, split.reference),
    }
    _write_whole(folder, files)
    task = BenchTask.at(folder / "task.yaml", bench)
    edit_text(task.values.prompt, Linter(task).mended)
    return Created(BenchTask.at(task.file, bench), split, warnings)


def _document(
    bench: Bench, fix: Fix, runner: Runner, protected: list[str], overrides: TaskOverrides
) -> str:
    remote = remote_of(bench)
    source = {
        # A path on this machine would mean nothing to the next person.
        "remote": without_login(remote) if remote and is_remote(remote) else None,
        "pull_request": fix.url or fix.number,
        "base_commit": Quoted(fix.base),
        "fix_commit": Quoted(fix.commit),
    }
    verify = {
        "network": False,
        "protected_paths": protected,
        "tests_patch": "tests.patch",
        "setup": list(overrides.setup),
        "command": runner.command,
        "junit": runner.junit,
    }
    fields = {"prompt": "prompt.md", "verify": verify, "reference_patch": "reference.patch"}
    return document("Task", {"source": source, **fields})


def _write_whole(folder: Path, files: dict[str, bytes]) -> None:
    draft = folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}.tmp")
    draft.mkdir(parents=True)
    try:
        for name, content in files.items():
            (draft / name).write_bytes(content)
        os.rename(draft, folder)
    finally:
        remove(draft)
