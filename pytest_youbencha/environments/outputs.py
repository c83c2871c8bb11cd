"""What a build adds to its checkout: how that is found, stored, and copied into a tree."""

import filecmp
import os
import posixpath
import re
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.folders import is_real_file, is_real_folder, remove
from pytest_youbencha.environments import go, node, rust
from pytest_youbencha.environments.python import venv
from pytest_youbencha.environments.recipe import Package
from pytest_youbencha.sandbox.base import Sandbox
from pytest_youbencha.workspace import dependencies
from pytest_youbencha.workspace.scan import folders_of

OWN_FOLDER = ".git/environment"
"""`$ENVIRONMENT_DIR`. Inside `.git`, no test runner, linter or search comes across it."""
BUILD_TOOLS = "build-tools"
"""Within `$ENVIRONMENT_DIR`: what compiles a Python project's extensions."""
_TOOL_CACHES = (".cache", ".tmp", ".vite", ".vite-temp", ".vitest", ".vitest-cache")
"""What tools write into `node_modules` while they run."""

_CODE = re.compile(r".*\.(py|[cm]?[jt]sx?|go|rs|rb|java|c|cc|cpp|h|sh)")
_PROSE = re.compile(r"(?i)(?!licen[cs]e|copying|notice|code.of.conduct|security).*(\.mdc?|rules)")
"""Instruction files are among these. A package may well have the same licence as the project."""
_SMALLEST_TELLING_FILE = 16
_THROWAWAY = ("__pycache__", ".pytest_cache", ".eggs")
BUILD_OUTPUT = re.compile(
    r"[._]?build.*|cmake-build.*|target|dist|out|lib|bin|obj|.*\.(so|a|o|jar|whl)"
)
_SAME_FOR_ANY_SOURCE = re.compile(
    r".*\.egg-info|_{0,2}version_{0,2}\.py|Cargo\.lock|go\.(work\.)?sum|package-lock\.json|\.yarn"
    r"|install-state\.gz|cache|uv\.lock|\.pdm-build"
)
_LARGEST_SCRIPT = 4 << 20


class BuildOutputs:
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

    def empty(self, paths: Collection[str]) -> None:
        """Empty those of these that are its own folders. They stay, to show what is built."""
        for path in set(self.paths).intersection(paths):
            # A copy among the dependencies holds the same output, which must tie the environment.
            if is_real_folder(self._tree / path) and not self._is_installed_as_copy(path):
                remove(self._tree / path)
                (self._tree / path).mkdir()

    def _is_installed_as_copy(self, output: str) -> bool:
        """Say whether the Node package that this was built for is installed, and not as a link."""
        return node.name_and_version((self._tree / output).parent) in self._node_packages

    @cached_property
    def _node_packages(self) -> set[tuple[str, str]]:
        return {one for path in self.node_modules for one in node.installed(self._tree / path)}

    def installed(self) -> dict[str, list[str]]:
        """Return `name version` for each package, by language."""
        own = self._tree / OWN_FOLDER
        found = {
            "python": [one for path in self.venvs for one in venv.installed(self._tree / path)],
            "node": list(self._node_packages),
            "go": list(go.installed(own / go.FOLDER)),
            "rust": list(rust.installed(own / rust.FOLDER)),
        }
        return {kind: sorted(set(map(" ".join, pairs))) for kind, pairs in found.items() if pairs}

    def made_from_source(self, inputs: Collection[str], *, trust_new_folders: bool) -> str | None:
        """Return a path that ties the environment to this commit, as a copy of a source file does.

        `trust_new_folders` is for a user's own commands, whose `inputs` vouch for what they fetch.
        """
        for path in self.paths:
            name = posixpath.basename(path)
            if self._holds_dependencies(path) or _SAME_FOR_ANY_SOURCE.fullmatch(name):
                continue
            if is_real_folder(self._tree / path) and not os.listdir(self._tree / path):
                continue
            if not trust_new_folders or "/" in path or BUILD_OUTPUT.fullmatch(name):
                return path
        # Some backends put what they compile into the virtual environment.
        if (self._tree / OWN_FOLDER / BUILD_TOOLS).exists():
            return "the project's extension"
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
                if not (may_be_a_copy and filecmp.cmp(file, original, shallow=False)):
                    continue
                if _PROSE.fullmatch(original.name) or not self._is_released(file, original):
                    return os.path.relpath(file, self._tree)
        return None

    def _is_released(self, file: Path, original: Path) -> bool:
        """Say whether a file came with another release of the Node project that has `original`."""
        installed, own = (
            [folder for folder in path.parents if folder.is_relative_to(self._tree)]
            for path in (file, original)
        )
        return node.is_other_release(installed, own)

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


class Listing(BaseModel):
    built_at: str
    """The path of the checkout that it was built in, as the build saw it."""
    paths: list[str]
    """Each file, link or folder that the build added to the checkout."""
    naming_the_checkout: list[str] = []
    """The links and text files among or below those that hold `built_at`."""
    count: int = 0
    """Of all files, links and folders. One that is lost shows in this."""


@dataclass(frozen=True)
class BuiltFiles:
    root: Path
    """No command can write here: each tree gets a copy or an overlay."""
    listing: Listing

    @classmethod
    def store(cls, folder: Path, tree: Path, sandbox: Sandbox, paths: Sequence[str]) -> None:
        """Move `paths` out of `tree`, which `sandbox` has built."""
        built_at = sandbox.inside(tree)
        root = folder / "files"
        for path in paths:
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(tree / path, root / path)
        listing = Listing(built_at=built_at, paths=list(paths))
        for entry in _entries(root):
            listing.count += 1
            if entry.is_dir(follow_symlinks=False):
                # Go makes its folders read-only.
                os.chmod(entry, entry.stat().st_mode | stat.S_IRWXU)
            # A sandbox with mounts shows every tree at the same path.
            elif not sandbox.has_mounts and _names(built_at, Path(entry)):
                listing.naming_the_checkout.append(os.path.relpath(entry, root))
        dependencies.unshare(root)
        (folder / "contents.json").write_text(listing.model_dump_json())

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Raises OSError or ValueError if they are not all there."""
        root = folder / "files"
        listing = Listing.model_validate_json((folder / "contents.json").read_bytes())
        if sum(1 for _ in _entries(root)) != listing.count:
            raise ValueError(f"files are missing in {root}")
        return cls(root, listing)

    def copy(self, paths: Sequence[str], tree: Path, seen_as: str, deadline: Deadline) -> None:
        """Copy some of `listing.paths` into a tree that commands see at `seen_as`."""
        dependencies.copy(paths, self.root, tree, deadline)
        copied = tuple(f"{path}/" for path in paths)
        for path in self.listing.naming_the_checkout:
            if f"{path}/".startswith(copied):
                dependencies.relocate(tree / path, [self.listing.built_at], seen_as)


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    for entry in list(os.scandir(folder)):
        yield entry
        if entry.is_dir(follow_symlinks=False):
            yield from _entries(Path(entry))


def _names(checkout: str, path: Path) -> bool:
    if path.is_symlink():
        return checkout in os.readlink(path)
    if not path.is_file() or path.suffix == ".pyc" or path.stat().st_size > _LARGEST_SCRIPT:
        return False
    content = path.read_bytes()
    return os.fsencode(checkout) in content and b"\0" not in content
