"""What the plan can tell of a task's checkout: where it comes from, and its instruction files."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pytest_youbencha.agents.instructions import is_instruction_file
from pytest_youbencha.core.errors import TrialError
from pytest_youbencha.core.folders import repository_around
from pytest_youbencha.core.settings import resolve_path
from pytest_youbencha.core.trial import CopyIn, Task, Variant
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.planning.instructions import ProjectInstructions, Snapshot
from pytest_youbencha.workspace.change import Globs
from pytest_youbencha.workspace.origin import is_remote
from pytest_youbencha.workspace.project_files import (
    FileContent,
    Files,
    changed_paths,
    patched_paths,
    read_file,
)
from pytest_youbencha.workspace.start import Overlay

_COMMIT_ID = re.compile(r"[0-9a-fA-F]{7,40}")
_PROSE_AND_SETTINGS = (".md", ".mdc", ".json", ".jsonc", ".toml")


class Checkout:
    """Answers from this machine's files alone. Nothing is fetched for a plan."""

    def __init__(
        self,
        task: Task,
        variables: Mapping[str, str],
        instructions_in: Callable[[Path], ProjectInstructions],
    ) -> None:
        self.task = task
        self.project = instructions_in(repository_around(task.project) or task.project)
        self._instructions_in = instructions_in
        self._variables = Variables({**variables, "SUITE_DIR": str(task.file.parent)})
        self._repo = self._expanded(task.source.repo)
        self._copied: dict[Path, FileContent] = {}

    @cached_property
    def local_folder(self) -> Path | None:
        """The working tree or plain folder that `repo` names."""
        if is_remote(self._repo):
            return None
        folder = resolve_path(self._repo, self.task.file.parent)
        is_bare = os.path.isdir(folder / "objects") and os.path.isfile(folder / "HEAD")
        return folder if os.path.isdir(folder) and not is_bare else None

    @property
    def is_plain_folder(self) -> bool:
        return self.local_folder is not None and not (self.local_folder / ".git").exists()

    @cached_property
    def is_of_project(self) -> bool:
        """Whether it is a commit of the project's own repository, by whatever path or URL."""
        if not self.project.is_repository or self.is_plain_folder:
            return False
        if self.local_folder == self.project.root.resolve():
            return True
        return bool(self._pinned_commit) or self.project.has_remote(self._repo)

    def folder_of_instructions(self, commit: str | None = None) -> Path:
        """Return the folder whose instruction files it gets: the nearest one that has any."""
        project, root = self.project, self.project.root.resolve()
        if self.is_of_project or self.task.source.local_clone:
            return project.root
        folders = [self.task.project]
        if self.local_folder and self.is_plain_folder and self.local_folder.is_relative_to(root):
            folders.insert(0, project.root / self.local_folder.relative_to(root))
        for folder in folders:
            if project.snapshot(folder).files or project.snapshot(folder, commit).files:
                return folder
        return project.root

    @cached_property
    def own(self) -> Snapshot | None:
        """Its own instruction files. None if they are not on this machine."""
        # Whatever keeps them from being read is reported when the trial makes its checkout.
        with suppress(TrialError):
            if self.local_folder and self.is_plain_folder:
                return self._instructions_in(self.local_folder).snapshot(self.local_folder)
            if self._base:
                return self._repository.snapshot(self._repository.root, self._base)
        return None

    @property
    def own_files(self) -> Files:
        return self.own.files if self.own else {}

    def touched_by_answer(self, *snapshots: Snapshot) -> set[str]:
        """Return the paths whose later version could tell the fix, so that it keeps its own."""
        brought_along = {path for snapshot in snapshots for path in snapshot.brought_along}
        if (fix := self._reference_paths) is None:
            return brought_along
        touched = set(fix)
        for check in self.task.checks:
            if isinstance(patch := check.config.get("tests_patch"), Path):
                touched.update(patched_paths(self.project.root, patch))
        named = Globs(pattern for snapshot in snapshots for pattern in snapshot.named)
        held = {path for path in touched if path in brought_along or path in named}
        # The task may be about an instruction file itself, or about a script of a skill.
        is_about_them = bool(fix) and all(map(is_instruction_file, fix))
        for path in filter(is_instruction_file, touched):
            if is_about_them or not path.endswith(_PROSE_AND_SETTINGS):
                held.add(path)
        return held

    def touched_by_start_patch(self) -> list[str]:
        patch = self.task.start_patch
        return patched_paths(self.project.root, patch) if patch else []

    def with_copies(
        self, files: Files, items: Sequence[CopyIn], variant: Variant | None = None
    ) -> dict[str, FileContent]:
        """Return the files as they are once these items are copied in, and then the variant."""
        overlay = Overlay(items, variant)
        result = {path: file for path, file in files.items() if not overlay.covers(path)}
        for path, source in overlay.sources.items():
            if source not in self._copied:
                self._copied[source] = read_file(source)
            result[path] = self._copied[source]
        return result

    def given(self, variant: Variant | None, own: Files | None = None) -> Files:
        """Return the instruction files and copied-in files of a trial with this variant."""
        return self.with_copies(self.own_files if own is None else own, self.task.copy_in, variant)

    @cached_property
    def _reference_paths(self) -> list[str] | None:
        """The files that the reference touches. None if that cannot be told on this machine."""
        reference = self.task.reference
        if reference and reference.kind == "patch":
            return patched_paths(self.project.root, self.task.file.parent / reference.value)
        if not (reference and self.is_of_project):
            return []
        tip = self._commit_named(self._expanded(reference.value))
        if tip and self._base:
            with suppress(TrialError):
                return changed_paths(self._repository.root, self._base, tip)
        return None

    @cached_property
    def _pinned_commit(self) -> str | None:
        """The commit that the task names by its id, if the project's repository has it."""
        written = self._expanded(self.task.source.commit or "")
        return self.project.commit_of(written) if _COMMIT_ID.fullmatch(written) else None

    @cached_property
    def _repository(self) -> ProjectInstructions:
        if self._pinned_commit or not self.local_folder:
            return self.project
        if self.local_folder == self.project.root.resolve():
            return self.project
        return self._instructions_in(self.local_folder)

    @cached_property
    def _base(self) -> str | None:
        """The commit that it starts from. A remote's branch may have moved since the last fetch."""
        if self._pinned_commit or not self.local_folder:
            return self._pinned_commit
        source = self.task.source
        return self._commit_named(self._expanded(source.commit or source.branch or "HEAD"))

    def _commit_named(self, name: str) -> str | None:
        return self._repository.commit_of(name) or self._repository.commit_of(f"origin/{name}")

    def _expanded(self, text: str) -> str:
        return self._variables.expand(text, keep_unset=True)
