"""`.ber/bench/ledger.jsonl`: the tasks that a project has had, so that a removed one stays away.

It has a line for each task. One whose folder is gone was removed, in whatever way. Git's history
tells of the tasks that were removed without ever being listed.
"""

import hashlib
import os
import posixpath
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated

import yaml
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from pytest_youbencha.authoring.harvest.split import change_key
from pytest_youbencha.authoring.history import History
from pytest_youbencha.core.errors import ConfigError, Place, shown
from pytest_youbencha.core.folders import data_folder, publishing, remove, write_atomically
from pytest_youbencha.core.textfile import as_utf8, read_text
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.tasks import task_files

FILE_NAME = "ledger.jsonl"
REMOVED = "its task was removed (`yb task restore` brings it back)"
_TASK_FILE = re.compile(r"[^./][^/]*/task\.ya?ml")
_DIGITS = 16


class KnownTask(BaseModel):
    task: Annotated[str, Field(pattern=r"^[^./][^/]*$")]
    commit: str | None = None
    """The fix that it was made of."""
    tests: str | None = None
    """The start of its `change_key`, which a backport or a rebased copy of the fix shares."""
    dropped: str | None = None
    """The date of `yb task drop`."""
    why: str | None = None

    def is_of(self, commit: str | None, key: str) -> bool:
        """Say whether it was made of a commit, or of a change with this `change_key`."""
        if commit and self.commit and commit.startswith(self.commit):
            return True
        return self.tests == key[:_DIGITS]

    def lives_on_as(self, other: "KnownTask") -> bool:
        """Say whether a task of today is this one, which may have been renamed or edited."""
        if self.task == other.task:
            return not (self.commit and other.commit) or self.commit[:7] == other.commit[:7]
        is_same_change = (self.commit, self.tests) == (other.commit, other.tests)
        return is_same_change and bool(self.commit or self.tests) and not self.dropped


class _Harvest(BaseModel):
    harvested: Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]


_LINE: TypeAdapter[KnownTask | _Harvest] = TypeAdapter(KnownTask | _Harvest)


