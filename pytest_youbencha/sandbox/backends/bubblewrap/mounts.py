"""Works out bubblewrap's arguments for showing some of the host's paths and hiding others."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_youbencha.sandbox.backends.box import WORKSPACE
from pytest_youbencha.sandbox.backends.isolated import HOST

TMP = Path("/tmp")
_READABLE, _WRITABLE, _HIDDEN = "--ro-bind", "--bind", "--tmpfs"
_MOST_LINKS = 40


def place_of(path: Path) -> Path:
    """A host path keeps its name inside, unless the checkout has taken that."""
    return HOST / path.relative_to("/") if path.parts[:2] == WORKSPACE.parts else path


def _is_below(path: Path, folder: Path) -> bool:
    return str(path).startswith(f"{folder}/")


class Mounts:
    """The deepest rule decides for a path: a toolchain can lie within a hidden folder."""

    def __init__(self) -> None:
        self._rules: dict[Path, str] = {}
        self._links: dict[Path, str] = {}

    def show(self, paths: Iterable[Path], *, writable: bool = False) -> None:
        for path in dict.fromkeys(paths):
            if os.path.exists(path):
                real = self._follow(Path(os.path.abspath(path)))
                self._rules[real] = _WRITABLE if writable else _READABLE

    def hide(self, paths: Iterable[Path]) -> None:
        for real in (path.resolve() for path in paths):
            if os.path.exists(real) and real not in (Path("/"), TMP):
                self._rules[real] = _HIDDEN

    def copy(self) -> "Mounts":
        other = Mounts()
        other._rules, other._links = dict(self._rules), dict(self._links)
        return other

    def folders_in_tmp(self) -> set[Path]:
        """Those that lead to a mount. They must not be a command's own, which could be links."""
        shown = (path for path, rule in self._rules.items() if rule != _HIDDEN)
        paths = (path for path in (*shown, *self._links) if _is_below(path, TMP))
        return {Path(*path.parts[:3]) for path in paths}

    def arguments(self) -> Iterator[str]:
        for folder in self.folders_in_tmp() - self._rules.keys() - self._links.keys():
            yield from ("--tmpfs", str(folder))
        covers, by_parts = [], {path.parts: rule for path, rule in self._rules.items()}
        for path in sorted({*self._rules, *self._links}, key=lambda path: path.parts):
            place, rule = str(place_of(path)), self._rules.get(path)
            above = (by_parts.get(path.parts[:depth]) for depth in range(len(path.parts))[::-1])
            around = next(filter(None, above), _HIDDEN)
            if rule is None and around == _HIDDEN:
                yield from ("--symlink", str(place_of(Path(self._links[path]))), place)
            elif rule == _HIDDEN and not path.is_dir():
                yield from (_READABLE, os.devnull, place) if around != _HIDDEN else ()
            elif rule == _HIDDEN and (around != _HIDDEN or self._leads_to_something(path)):
                yield from (_HIDDEN, place)
                covers.append(place)
            elif rule in (_READABLE, _WRITABLE) and rule != around:
                yield from (rule, str(path), place)
        for place in covers:
            yield from ("--remount-ro", place)

    def _leads_to_something(self, folder: Path) -> bool:
        return any(
            rule != _HIDDEN and _is_below(path, folder) for path, rule in self._rules.items()
        )

    def _follow(self, path: Path) -> Path:
        """The real path. The links on the way to it are made again inside."""
        real, ahead, followed = "/", list(path.parts[:0:-1]), 0
        while ahead:
            step = os.path.normpath(os.path.join(real, ahead.pop()))
            if followed < _MOST_LINKS and os.path.islink(step):
                target = self._links[Path(step)] = os.readlink(step)
                ahead += reversed(target.split("/"))
                real, followed = "/" if target.startswith("/") else real, followed + 1
            else:
                real = step
        return Path(real)
