"""`environment: auto`: finds the packages that a task is about, and a recipe for them."""

import posixpath
import re
from collections.abc import Collection
from typing import Protocol

from pytest_youbencha.core.words import some
from pytest_youbencha.environments import go, node, rebuild, rust
from pytest_youbencha.environments.python import recipe as python
from pytest_youbencha.environments.recipe import (
    BuildError,
    Commit,
    Files,
    Package,
    Recipe,
    join,
    upwards,
)

__all__ = ["Files", "Package", "find_packages", "recipe_for"]


class Ecosystem(Protocol):
    """What the module for a language offers."""

    @property
    def MANIFESTS(self) -> tuple[str, ...]: ...
    @property
    def SUFFIXES(self) -> tuple[str, ...]: ...
    def package(self, files: Files, folder: str) -> Package: ...
    def recipe(self, commit: Commit, folder: str) -> Recipe: ...


_KINDS: dict[str, Ecosystem] = {"python": python, "node": node, "go": go, "rust": rust}
_NO_PACKAGE_HERE = re.compile(
    r"(^|/)(\.[^/]*|docs?|examples?|samples?|(__)?(tests?|fixtures?)(__)?|testdata|benchmarks?"
    r"|vendor|third_party|node_modules)(/|$)"
)
_MOST_PACKAGES = 4


def find_packages(
    files: Files, touched: Collection[str] = (), folder: str | None = None
) -> list[Package]:
    """Those in `folder`; else those that hold the touched files; else the repository's own."""
    if folder is not None:
        found = _in_folder(files, join("", folder))
    else:
        found = _holding(files, touched) or _in_folder(files, "") or _below_the_root(files)
    return [_KINDS[kind].package(files, place) for kind, place in found]


def recipe_for(commit: Commit, folder: str | None) -> Recipe:
    packages = find_packages(commit.base, commit.touched, folder)
    if folder is not None and not packages:
        names = [name for kind in _KINDS.values() for name in kind.MANIFESTS]
        raise BuildError(
            f"the folder '{folder}' has none of {', '.join(names)} at this commit",
            "Correct 'environment.folder', or write the commands under 'environment.setup'",
        )
    if len(packages) > _MOST_PACKAGES and not _holding(commit.base, commit.touched):
        raise BuildError(
            f"the repository has many packages: {some(one.folder for one in packages)}",
            "Name the one that this task is about in 'environment.folder'",
        )
    recipe = Recipe()
    for package in packages:
        if package.folder:
            recipe = recipe.then(Recipe(reasons=(f"The package is the one in {package.folder}.",)))
        recipe = recipe.then(_KINDS[package.kind].recipe(commit, package.folder))
    for compiled in rebuild.compiled_folders(commit, packages):
        recipe = recipe.then(rebuild.build_tools(commit, compiled))
    if not packages:
        return Recipe(
            reasons=("Nothing is installed: no Python, Node, Go or Rust package was found.",)
        )
    return recipe


def _has_manifest(files: Files, kind: str, folder: str) -> bool:
    present = [name for name in _KINDS[kind].MANIFESTS if join(folder, name) in files]
    if present == ["package.json"] and folder:
        # One that only says `"type": "module"` is no package.
        return bool(files.json(join(folder, "package.json")).keys() - {"type", "sideEffects"})
    return bool(present)


def _in_folder(files: Files, folder: str) -> list[tuple[str, str]]:
    return [(kind, folder) for kind in _KINDS if _has_manifest(files, kind, folder)]


def _holding(files: Files, touched: Collection[str]) -> list[tuple[str, str]]:
    """For each file, the closest package of its language. Examples are a last resort."""
    found: dict[tuple[str, str], None] = {}
    paths = sorted(touched)
    for path in [p for p in paths if not _NO_PACKAGE_HERE.search(posixpath.dirname(p))] or paths:
        for kind in (name for name, kind in _KINDS.items() if path.endswith(kind.SUFFIXES)):
            places = [f for f in upwards(posixpath.dirname(path)) if _has_manifest(files, kind, f)]
            proper = [place for place in places if not _NO_PACKAGE_HERE.search(place)] or places
            if proper:
                found[kind, proper[0]] = None
    return list(found)


def _below_the_root(files: Files) -> list[tuple[str, str]]:
    names = {name for kind in _KINDS.values() for name in kind.MANIFESTS}
    folders = {posixpath.dirname(path) for path in files.paths if posixpath.basename(path) in names}
    proper = {folder for folder in folders if not _NO_PACKAGE_HERE.search(folder)}
    outermost = (f for f in sorted(proper) if proper.isdisjoint(upwards(posixpath.dirname(f))))
    return [found for folder in outermost for found in _in_folder(files, folder)]
