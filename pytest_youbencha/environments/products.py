"""What a build left in its checkout: what is kept, and whether other commits may use it."""

import filecmp
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from pytest_youbencha.core.folders import is_real_file, is_real_folder, remove
from pytest_youbencha.environments import go, node, rust
from pytest_youbencha.environments.python import venv
from pytest_youbencha.environments.recipe import Package
from pytest_youbencha.workspace.scan import folders_of

OWN_FOLDER = ".git/environment"
"""`$ENVIRONMENT_DIR`. Inside `.git`, no test runner, linter or search comes across it."""
_TOOL_CACHES = (".cache", ".tmp", ".vite", ".vite-temp", ".vitest", ".vitest-cache")
"""What tools write into `node_modules` while they run."""

_CODE = re.compile(r".*\.(py|[cm]?[jt]sx?|go|rs|rb|java|c|cc|cpp|h|sh)")
_PROSE = re.compile(r"(?i)(?!licen[cs]e|copying|notice|code.of.conduct|security).*(\.mdc?|rules)")
"""Instruction files are among these. A package may well have the same licence as the project."""
_SMALLEST_TELLING_FILE = 16
_THROWAWAY = ("__pycache__", ".pytest_cache", ".eggs")
_BUILD_OUTPUT = re.compile(
    r"[._]?build.*|cmake-build.*|target|dist|out|lib|bin|obj|.*\.(so|a|o|jar|whl)"
)
_SAME_FOR_ANY_SOURCE = re.compile(
    r".*\.egg-info|_{0,2}version_{0,2}\.py|Cargo\.lock|go\.(work\.)?sum|package-lock\.json|\.yarn"
    r"|install-state\.gz|cache|uv\.lock"
)


class Products:
    """What lies in a checkout after a build, and is not in its commit."""

    def __init__(self, tree: Path, tracked: Collection[str]) -> None:
        self._tree = tree
        self._tracked = tracked
        self._folders = folders_of(tracked)
        self.paths = [OWN_FOLDER, *self._new_in("")]

    @property
    def venvs(self) -> list[str]:
        return [path for path in self.paths if venv.is_venv(self._tree / path)]

    @property
    def node_modules(self) -> list[str]:
        found = (path for path in self.paths if posixpath.basename(path) == "node_modules")
        return [path for path in found if is_real_folder(self._tree / path)]

    def tidy(self, seen_as: str, packages: Collection[Package]) -> None:
        """Take out what tells of this commit's source."""
        rust.tidy(self._tree / OWN_FOLDER / rust.FOLDER)
        for path in self.venvs:
            venv.point_at_checkout(self._tree / path, self._tree, seen_as, packages)
            venv.provide_pip(self._tree / path)
        for path in self.paths:
            if path.endswith(".egg-info") and is_real_folder(self._tree / path):
                remove(self._tree / path / "SOURCES.txt")
                venv.drop_description(self._tree / path / "PKG-INFO")
        for modules in self.node_modules:
            for name in _TOOL_CACHES:
                remove(self._tree / modules / name)

    def installed(self) -> dict[str, list[str]]:
        """`name version` for each package, by language."""
        own = self._tree / OWN_FOLDER
        found = {
            "python": [one for path in self.venvs for one in venv.installed(self._tree / path)],
            "node": [
                one for path in self.node_modules for one in node.installed(self._tree / path)
            ],
            "go": list(go.installed(own / go.FOLDER)),
            "rust": list(rust.installed(own / rust.FOLDER)),
        }
        return {kind: sorted(set(map(" ".join, pairs))) for kind, pairs in found.items() if pairs}

    def made_from_source(self, inputs: Collection[str], *, trust_new_folders: bool) -> str | None:
        """A path that ties the environment to this commit. A later commit's would hold the fix.

        `trust_new_folders` is for a user's own commands, whose `inputs` vouch for what they fetch.
        """
        for path in self.paths:
            name = posixpath.basename(path)
            if self._holds_dependencies(path) or _SAME_FOR_ANY_SOURCE.fullmatch(name):
                continue
            if not trust_new_folders or "/" in path or _BUILD_OUTPUT.fullmatch(name):
                return path
        return self._copy_of_source(inputs)

    def _holds_dependencies(self, path: str) -> bool:
        return path == OWN_FOLDER or path in self.venvs or path in self.node_modules

    def _copy_of_source(self, inputs: Collection[str]) -> str | None:
        """Find a copy of code under its own name, or of prose under any."""
        by_size: dict[int, list[Path]] = {}
        for path in self._tracked:
            file = self._tree / path
            is_telling = _CODE.fullmatch(file.name) or _PROSE.fullmatch(file.name)
            if is_telling and path not in inputs and is_real_file(file):
                by_size.setdefault(file.stat().st_size, []).append(file)
        for file in map(Path, self._files_in(self.paths)):
            if not is_real_file(file) or (size := file.stat().st_size) < _SMALLEST_TELLING_FILE:
                continue
            for original in by_size.get(size, ()):
                may_be_a_copy = file.name == original.name or _PROSE.fullmatch(original.name)
                if may_be_a_copy and filecmp.cmp(file, original, shallow=False):
                    return os.path.relpath(file, self._tree)
        return None

    def _files_in(self, paths: Iterable[str]) -> Iterator[str]:
        for path in paths:
            if not is_real_folder(self._tree / path):
                yield str(self._tree / path)
                continue
            for parent, _, names in os.walk(self._tree / path):
                yield from (f"{parent}/{name}" for name in names)

    def _new_in(self, folder: str) -> Iterator[str]:
        for name in sorted(os.listdir(self._tree / folder)):
            path = posixpath.join(folder, name)
            place = self._tree / path
            if path == ".git" or name in _THROWAWAY:
                continue
            if path in self._folders:
                yield from self._new_in(path) if is_real_folder(place) else ()
            elif is_real_folder(place):
                # A tracked folder is a submodule, which the build may have filled.
                yield from [path] if os.listdir(place) else ()
            elif path not in self._tracked:
                yield path
