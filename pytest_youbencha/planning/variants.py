"""Multiplies setups with variants, and warns when a variant's files would not reach the agent."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pytest_youbencha.agents import instructions
from pytest_youbencha.agents.instructions import INSTRUCTION_FILES, InstructionFiles
from pytest_youbencha.core.errors import ConfigError, Place, shown
from pytest_youbencha.core.settings import resolve_path
from pytest_youbencha.core.trial import (
    AFTER,
    BEFORE,
    CopyIn,
    McpServer,
    Setup,
    Task,
    Trial,
    Variant,
)
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.core.words import some
from pytest_youbencha.formats.request import Request
from pytest_youbencha.planning.instructions import (
    Files,
    ProjectInstructions,
    differences,
    loaded_by,
)
from pytest_youbencha.workspace.change import Globs
from pytest_youbencha.workspace.origin import is_remote
from pytest_youbencha.workspace.project_files import FileContent, read_file
from pytest_youbencha.workspace.scan import scan

_INSTRUCTIONS = Globs(INSTRUCTION_FILES)


class VariantPlanner:
    """Serves one run. Its methods add what the user should know first to a list of notes."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._projects: dict[Path, ProjectInstructions] = {}
        self._commits: dict[Path, str] = {}
        self._contents: dict[CopyIn, Files] = {}

    def against(self, task: Task, setups: Sequence[Setup], notes: list[str]) -> list[Setup]:
        """Each setup before and after the change. There are none if no file differs."""
        project, revision = self._project(task.project), self._request.against
        commit = self._commit_against(project)
        folder = self._folder_of(task, commit)
        before, after = project.snapshot(folder, commit), project.snapshot(folder)
        if not (changes := differences(before.files, after.files)):
            notes += self._why_unchanged(project, folder, commit)
            return []
        described = _in_words(changes)
        notes.append(f"against {revision} ({commit[:12]}): {some(described)}")
        notes += self._unread(task, setups, changes, before.files, after.files)
        return _multiplied(
            setups,
            [
                Variant(BEFORE, remove=before.patterns, copy_in=before.copy_in),
                Variant(AFTER, remove=after.patterns, copy_in=after.copy_in, differences=described),
            ],
        )

    def declared(
        self, task: Task, setups: Sequence[Setup], variants: Sequence[Variant], notes: list[str]
    ) -> list[Setup]:
        """Each setup with each variant of a file, and with today's files if the run asks."""
        if self._request.instructions:
            variants = [self._over_today(task, variant) for variant in variants or [Variant("")]]
        if len(variants) < 2:
            notes += self._none_read(task, setups, variants[0] if variants else None)
        if not variants:
            return list(setups)
        control, *others = variants
        compared = (self._compared(task, setups, control, other, notes) for other in others)
        return _multiplied(setups, [control, *compared])

    def unreceived(self, trials: Iterable[Trial]) -> list[str]:
        """Warn of the project's instruction files that a gate over these trials would not test."""
        distinct = {
            (trial.task.file, trial.setup.variant and trial.setup.variant.name): trial
            for trial in trials
            if self._readers(trial.setup) != [instructions.NONE]
        }
        if not distinct or self._request.against or self._request.instructions:
            return []
        project = self._project(self._request.project)
        if not (today := project.snapshot(project.root).files):
            return []
        received = {
            file.content
            for trial in distinct.values()
            for file in self._given(trial.task, trial.setup.variant, pinned=False).values()
        }
        if missed := sorted(path for path, file in today.items() if file.content not in received):
            return [
                f"warning: no trial receives {some(missed, 5)} as in this working tree, so the "
                f"gate cannot see a change there. Add --yb-instructions, or --yb-against REV"
            ]
        return []

    def _compared(
        self,
        task: Task,
        setups: Sequence[Setup],
        control: Variant,
        variant: Variant,
        notes: list[str],
    ) -> Variant:
        """The variant, with its differences from the control."""
        before, after = self._given(task, control), self._given(task, variant)
        if changes := differences(before, after):
            notes += self._unread(task, setups, changes, before, after)
        # A pattern may match files that the plan does not know, as in another repository.
        for pattern in sorted({*control.remove} ^ {*variant.remove}):
            if not any(path in Globs([pattern]) for path in changes):
                changes[pattern] = "removed" if pattern in variant.remove else "kept"
        changes |= differences(_servers_of(control), _servers_of(variant))
        if not changes:
            notes.append(
                f"warning: the variant {variant.name} gives the agent the same files as its "
                f"control, {control.name}. A variant keeps the checkout's own files unless it "
                f"lists them under 'remove'"
            )
        return replace(variant, differences=_in_words(changes))

    def _project(self, root: Path) -> ProjectInstructions:
        if root not in self._projects:
            self._projects[root] = ProjectInstructions(root, self._request.instruction_files)
        return self._projects[root]

    def _commit_against(self, project: ProjectInstructions) -> str:
        revision = self._request.against or ""
        if not project.repository:
            cause = f"{project.root} is in no git repository, so it has no revision '{revision}'"
            raise ConfigError(cause, key="--yb-against")
        if project.root not in self._commits:
            if not (commit := project.commit_of(revision)):
                cause = (
                    f"'{revision}' names no commit of {project.root}. Check the name. In CI, "
                    f"fetch the whole history first, as with 'fetch-depth: 0'"
                )
                raise ConfigError(cause, key="--yb-against")
            self._commits[project.root] = commit
        return self._commits[project.root]

    def _source_folder(self, task: Task) -> Path | None:
        """The folder that the task's checkout is made from, if it belongs to the project."""
        project, source = self._project(task.project), task.source
        if source.local_clone:
            return project.root
        variables = {**self._request.rc.values.variables, "SUITE_DIR": str(task.file.parent)}
        text = Variables(variables).expand(source.repo, keep_unset=True)
        if is_remote(text) or not os.path.isdir(folder := resolve_path(text, task.file.parent)):
            return None
        if not folder.is_relative_to(root := project.root.resolve()):
            return None
        if folder != root and (folder / ".git").exists():
            return None
        return project.root / folder.relative_to(root)

    def _folder_of(self, task: Task, commit: str | None = None) -> Path:
        """The folder whose instruction files the task gets: the nearest one that has any."""
        project = self._project(task.project)
        for folder in filter(None, (self._source_folder(task), task.project)):
            if project.snapshot(folder).files or project.snapshot(folder, commit).files:
                return folder
        return project.root

    def _over_today(self, task: Task, variant: Variant) -> Variant:
        today = self._project(task.project).snapshot(self._folder_of(task))
        removed = Globs(variant.remove)
        kept = (item for item in today.copy_in if item.target not in removed)
        return replace(
            variant, remove=(*today.patterns, *variant.remove), copy_in=(*kept, *variant.copy_in)
        )

    def _why_unchanged(
        self, project: ProjectInstructions, folder: Path, commit: str
    ) -> Iterator[str]:
        where = "" if folder == project.root else f" in {shown(folder)}"
        yield f"no instruction file{where} differs from {self._request.against}: nothing to compare"
        before, after = project.snapshot(project.root, commit), project.snapshot(project.root)
        if elsewhere := differences(before.files, after.files):
            yield f"warning: tasks{where} do not receive {some(elsewhere)}, which changed"
        if project.ignored:
            yield f"warning: git ignores {some(project.ignored)}, so no change there is compared"

    def _given(self, task: Task, variant: Variant | None, *, pinned: bool = True) -> Files:
        """The instruction files and copied-in files of a trial, as far as the plan can tell.

        Without `pinned`, the files of a fixed commit are left out.
        """
        files = dict(self._own_files(task) if pinned or not task.source.commit else {})
        self._copy(task.copy_in, files)
        if variant:
            removed = Globs(variant.remove)
            files = {path: file for path, file in files.items() if path not in removed}
            self._copy(variant.copy_in, files)
        return files

    def _own_files(self, task: Task) -> Files:
        """The checkout's own instruction files. Another repository's are not known yet."""
        project, source = self._project(task.project), task.source
        if not (folder := self._source_folder(task)):
            return {}
        if folder != project.repository:
            return project.snapshot(folder).files
        commit = project.commit_of(source.commit or source.branch or "HEAD")
        return project.snapshot(folder, commit).files if commit else {}

    def _copy(self, items: Iterable[CopyIn], files: dict[str, FileContent]) -> None:
        for item in items:
            if item not in self._contents:
                self._contents[item] = dict(_files_of(item))
            if item.target not in self._contents[item]:
                for path in [path for path in files if path.startswith(f"{item.target}/")]:
                    del files[path]
            files.update(self._contents[item])

    def _readers(self, setup: Setup) -> list[InstructionFiles | None]:
        agents = self._request.registry.agents
        named = (agents.get(step.agent.type) for step in setup.steps)
        return [agent.instruction_files if agent else None for agent in named]

    def _none_read(
        self, task: Task, setups: Sequence[Setup], variant: Variant | None
    ) -> Iterator[str]:
        """With nothing to compare, files for other CLIs are usual. Only all of them is a fault."""
        items = (*task.copy_in, *(variant.copy_in if variant else ()))
        targets = [f"{item.target}/" if item.source.is_dir() else item.target for item in items]
        if not (paths := [path for path in targets if path in _INSTRUCTIONS]):
            return
        for setup in setups:
            readers = self._readers(setup)
            if None in readers or readers == [instructions.NONE]:
                continue
            files = self._given(task, variant)
            copied = [path for path in files if path.startswith(tuple(paths))]
            if copied and not self._reached(task, setup, files).intersection(copied):
                yield _never_read(setup, readers, copied, files)

    def _unread(
        self, task: Task, setups: Sequence[Setup], changed: Collection[str], *sides: Files
    ) -> Iterator[str]:
        vouched_for = self._users_own_patterns
        for setup in {_agents_of(setup): setup for setup in setups}.values():
            readers = self._readers(setup)
            if None in readers:
                continue
            reached = {path for files in sides for path in self._reached(task, setup, files)}
            unread = [path for path in changed if path not in reached and path not in vouched_for]
            if readers == [instructions.NONE]:
                yield (
                    f"warning: {_agents_of(setup)} reads no instruction file, so its variants "
                    f"cannot differ. Choose an agent that does, as with --yb-agent claude-code"
                )
            elif unread:
                yield _never_read(setup, readers, unread, sides[-1])

    def _reached(self, task: Task, setup: Setup, files: Files) -> set[str]:
        reached = {path for path in files if path in task.prompt}
        for reader in filter(None, self._readers(setup)):
            reached |= loaded_by(reader, files)
        return reached

    @cached_property
    def _users_own_patterns(self) -> Globs:
        return Globs(self._request.instruction_files)


