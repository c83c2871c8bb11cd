"""Gives tasks instruction files that are not in the working tree: `--yb-ablate`, `--yb-patch`."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from pytest_youbencha.agents.instructions import is_instruction_file, pattern_for
from pytest_youbencha.core.errors import ConfigError, Place, shown
from pytest_youbencha.core.folders import repository_around
from pytest_youbencha.core.trial import AFTER, BEFORE, CopyIn, Draw, Setup, Task, Trial, Variant
from pytest_youbencha.core.words import count, some
from pytest_youbencha.options import Options
from pytest_youbencha.planning.checkouts import Checkout
from pytest_youbencha.planning.instructions import cached
from pytest_youbencha.planning.sections import Edits, Instructions
from pytest_youbencha.planning.variants import VariantPlanner, differences, in_words, multiplied
from pytest_youbencha.workspace.file_patches import edits_in
from pytest_youbencha.workspace.project_files import FileContent, Files, copies_of
from pytest_youbencha.workspace.start import Overlay

ABLATED = "ablated"
"""The name of every variant of `--yb-ablate`, so that its attempts stay one setup."""
GROUP = 4
"""Halves are drawn in groups of so many attempts, so a longer run keeps a shorter one's trials."""


@dataclass(frozen=True)
class _Given:
    """The instruction files of one task, and where each lies on this machine."""

    checkout: Checkout
    base: Variant
    origins: dict[str, Path]
    """By path in the checkout, with every link followed."""
    folder: Path
    """The folder that the checkout's top stands for."""

    @cached_property
    def files(self) -> Files:
        return self.checkout.given(self.base)

    def paths_of(self, real: Path) -> list[str]:
        """Return the files that the task gets from a file or a folder, by any link or name."""
        return [path for path, origin in self.origins.items() if origin.is_relative_to(real)]

    def edited(self, edits: Edits) -> Variant:
        written: dict[str, CopyIn] = {}
        removed: list[str] = []
        for real, content in edits.items():
            paths = self.paths_of(real)
            # A link's target is in the checkout too, though no agent looks for it by that name.
            is_there = self.checkout.is_of_project or self.checkout.local_folder == self.folder
            if real.is_relative_to(self.folder) and (is_there or not paths):
                own = real.relative_to(self.folder).as_posix()
                paths += [] if own in self.origins else [own]
            for path in paths:
                if content is None:
                    removed.append(path)
                else:
                    executable = path in self.files and self.files[path].executable
                    written[path] = CopyIn(cached(FileContent(content, executable)), path)
        replaced = {*written, *removed}
        kept = [item for item in self.base.copy_in if item.target not in replaced]
        return replace(
            self.base,
            remove=(*self.base.remove, *map(pattern_for, sorted(set(removed)))),
            copy_in=(*kept, *written.values()),
        )


