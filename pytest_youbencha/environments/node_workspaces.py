"""The packages of a Node workspace, and which of them no test needs."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import yaml

from pytest_youbencha.environments.recipe import Commit, Files, join, table, texts
from pytest_youbencha.workspace.change import Globs

DEPENDENCY_KEYS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")

_BESIDE_THE_PRODUCT = re.compile(
    r"(^|[/_-])(docs?|documentation|website|examples?|demos?|playgrounds?|bench|benchmarks?)(/|$)"
)
_CODE = re.compile(r".*\.([cm]?[jt]sx?|vue|svelte)")
_READ_BY_A_RUNNER = re.compile(r"(^|[/._-])(tests?|spec|vite|vitest|jest)([/._-]|$)")


def manifest_of(files: Files, folder: str) -> dict[str, Any]:
    return files.json(join(folder, "package.json"))


def dependencies(manifest: dict[str, Any]) -> dict[str, Any]:
    return {name: wish for key in DEPENDENCY_KEYS for name, wish in table(manifest, key).items()}


def globs(files: Files, folder: str) -> list[str]:
    """Return the patterns for a workspace's packages. Empty if the folder is no workspace."""
    listed = manifest_of(files, folder).get("workspaces")
    found = texts(listed) + texts(table(listed).get("packages"))
    settings = files.text(join(folder, "pnpm-workspace.yaml"))
    with suppress(yaml.YAMLError):
        found += texts(table(yaml.safe_load(settings)).get("packages"))
    return found


def members(files: Files, root: str) -> dict[str, str]:
    """Return the folders of a workspace's packages, by name."""
    patterns = []
    for glob in globs(files, root):
        negation = "!" if glob.startswith("!") else ""
        patterns.append(f"{negation}/{join(join(root, glob.lstrip('!')), 'package.json')}")
    wanted = Globs(patterns)
    found = (p for p in sorted(files.paths) if p.endswith("/package.json") and p in wanted)
    return {str(files.json(path).get("name", path)): posixpath.dirname(path) for path in found}


def unneeded(commit: Commit, root: str) -> list[str]:
    """Return the folders of the sites, examples and benchmarks that a task can do without.

    Their dependencies are often most of a workspace's.
    """
    files = commit.solved
    folders = members(files, root)
    at_root = dependencies(manifest_of(files, root))
    needed = [root]
    for folder in folders.values():
        is_beside = _BESIDE_THE_PRODUCT.search(posixpath.relpath(folder, root or "."))
        is_edited = any(_is_code_in(folder, path) for path in commit.touched)
        own = dependencies(manifest_of(files, folder)).keys() - at_root.keys()
        if not is_beside or is_edited or _tests_import(files, folder, own):
            needed.append(folder)
    return sorted(set(folders.values()) - _with_those_used(files, folders, needed))


def _with_those_used(files: Files, folders: Mapping[str, str], start: Iterable[str]) -> set[str]:
    found = list(start)
    for folder in found:
        used = dependencies(manifest_of(files, folder))
        found += {folders[name] for name in used if name in folders}.difference(found)
    return set(found)


def _is_code_in(folder: str, path: str) -> bool:
    return path.startswith(f"{folder}/") and bool(_CODE.fullmatch(path))


def _tests_import(files: Files, folder: str, names: set[str]) -> bool:
    """Say whether a package's tests or their settings import one of these."""
    for path in files.paths:
        if _is_code_in(folder, path) and _READ_BY_A_RUNNER.search(path.removeprefix(folder)):
            imported = re.findall(r"""["']((?:@[\w.-]+/)?[\w.-]+)(?=["'/])""", files.text(path))
            if names.intersection(imported):
                return True
    return False