def refuse_shared_ids(setups: Sequence[Setup], file: Path) -> None:
    """The model `a` with the variant `b-c` is not the model `a-b` with the variant `c`."""
    seen: set[str] = set()
    for setup in setups:
        if setup.id in seen:
            cause = f"two different setups would both be called {setup.id}. Rename a variant"
            raise ConfigError(cause, Place(file))
        seen.add(setup.id)


def _multiplied(setups: Sequence[Setup], variants: Sequence[Variant]) -> list[Setup]:
    """A setup's variants stand side by side, so that they run at about the same time."""
    multiplied = []
    for setup in setups:
        control = None
        for variant in variants:
            name = f"{setup.id}-{variant.name}" if variant.name else setup.id
            multiplied.append(Setup(name, setup.steps, replace(variant, control=control)))
            control = control or name
    return multiplied


def _servers_of(variant: Variant) -> dict[str, McpServer]:
    return {f"MCP server {server.name}": server for server in variant.mcp_servers}


def _in_words(changes: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(f"{what} {how}" for what, how in changes.items())


def _files_of(item: CopyIn) -> Iterator[tuple[str, FileContent]]:
    if not item.source.is_dir():
        yield item.target, read_file(item.source)
        return
    for name in scan(item.source, ()).files:
        if (item.source / name).is_file():
            yield f"{item.target}/{name}", read_file(item.source / name)


def _agents_of(setup: Setup) -> str:
    return " and ".join(dict.fromkeys(step.agent.type for step in setup.steps))


def _never_read(
    setup: Setup, readers: Sequence[InstructionFiles | None], paths: Sequence[str], files: Files
) -> str:
    warning = f"warning: {_agents_of(setup)} never reads {some(paths, 5)}"
    for reader in filter(None, readers):
        for path in paths:
            if other := reader.hidden_by(path, files):
                return f"{warning}. It reads {other} in place of {path}: refer to it from there"
    return f"{warning}. Put the text in a file that it does read, or refer to it from one"