class Ledger:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._tasks = bench.folder / "tasks"
        self._history = History.at(bench.clone) if bench.clone else None
        self.file = bench.folder / FILE_NAME
        lines = list(self._read())
        self._listed = [line for line in lines if isinstance(line, KnownTask)]
        self.harvested = [line.harvested for line in lines if isinstance(line, _Harvest)]
        """The commit that the last harvest read up to. A merge of two ledgers may leave several."""

    def removed(self) -> list[KnownTask]:
        """Return the tasks that the project has had, and has no more."""
        present = self._present()
        removed: list[KnownTask] = []
        # After a merge a task may have two lines, and the one that says why it went wins.
        listed = sorted(self._listed, key=lambda known: not known.dropped)
        for known in (*listed, *(known for known, _ in self._deleted_in_git)):
            if not any(known.lives_on_as(other) for other in (*present, *removed)):
                removed.append(known)
        return removed

    def save(self) -> None:
        """Bring the file up to date with the tasks that there are."""
        self._listed = [*self.removed(), *self._present()]
        self._write()

    def drop(self, task_id: str, why: str | None) -> None:
        """Remove a task, or say why one was removed. Its files stay on this machine."""
        self._listed = [*self.removed(), *self._present()]
        known = [known for known in self._listed if known.task == task_id][-1]
        known.dropped = known.dropped or datetime.now(UTC).date().isoformat()
        known.why = why or known.why
        self._write()
        if (folder := self._tasks / task_id).exists():
            # It may never have been committed, and its prompt may have been paid for.
            remove(kept := self._kept(task_id))
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(folder, kept)

    def restore(self, task_id: str) -> bool:
        """Forget that a task was removed. Return whether its files could be put back too."""
        folder = self._tasks / task_id
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
        if folder.exists():
            raise ConfigError(f"{shown(folder)} is in the way. Move it, and run this again")
        commits = [commit for known, commit in self._deleted_in_git if known.task == task_id]
        if self._kept(task_id).exists():
            self._tasks.mkdir(exist_ok=True)
            shutil.move(self._kept(task_id), folder)
        elif commits:
            self._check_out(commits[0], folder)
        others = [known for known in self.removed() if known.task != task_id]
        self._listed = [*others, *self._present()]
        self._write()
        return folder.exists()

    def _read(self) -> Iterator[KnownTask | _Harvest]:
        text = read_text(self.file) if self.file.exists() else ""
        for number, line in enumerate(text.split("\n"), 1):
            try:
                if line.strip():
                    yield _LINE.validate_json(line)
            except ValidationError:
                raise ConfigError(
                    "this line names no task. Mend or delete it. After a merge, keep the lines of "
                    "both sides",
                    Place(self.file, number),
                ) from None

    def _write(self) -> None:
        harvests = [_Harvest(harvested=commit) for commit in self.harvested]
        lines = [*harvests, *sorted(self._listed, key=lambda known: known.task)]
        text = "".join(f"{line.model_dump_json(exclude_none=True)}\n" for line in lines)
        if text != (read_text(self.file) if self.file.exists() else ""):
            write_atomically(self.file, text)

    def _present(self) -> list[KnownTask]:
        files = task_files(self._bench).values()
        found = (
            _known(file.parent.name, file.name, partial(_bytes, file.parent)) for file in files
        )
        # What a broken file no longer says, its earlier line still does.
        earlier = {known.task: known for known in self._listed if not known.dropped}
        return [
            each if each.commit or each.tests else earlier.get(each.task, each) for each in found
        ]

    def _kept(self, task_id: str) -> Path:
        project = hashlib.sha256(os.fsencode(self._bench.folder.resolve())).hexdigest()[:16]
        return data_folder() / "dropped" / project / task_id

    @cached_property
    def _in_git(self) -> str:
        """The path of the tasks' folder in the repository."""
        assert self._bench.clone
        return (
            (self._bench.folder.resolve() / "tasks")
            .relative_to(self._bench.clone.resolve())
            .as_posix()
        )

    @cached_property
    def _deleted_in_git(self) -> list[tuple[KnownTask, str]]:
        """The committed tasks whose files are gone, newest first, with a commit that has each."""
        found: dict[str, tuple[KnownTask, str]] = {}
        for commit, paths in self._committed():
            for path in (path.removeprefix(f"{self._in_git}/") for path in paths):
                task_id, _, name = path.partition("/")
                is_gone = _TASK_FILE.fullmatch(path) and not (self._tasks / path).exists()
                if is_gone and task_id not in found:
                    read = partial(self._blob, commit, f"{self._in_git}/{task_id}")
                    found[task_id] = _known(task_id, name, read), commit
        return list(found.values())

    def _committed(self) -> Iterator[tuple[str, Iterable[str]]]:
        """Yield `HEAD` with its files, and then the parent of each commit with what it deleted."""
        if not (self._history and self._has_project("HEAD")):
            return
        git = self._history.git.with_env(GIT_LITERAL_PATHSPECS="1")
        yield "HEAD", git.text("ls-tree", "-rz", "--name-only", "HEAD", self._in_git).split("\0")
        options = ("--first-parent", "--diff-filter=D", "--no-renames", "--no-show-signature")
        log = git.text("log", *options, "-z", "--name-only", "--format=%x01%H", "--", self._in_git)
        for entry in log.split("\x01")[1:]:
            commit, *paths = entry.split("\0")
            if not self._has_project(commit):
                # Whoever deletes the whole project starts afresh.
                return
            yield f"{commit}^", (path.lstrip("\n") for path in paths)

    def _has_project(self, commit: str) -> bool:
        assert self._history
        name = f"{commit}:{posixpath.dirname(self._in_git)}"
        return bool(self._history.git.text("rev-parse", "-q", "--verify", name, ok=(0, 1, 128)))

    def _blob(self, commit: str, folder: str, name: str) -> bytes:
        assert self._history
        path = posixpath.normpath(f"{folder}/{name}")
        return self._history.git.run("cat-file", "blob", f"{commit}:{path}", ok=(0, 128))

    def _check_out(self, commit: str, folder: Path) -> None:
        """Write a committed task's files, and leave the user's index alone."""
        assert self._history
        with publishing(folder) as draft:
            git = self._history.git.at(draft).with_env(GIT_INDEX_FILE=str(draft / ".index"))
            git.run("read-tree", "--reset", "-u", f"{commit}:{self._in_git}/{folder.name}")
            (draft / ".index").unlink()


def _known(task_id: str, file: str, read: Callable[[str], bytes]) -> KnownTask:
    """Describe a task from its files. One that is too broken to load can still be dropped."""
    known = KnownTask(task=task_id)
    with suppress(yaml.YAMLError, AttributeError, KeyError, TypeError):
        document = yaml.load(as_utf8(read(file)), yaml.BaseLoader)
        if re.fullmatch("[0-9a-f]{4,40}", commit := document["source"].get("fix_commit", "")):
            known.commit = commit
        if patch := as_utf8(read(document["verify"]["tests_patch"])):
            known.tests = change_key(patch)[:_DIGITS]
    return known


def _bytes(folder: Path, name: str) -> bytes:
    try:
        return (folder / name).read_bytes()
    except OSError:
        return b""
