"""A project's instruction files, as they are today or were at a commit."""

import hashlib
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_youbencha.agents.instructions import INSTRUCTION_FILES, InstructionFiles
from pytest_youbencha.core.errors import ConfigError, shown
from pytest_youbencha.core.folders import cache_folder, replacing, repository_around
from pytest_youbencha.core.textfile import decode
from pytest_youbencha.core.trial import CopyIn
from pytest_youbencha.formats.discovery import is_marked
from pytest_youbencha.workspace.change import Globs
from pytest_youbencha.workspace.project_files import (
    FileContent,
    ProjectFiles,
    ignored_paths,
    project_git,
)

Files = Mapping[str, FileContent]
"""Files by their path in a checkout."""

_NEVER_GIVEN = Globs(
    [
        *("node_modules/", "site-packages/", "__pycache__/", ".ber/", ".youbencha-*/"),
        *("**/.claude/worktrees/", "settings.local.json", ".env", "auth.json", ".DS_Store"),
    ]
)
"""Other projects' files, and a user's own settings and logins, even where git would take them."""
_IMPORT = re.compile(r"(?<![^\s(])@((?:\\ |[^\s@`)])+)")
_CODE = re.compile(r"(?ms)^ *```.*?^ *```|`[^`\n]*`")
_PROSE = (".md", ".mdx", ".markdown", ".txt", ".rst")


@dataclass(frozen=True)
class Snapshot:
    """The instruction files under one folder, at one time."""

    files: Files
    patterns: tuple[str, ...]
    """They match whatever these files replace in a checkout."""

    @cached_property
    def copy_in(self) -> tuple[CopyIn, ...]:
        """Copies in the cache stand for the files, so an edit during the run changes nothing."""
        return tuple(CopyIn(_cached(file), path) for path, file in sorted(self.files.items()))


class ProjectInstructions:
    """Reads the instruction files of the repository, or plain folder, that holds a project."""

    def __init__(self, project: Path, more_patterns: Sequence[str] = ()) -> None:
        self.repository = repository_around(project)
        self.root = self.repository or project
        self._patterns = (*INSTRUCTION_FILES, *more_patterns)
        self._globs = Globs(self._patterns)
        self._listings: dict[str | None, ProjectFiles] = {}
        self._snapshots: dict[tuple[Path, str | None], Snapshot] = {}

    def commit_of(self, revision: str) -> str | None:
        """As in `git diff main...`, three dots at the end mean the merge base with HEAD."""
        if not self.repository:
            return None
        git = project_git(self.root)
        commit = git.commit_of(revision.removesuffix("...HEAD").removesuffix("..."))
        if commit and revision.endswith(("...", "...HEAD")):
            return git.text("merge-base", commit, "HEAD", ok=(0, 1, 128)) or None
        return commit

    def snapshot(self, folder: Path, commit: str | None = None) -> Snapshot:
        """The files for a checkout that stands for `folder`. Without a commit, today's."""
        if (folder, commit) not in self._snapshots:
            self._snapshots[folder, commit] = self._take(folder, self._listing(commit))
        return self._snapshots[folder, commit]

    @cached_property
    def ignored(self) -> list[str]:
        """Instruction files that no snapshot holds, because git ignores them."""
        paths = ignored_paths(self.root) if self.repository else []
        return [path for path in paths if path in self._globs and path not in _NEVER_GIVEN]

    def _listing(self, commit: str | None) -> ProjectFiles:
        if commit not in self._listings:
            if commit:
                listing = ProjectFiles.of_commit(self.root, commit, self._may_hold_some)
            else:
                listing = ProjectFiles.of_working_tree(self.root, self._may_hold_some)
            self._listings[commit] = listing
        return self._listings[commit]

    def _may_hold_some(self, path: str) -> bool:
        """Whether this is an instruction file, or a folder of them, in a checkout at any depth."""
        parts = path.split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        return any(end in self._globs or f"{end}/" in self._globs for end in endings)

    def _take(self, folder: Path, listing: ProjectFiles) -> Snapshot:
        prefix = "" if folder == self.root else f"{folder.relative_to(self.root).as_posix()}/"
        inside = (path for path in listing.paths(self._may_hold_some) if path.startswith(prefix))
        pending = [
            name
            for name in (path.removeprefix(prefix) for path in inside)
            if name in self._globs and name not in _NEVER_GIVEN and not _in_output(folder, name)
        ]
        files: dict[str, FileContent] = {}
        seen = set(pending)
        missing = []
        while pending:
            path = pending.pop()
            if not (file := listing.read(prefix + path)):
                missing.append(path)
                continue
            files[path] = file
            imported = {name for name in _imports(path, file) if name not in _NEVER_GIVEN} - seen
            pending += imported
            seen |= imported
        # An old checkout may still have a file that is imported, though it was deleted since.
        gone = (re.sub(r"[\\*?\[]", r"\\\g<0>", f"/{path}") for path in sorted(missing))
        return Snapshot(files, (*self._patterns, *gone))


def differences(before: Mapping[str, object], after: Mapping[str, object]) -> dict[str, str]:
    """Say of each path that differs whether it was added, edited or deleted."""
    changes = {}
    for path in sorted(before.keys() | after.keys()):
        if path not in before:
            changes[path] = "added"
        elif path not in after:
            changes[path] = "deleted"
        elif before[path] != after[path]:
            changes[path] = "edited"
    return changes


def loaded_by(agent: InstructionFiles, files: Files) -> set[str]:
    """The files that reach an agent: those that it loads, and those that they name.

    Naming covers imports, settings such as Gemini's `context.fileName`, and "see docs/style.md".
    """
    reached = {path for path in files if agent.includes(path, files)}
    pending = list(reached)
    while pending:
        content = files[pending.pop()].content
        for path in files.keys() - reached:
            # Equal content stands for a link, as from CLAUDE.md to AGENTS.md.
            if posixpath.basename(path).encode(errors="replace") in content or (
                content and files[path].content == content
            ):
                reached.add(path)
                pending.append(path)
    return reached


def _imports(path: str, file: FileContent) -> Iterator[str]:
    """The prose that a file imports with `@path`.

    Imported code and settings stay as each checkout has them: today's could hold the fix.
    """
    if not path.endswith(_PROSE):
        return
    for written in _IMPORT.findall(_CODE.sub("", decode(file.content))):
        name = written.replace("\\ ", " ").partition("#")[0].rstrip(".,;:!?")
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
        if (
            name.endswith(_PROSE)
            and not name.startswith("~")
            and not target.startswith(("/", "../"))
        ):
            yield target


def _in_output(folder: Path, name: str) -> bool:
    """Run folders and stores hold copies of instruction files."""
    return any(is_marked(folder / parent) for parent in Path(name).parents[:-1])


def _cached(file: FileContent) -> Path:
    name = hashlib.sha256(file.content).hexdigest()[:32] + ("x" if file.executable else "")
    path = cache_folder() / "instructions" / name
    try:
        if not path.is_file() or path.read_bytes() != file.content:
            with replacing(path) as draft:
                draft.write(file.content)
                Path(draft.name).chmod(0o700 if file.executable else 0o600)
    except OSError as error:
        raise ConfigError(
            f"instruction files cannot be copied to {shown(path.parent)}: {error.strerror}. Free "
            f"some space, or set YB_CACHE_DIR to another folder"
        ) from None
    return path
