"""What `copy_in` and a variant do to a tree: remove some files, then copy others in."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pytest_youbencha.core.folders import make_real_folder, remove
from pytest_youbencha.core.trial import CopyIn, Variant
from pytest_youbencha.workspace.answers import Withheld
from pytest_youbencha.workspace.change import LINK, SUBMODULE, Entry, Globs
from pytest_youbencha.workspace.scan import folders_of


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

    def covers(self, path: str, entry: Entry) -> bool:
        """Say whether a file of the tree is removed or replaced."""
        if f"{path}/".startswith(self._replaced) or path in self.removed:
            return True
        if entry.mode != SUBMODULE and path in self._in_the_way:
            return True
        # A link or a submodule may stand where a pattern names a folder.
        return entry.mode in (LINK, SUBMODULE) and f"{path}/" in self.removed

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