class EditPlanner:
    """Serves one run. Its methods add what the user should know first to a list of notes."""

    def __init__(self, options: Options, variants: VariantPlanner) -> None:
        self._options = options
        self._variants = variants
        self._given: dict[tuple[Path, str], _Given] = {}
        self._copies: dict[tuple[Path, str], list[Path]] = {}
        self._find_copies = cache(copies_of)
        self._names: dict[str, tuple[str, str]] = {}
        """The first task and setup that each seed was made for."""

    # --yb-patch

    def patched(self, task: Task, setups: Sequence[Setup], notes: list[str]) -> list[Setup]:
        """Return each setup without and with the patch."""
        patch, edits = self._options.patch, self._patch
        assert patch
        given = self._files_of(task, setups, list(edits), notes)
        for real in filter(os.path.exists, edits):
            if self._is_held(given, real, notes):
                return []
        received = [real for real in edits if given.paths_of(real) or not real.exists()]
        alike = {copy for real in received for copy in self._exact_copies(given, real)}
        # A skill is deleted with the links to it, and with any files that git ignores.
        skills = {real.parent for real in received if real.name == "SKILL.md"}
        for real, content in edits.items():
            if content is None and (real.is_symlink() or not skills.isdisjoint(real.parents)):
                alike.add(real)
        if others := sorted(edits.keys() - {*received, *alike}):
            cause = f"it changes {some(map(shown, others))}, which {task.name} does not receive"
            raise ConfigError(f"{cause}. {_HOW_TO_GIVE}", Place(patch))
        contents = repr(sorted((real.name, content or b"") for real, content in edits.items()))
        series = hashlib.sha256(contents.encode()).hexdigest()[:12]
        before, after = given.base, given.edited(edits)
        files = given.checkout.given(after)
        self._variants.require_noticed(given.checkout, setups, given.files, files, notes)
        changed = differences(given.files, files)
        changes, edited = in_words(changed), tuple(changed)
        notes.append(f"with {shown(patch)}: {some(changes)}")
        sides = [
            replace(before, name=BEFORE, series=series, edited=edited),
            replace(after, name=AFTER, series=series, edited=edited, differences=changes),
        ]
        return multiplied(setups, sides)

    @cached_property
    def _patch(self) -> Edits:
        assert self._options.patch
        return edits_in(self._options.patch, root_of(self._options))

    # --yb-ablate

    @cached_property
    def instructions(self) -> Instructions:
        assert self._options.ablate
        return Instructions(self._options.ablate)

    def ablated(self, task: Task, setups: Sequence[Setup], notes: list[str]) -> list[Setup]:
        """Return the setups with the whole file. `drawn` then takes sections out of each trial."""
        path, sections = self.instructions.path, self.instructions.sections
        given = self._files_of(task, setups, self._real_paths, notes)
        if any(self._is_held(given, real, notes) for real in self._real_paths):
            return []
        received = []
        for real in self._real_paths:
            if not (paths := given.paths_of(real)):
                raise ConfigError(f"{task.name} does not receive it. {_HOW_TO_GIVE}", Place(real))
            received += paths
        contents = {given.files[found].content for found in received}
        probe = {
            found: FileContent(b"?\n" + file.content) if file.content in contents else file
            for found, file in given.files.items()
        }
        self._variants.require_noticed(given.checkout, setups, given.files, probe, notes)
        notes.append(
            f"ablating {shown(path)}: {count(len(sections), 'section')}, each in half of a task's "
            f"attempts"
        )
        return multiplied(setups, [replace(given.base, name=ABLATED)])

    def drawn(self, trial: Trial, attempts: int) -> Trial:
        """Return a trial of `ablated` with the sections that fall to its attempt."""
        assert trial.setup.variant
        instructions, seed = self.instructions, self._seed(trial)
        group = group_of(trial.attempt, attempts)
        withheld = [
            section
            for section in instructions.sections
            if trial.attempt not in half_of(group, f"{seed}\n{section.title}\n{section.text}")
        ]
        rules = [rule for section in withheld for rule in section.rules]
        edits = instructions.without(rules, self.copies(trial))
        draw = Draw(
            os.path.relpath(instructions.path, root_of(self._options)),
            {section.title: section.tokens for section in instructions.sections},
            [section.title for section in withheld],
            group.start,
        )
        given = self._given[trial.task.file, trial.task.name]
        edited = tuple(path for real in self._real_paths for path in given.paths_of(real))
        variant = replace(given.edited(edits), name=ABLATED, draw=draw, edited=edited)
        return replace(trial, setup=replace(trial.setup, variant=variant))

    def copies(self, trial: Trial) -> list[Path]:
        """Return the other files in which a trial's agent could come across the same rules."""
        key = trial.task.file, trial.task.name
        if key not in self._copies:
            given = self._given.get(key) or self._files_of(
                trial.task, [trial.setup], self._real_paths, []
            )
            path = self.instructions.path
            found = set(self._exact_copies(given, path))
            for target, origin in given.origins.items():
                if is_instruction_file(target) and target.endswith(".md") and origin.is_file():
                    found.add(origin)
            self._copies[key] = sorted(found - {path})
        return self._copies[key]

    @cached_property
    def _real_paths(self) -> list[Path]:
        """The file, or each skill of the folder, which may be a link."""
        path, sections = self.instructions.path, self.instructions.sections
        return [(path / one.title).resolve() for one in sections] if path.is_dir() else [path]

    def _seed(self, trial: Trial) -> str:
        """Return a seed that a renamed task keeps, and that no other task or setup has."""
        task = trial.task
        models = [(s.agent.type, s.agent.model, s.agent.effort) for s in trial.setup.steps]
        seed, name = repr((task.prompt, task.source.commit, models)), (task.name, trial.setup.id)
        return seed if self._names.setdefault(seed, name) == name else f"{seed}{name}"

    # What a task is given

    def _files_of(
        self, task: Task, setups: Sequence[Setup], wanted: Sequence[Path], notes: list[str]
    ) -> _Given:
        """Give a task today's files, unless it is on another project and has these already."""
        checkout = self._variants.checkout(task)
        copied = {path: file.resolve() for path, file in Overlay(task.copy_in).sources.items()}
        folder = (checkout.local_folder or task.project).resolve()
        own = {}
        if checkout.local_folder:
            own = {path: (folder / path).resolve() for path in checkout.own_files}
        given = _Given(checkout, Variant(""), own | copied, folder)
        if checkout.is_of_project or not any(map(given.paths_of, wanted)):
            base, folder = self._variants.today(checkout, setups, notes)
            today = {item.target: (folder / item.target).resolve() for item in base.copy_in}
            given = _Given(checkout, base, copied | today, folder.resolve())
        self._given[task.file, task.name] = given
        return given

    def _is_held(self, given: _Given, real: Path, notes: list[str]) -> bool:
        """Say whether the task keeps its own version of a file, so that it cannot take part."""
        checkout = given.checkout
        today = checkout.project.snapshot(checkout.folder_of_instructions())
        own = {*checkout.touched_by_answer(today), *checkout.touched_by_start_patch()}
        for path in sorted(own & today.files.keys()):
            if (given.folder / path).resolve().is_relative_to(real):
                notes.append(
                    f"{checkout.task.name} is left out: it keeps {path} as its commit has it, "
                    f"since today's could tell its fix"
                )
                return True
        return False

    def _exact_copies(self, given: _Given, real: Path) -> list[Path]:
        """Return the copies that a project keeps for other tools, such as `.cursorrules`."""
        if not (real.is_file() and (given.folder / ".git").exists()):
            return []
        return self._find_copies(given.folder, real)


_HOW_TO_GIVE = (
    "Name an instruction file that git does not ignore, such as AGENTS.md, or add its pattern to "
    "youbencha_instruction_files"
)


def root_of(options: Options) -> Path:
    """Return the folder in which the paths of a patch start."""
    return (repository_around(options.project) or options.project).resolve()


def group_of(attempt: int, attempts: int) -> range:
    """Return the attempts among which this one's halves are drawn. None is left by itself."""
    last = max(0, (attempts - 2) // GROUP) * GROUP + 1
    first = min(last, (attempt - 1) // GROUP * GROUP + 1)
    return range(first, attempts + 1 if first == last else first + GROUP)


def half_of(group: range, seed: str) -> list[int]:
    """Return a random half of the attempts: the same on any machine and any version of Python."""

    def lot(name: object) -> bytes:
        return hashlib.sha256(f"{seed}\n{name}".encode(errors="replace")).digest()

    rounds_up = lot(f"odd {group.start}")[0] % 2
    return sorted(group, key=lot)[: (len(group) + rounds_up) // 2]
