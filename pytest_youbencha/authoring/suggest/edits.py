"""The instruction files that a writer may edit, and the separate edits in what it made of them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from pytest_youbencha.agents.instructions import is_instruction_file
from pytest_youbencha.core.errors import ConfigError, shown
from pytest_youbencha.core.textfile import decode, rewrite
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.core.words import some
from pytest_youbencha.options import Options
from pytest_youbencha.planning.edits import root_of
from pytest_youbencha.planning.variants import VariantPlanner
from pytest_youbencha.workspace.project_files import FileContent, read_file
from pytest_youbencha.workspace.start import Overlay

_PROSE = (".md", ".mdx", ".mdc", ".markdown", ".txt", ".rst")
_USUAL_NAMES = ("AGENTS.md", "CLAUDE.md", "GEMINI.md")
_LONGEST_EDIT = 1_500
"""In characters, added and removed. A test of a longer edit would not tell which part helps."""


@dataclass(frozen=True)
class Edit:
    """One changed passage. Files that are copies of each other may all have it."""

    removed: tuple[str, ...]
    added: tuple[str, ...]
    starts: Mapping[str, int]
    """By file, the index of the first line that it replaces."""

    @property
    def text(self) -> str:
        return "\n".join(self.added)


@dataclass(frozen=True)
class InstructionFiles:
    """Today's instructions in prose that reach the agent in every task."""

    folder: Path
    """The folder that the top of a checkout stands for."""
    places: dict[str, Path]
    """Where each file lies, by its path in a checkout. A file that links share is here once."""

    @classmethod
    def of(cls, trials: Sequence[Trial], options: Options) -> Self:
        """A file that any task's answer touches is left out, since today's could tell that fix."""
        planner = VariantPlanner(options, trials[0].variables)
        folders, given = set(), []
        for trial in {trial.task.name: trial for trial in trials}.values():
            variant, folder = planner.today(planner.checkout(trial.task), [trial.setup], [])
            folders.add(folder.resolve())
            sources = {item.target: folder / item.target for item in variant.copy_in}
            for path, source in Overlay(trial.task.copy_in).sources.items():
                if is_instruction_file(path):
                    sources[path] = source
            given.append({(path, source.resolve()) for path, source in sources.items()})
        if len(folders) > 1:
            raise ConfigError(
                f"the tasks get their instruction files from {some(sorted(map(shown, folders)))}, "
                f"and an edit is for one project. Name the tasks of one"
            )
        [folder] = folders
        shared = {path: real for path, real in sorted(set.intersection(*given)) if real.is_file()}
        files = {path: read_file(real) for path, real in shared.items()}
        reader = options.registry.agent(trials[0].setup.steps[0].agent.type).instruction_files
        seen = {shared[path] for path in (reader.seen(files) if reader else files)}
        root = root_of(options)
        names: dict[Path, str] = {}
        # Of a file's names, the one at the top is taken, and its own before that of a link.
        for path in sorted(shared, key=lambda p: (p.count("/"), (folder / p).is_symlink())):
            real = shared[path]
            if real in seen and path.endswith(_PROSE) and real.is_relative_to(root):
                names.setdefault(real, path)
        for name in _USUAL_NAMES:
            is_read = reader is None or reader.seen({name: FileContent(b"?")})
            if not names and is_read and not os.path.lexists(folder / name):
                names[folder / name] = name
        if not names:
            raise ConfigError(
                f"no instruction file of {shown(folder)} reaches the agent in every task, so there "
                f"is none to edit. See that git does not ignore it, and that no task changes it"
            )
        return cls(folder, {name: real for real, name in names.items()})

    @cached_property
    def texts(self) -> dict[str, str]:
        """Their text when it was first asked for. A file that does not exist yet is empty."""
        return {name: _plain(_content(path)) for name, path in sorted(self.places.items())}

    def edits_in(self, changed: Mapping[str, str]) -> list[Edit]:
        """Return the edits that lead to these texts, in the order of the files and their lines."""
        starts: dict[tuple[tuple[str, ...], tuple[str, ...]], dict[str, int]] = defaultdict(dict)
        for path, text in sorted(changed.items()):
            old, new = _lines(self.texts.get(path, "")), _lines(text)
            for before, after in _passages(old, new):
                starts[tuple(old[before]), tuple(new[after])].setdefault(path, before.start)
        return [Edit(removed, added, where) for (removed, added), where in starts.items()]

    def why_unfit(self, edit: Edit) -> str | None:
        for path in edit.starts:
            is_new = is_instruction_file(path) and not os.path.lexists(self.folder / path)
            if path not in self.texts and not (is_new and path.endswith(_PROSE)):
                return f"{path} is not among the instructions that the writer was given"
        if (size := sum(map(len, (*edit.added, *edit.removed)))) > _LONGEST_EDIT:
            return f"it changes {size:,} characters, and a short edit has {_LONGEST_EDIT:,} at most"
        if edit.text.split() == " ".join(edit.removed).split():
            return "it changes only white space"
        return None

    def with_edit(self, edit: Edit) -> dict[Path, bytes | None]:
        """Return the edited files, each with its own encoding and line endings."""
        files: dict[Path, bytes | None] = {}
        for name, start in edit.starts.items():
            path = self.places.get(name, self.folder / name)
            raw = _content(path)
            if _plain(raw) != self.texts.get(name, ""):
                raise ConfigError(f"{shown(path)} has changed since the writer read it")
            try:
                files[path] = rewrite(raw, partial(_applied, edit, start))
            except UnicodeError:
                raise ConfigError(f"{shown(path)} is not valid UTF-8. Save it as that") from None
        return files


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _plain(raw: bytes) -> str:
    return decode(raw).replace("\r\n", "\n")


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _passages(old: list[str], new: list[str]) -> Iterator[tuple[slice, slice]]:
    """Yield where the lines differ. Changes with only blank lines between them are one passage."""
    passage = None
    for kind, *bounds in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        before, after = slice(*bounds[:2]), slice(*bounds[2:])
        if kind != "equal":
            first = passage or (before, after)
            passage = slice(first[0].start, before.stop), slice(first[1].start, after.stop)
        elif passage and "".join(old[before]).strip():
            yield passage
            passage = None
    if passage:
        yield passage


def _applied(edit: Edit, start: int, text: str) -> str:
    ending = "\r\n" if "\r\n" in text else "\n"
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    if start == len(lines) > 0 and not lines[-1].endswith("\n"):
        lines[-1] += ending
    lines[start : start + len(edit.removed)] = [line + ending for line in edit.added]
    return "".join(lines)
