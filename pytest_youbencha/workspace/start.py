"""What a starting tree is made of besides its commit, and how it differs from that commit."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

from pytest_youbencha.core.errors import TrialError
from pytest_youbencha.core.folders import make_real_folder, remove
from pytest_youbencha.core.trial import CopyIn, Variant
from pytest_youbencha.workspace import answers
from pytest_youbencha.workspace.answers import TaskFiles, Withheld
from pytest_youbencha.workspace.change import FILE, LINK, SUBMODULE, Entry, Globs
from pytest_youbencha.workspace.history import History
from pytest_youbencha.workspace.origin import Origin
from pytest_youbencha.workspace.patches import read_patch
from pytest_youbencha.workspace.pointers import FilledTrees
from pytest_youbencha.workspace.scan import folders_of
from pytest_youbencha.workspace.trees import Trees

_WITHOUT_ANSWERS = "without answers"


class Overlay:
    """The task's copies, then a variant's removals, then the variant's copies."""

    def __init__(self, copies: Sequence[CopyIn] = (), variant: Variant | None = None) -> None:
        later = variant.copy_in if variant else ()
        self.targets = [item.target for item in (*copies, *later)]
        self.removed = Globs(variant.remove if variant else ())
        self.sources: dict[str, Path] = {}
        """The file on this machine for each path that is copied in."""
        self._add(copies)
        self.sources = {p: file for p, file in self.sources.items() if p not in self.removed}
        self._add(later)
        self._replaced = tuple(f"{target}/" for target in self.targets)
        self._in_the_way = folders_of(self.targets)

    def covers(self, path: str, entry: Entry | None = None) -> bool:
        """Say whether a file of the tree is removed or replaced."""
        if f"{path}/".startswith(self._replaced) or path in self.removed:
            return True
        mode = entry.mode if entry else FILE
        if mode != SUBMODULE and path in self._in_the_way:
            return True
        # A link or a submodule may stand where a pattern names a folder.
        return mode in (LINK, SUBMODULE) and f"{path}/" in self.removed

    def copy_into(self, root: Path, withheld: Withheld) -> list[str]:
        """Put the copies in place of what `root` has there, and return their paths."""
        for target in self.targets:
            _make_way(root, target)
        paths = [path for path in self.sources if path not in withheld]
        for path in paths:
            _make_way(root, path)
            shutil.copy(self.sources[path], root / path)
        return paths

    def _add(self, items: Iterable[CopyIn]) -> None:
        for item in items:
            inside, above = f"{item.target}/", folders_of([item.target])
            for path in [p for p in self.sources if f"{p}/".startswith(inside) or p in above]:
                del self.sources[path]
            self.sources.update(_files(item.source, item.target, ()))


def _files(source: Path, target: str, above: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
    """Links are followed, but not those that lead nowhere or back to a folder on the way."""
    real = Path(os.path.realpath(source))
    if real.is_file():
        yield target, source
    elif real.is_dir() and not any(folder.is_relative_to(real) for folder in above):
        for name in sorted(os.listdir(source)):
            if name != ".git":
                yield from _files(source / name, f"{target}/{name}", (*above, real))


def _make_way(root: Path, path: str) -> None:
    """Free a path, and make the folders that lead to it. No link of the checkout is followed."""
    folder = root
    for part in Path(path).parts[:-1]:
        folder = folder / part
        make_real_folder(folder)
    remove(root / path)


@dataclass(frozen=True)
class Start:
    in_repository: TaskFiles = field(default_factory=TaskFiles)
    """The task's own files, with the paths that they have in the repository under test."""
    in_project: TaskFiles = field(default_factory=TaskFiles)
    """The same with their paths in the project, from which files are copied in."""
    start_patch: Path | None = None
    reference: Path | None = None
    copies: Sequence[CopyIn] = ()
    variant: Variant | None = None

    @cached_property
    def overlay(self) -> Overlay:
        return Overlay(self.copies, self.variant)

    @cached_property
    def withheld_copies(self) -> Withheld:
        return answers.in_copies(self.overlay.sources, self.in_project)

    def differences(self, origin: Origin) -> list[str]:
        """Say what the agent gets otherwise than the commit and the copies have it.

        This needs no checkout, and fetches no submodule.
        """
        generations = origin.source.history
        has_answers, pointers = origin.read(
            lambda: _in_commits(origin, generations, self.in_repository)
        )
        found = set()
        for path, entry in pointers.items():
            if not self.overlay.covers(path, entry):
                found.add("with submodules" if entry.mode == SUBMODULE else "with LFS files")
        if has_answers or self.withheld_copies.answers:
            found.add(_WITHOUT_ANSWERS)
        if self.start_patch and self.reference:
            with tempfile.TemporaryDirectory() as folder:
                if undoes_start_patch(self, Trees(Path(folder), origin.objects), origin.base):
                    found.add(_WITHOUT_ANSWERS)
        return sorted(found)


def undoes_start_patch(start: Start, trees: Trees, base: str) -> bool:
    """Say whether the reference puts a file back as it was before the start patch.

    The commit before that patch would then hold the answer.
    """
    if not (start.start_patch and start.reference and start.reference.is_file()):
        return False
    try:
        patched = trees.patched(base, read_patch(start.start_patch))
        solved = trees.patched(patched, read_patch(start.reference))
    except TrialError:
        # A patch that does not apply is reported where it is needed.
        return False
    return not set(trees.diff(base, patched).edits()) <= set(trees.diff(base, solved).edits())


@lru_cache(maxsize=1024)
def _in_commits(origin: Origin, generations: int, task: TaskFiles) -> tuple[bool, dict[str, Entry]]:
    """Return whether the commits hold the task's answer, and the pointers to fill.

    All trials of a task have the same result, and a large tree takes a while.
    """
    with tempfile.TemporaryDirectory() as folder:
        trees = FilledTrees(Path(folder), origin)
        history = History(trees, origin.base, generations)
        files = history.files
        pointers = [*trees.submodules(origin.base, files), *trees.lfs_files(origin.base, files)]
        has_answers = bool(answers.in_commits(history.versions, trees, origin, task).answers)
    return has_answers, {path: files[path] for path in pointers}
