"""Writes a fix as a task's folder."""

import re
from dataclasses import dataclass
from pathlib import Path

from pytest_youbencha.authoring import commands
from pytest_youbencha.authoring.editing import Quoted, document, edit_text
from pytest_youbencha.authoring.forge.address import Address, remote_of
from pytest_youbencha.authoring.harvest.fixes import Fix
from pytest_youbencha.authoring.harvest.split import Split, Splitter, by_change, change_key
from pytest_youbencha.authoring.prompts.lint import Linter
from pytest_youbencha.authoring.prompts.pointers import REMOVED, Pointers
from pytest_youbencha.core.errors import ConfigError, shown
from pytest_youbencha.core.folders import publishing
from pytest_youbencha.core.redaction import without_login
from pytest_youbencha.core.trial import slug
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.tasks import BenchTask, load_tasks
from pytest_youbencha.workspace.origin import is_remote

_NO_COMMAND = "echo 'Set verify.command in task.yaml' >&2; exit 127"
_COMMENT = re.compile(r"(```.*?```)|<!--.*?-->\n*", re.DOTALL)


class DuplicateError(ConfigError):
    """The project has a task of this change."""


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
    """Return a new task's folder. Raise if the id is unfit or taken."""
    if slug(task_id) != task_id.lower() or not 0 < len(task_id) <= 100:
        raise ConfigError(f"'{task_id}' cannot be a task's id. Try '{slug(task_id)[:100]}'")
    if (folder := bench.folder / "tasks" / task_id).exists():
        raise ConfigError(f"{shown(folder)} exists already. Remove it, or give another --id")
    return folder


def create_task(
    bench: Bench, fix: Fix, overrides: TaskOverrides, into: Path | None = None
) -> Created:
    """Write a fix as a task. With `into`, it is a draft in that folder."""
    folder = folder_for(bench, overrides.id or _free_id(bench, fix, into))
    history = fix.history
    splitter = Splitter(bench.config.harvest, history.paths(fix.commit))
    split = splitter.split(history.changes([(fix.base, fix.commit)])[fix.commit])
    if why := split.why_no_task():
        raise ConfigError(f"{fix.commit[:12]} cannot be a task: {why}")
    tests_patch = history.patch(fix.base, fix.commit, split.tests)
    if not (overrides.id or into) and (
        twin := by_change(load_tasks(bench)).get(change_key(tests_patch))
    ):
        raise DuplicateError(
            f"{fix.commit[:12]} is the same change as the task {twin}. With --id it is made anyway"
        )
    warnings = list(fix.warnings)
    command, setup, environment = _how_to_test(bench, fix, split, overrides)
    if not command:
        warnings.append("cannot tell how the tests are run. Set verify.command in task.yaml")
    prompt = cleaned_prompt(bench, fix)
    if prompt.count(REMOVED) > fix.prompt.count(REMOVED):
        warnings.append(f"what led from the prompt to the fix now reads {REMOVED}")
    verify = {
        "network": False,
        "protected_paths": splitter.protected_paths(split),
        "tests_patch": "tests.patch",
        "setup": list(setup),
        "command": command or _NO_COMMAND,
    }
    fields = {
        "source": _source(bench, fix),
        "prompt": "prompt.md",
        "environment": environment,
        "verify": verify,
        "reference_patch": "reference.patch",
    }
    files = {
        "task.yaml": document("Task", fields).encode(),
        "prompt.md": f"{prompt or 'Describe the task here.'}\n".encode(errors="replace"),
        "tests.patch": tests_patch,
        "reference.patch": history.patch(fix.base, fix.commit, split.reference),
    }
    if into:
        folder = into / folder.name
    with publishing(folder) as draft:
        for name, content in files.items():
            (draft / name).write_bytes(content)
    task = BenchTask.at(folder / "task.yaml", bench)
    edit_text(task.values.prompt, Linter.of(task).mended)
    return Created(BenchTask.at(task.file, bench), split, warnings)


def pointers_to(bench: Bench, fix: Fix) -> Pointers:
    return Pointers.to(fix.url or str(fix.number), fix.commit, [Address.of(bench)])


def cleaned_prompt(bench: Bench, fix: Fix) -> str:
    """Return a fix's prompt less a template's comments, and less what leads to the fix."""
    written = _COMMENT.sub(r"\1", fix.prompt.replace("\r\n", "\n")).strip()
    return pointers_to(bench, fix).removed_from(written)


def _free_id(bench: Bench, fix: Fix, drafts: Path | None) -> str:
    """Return the pull request's number, or the commit if a harvest has met that number."""
    number = str(fix.number or "")
    taken = drafts and any(
        (folder / number).exists() for folder in (drafts, bench.folder / "tasks")
    )
    return number if number and not taken else fix.commit[:8]


def _how_to_test(
    bench: Bench, fix: Fix, split: Split, overrides: TaskOverrides
) -> tuple[str | None, tuple[str, ...], object]:
    """Return the task's command and setup, and its `environment` if it needs one of its own."""
    tests = [file.path for file in split.tests if not file.deleted]
    given = overrides.command and commands.with_tests(overrides.command, tests)
    project, files = bench.config.environment, fix.history.files(fix.commit)
    if project is None:
        # A Dockerfile, or a command of the user's, was written for programs that are there.
        automatic = not (bench.dockerfile or given or overrides.setup)
    else:
        automatic = project.auto
    environment: object = None
    if project is None and automatic and commands.in_environment(files, tests):
        environment = "auto"
    elif project and project != (saved := Bench.at(bench.folder).config.environment):
        # The recipe is not in config.yaml, where it would have changed the older tasks.
        keys = project.model_dump(mode="json", exclude_defaults=True)
        if services := keys.get("services"):
            keys["services"] = [{name: own} if own else name for name, own in services.items()]
        environment = keys if saved or len(keys) > 1 else "auto"
    ways = commands.ways_to_test(bench.config.verify, files, tests, automatic=automatic)
    if given or not (found := next(ways, None)):
        return given, overrides.setup, environment
    return found.whole, overrides.setup or found.setup, environment


def _source(bench: Bench, fix: Fix) -> dict[str, object]:
    remote = remote_of(bench)
    return {
        # A path on this machine would mean nothing to the next person.
        "remote": without_login(remote) if remote and is_remote(remote) else None,
        "pull_request": fix.url or fix.number,
        "base_commit": Quoted(fix.base),
        "fix_commit": Quoted(fix.commit),
    }
