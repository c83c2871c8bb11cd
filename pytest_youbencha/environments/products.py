"""What a build left in its checkout: what is kept, and whether other commits may use it."""

import filecmp
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from pytest_youbencha.core.folders import is_real_folder, remove
from pytest_youbencha.environments import go, node, rust
from pytest_youbencha.environments.python import venv
from pytest_youbencha.environments.recipe import Package
from pytest_youbencha.workspace.scan import folders_of

OWN_FOLDER = ".git/environment"
"""`$ENVIRONMENT_DIR`. Inside `.git`, no test runner, linter or search comes across it."""
TOOL_CACHES = (".cache", ".tmp", ".vite", ".vite-temp", ".vitest", ".vitest-cache")
"""What tools write into `node_modules` while they run."""

_MANY_FILES = 2000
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
        """Take out what tells of this commit's source, and make room for what tools will write."""
        rust.tidy(self._tree / OWN_FOLDER / rust.FOLDER)
        for path in self.venvs:
            venv.point_at_checkout(self._tree / path, self._tree, seen_as, packages)
            venv.provide_pip(self._tree / path)
        for path in self.paths:
            if path.endswith(".egg-info") and is_real_folder(self._tree / path):
                remove(self._tree / path / "SOURCES.txt")
                venv.drop_description(self._tree / path / "PKG-INFO")
        for modules in self.node_modules:
            for name in TOOL_CACHES:
                remove(self._tree / modules / name)
                (self._tree / modules / name).mkdir()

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

    def is_shared(self, path: str) -> bool:
        """Whether trees can do with a read-only view. What a build writes to again, they cannot."""
        if self._holds_dependencies(path):
            return True
        if _BUILD_OUTPUT.fullmatch(posixpath.basename(path)) or not is_real_folder(
            self._tree / path
        ):
            return False
        return any(number >= _MANY_FILES for number, _ in enumerate(self._files_in([path])))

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
        """Only code counts, since a package may well have the same licence as the project."""
        by_name: dict[str, list[str]] = {}
        for path in self._tracked:
            if path not in inputs and re.search(
                r"\.(py|[cm]?[jt]sx?|go|rs|rb|java|c|cc|cpp|h|sh)$", path
            ):
                by_name.setdefault(posixpath.basename(path), []).append(path)
        for file in self._files_in(self.paths):
            for source in by_name.get(os.path.basename(file), ()):
                original = self._tree / source
                is_telling = (
                    original.is_file() and original.stat().st_size >= _SMALLEST_TELLING_FILE
                )
                if (
                    is_telling
                    and not os.path.islink(file)
                    and filecmp.cmp(file, original, shallow=False)
                ):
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
