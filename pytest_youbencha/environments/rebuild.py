"""What is built again in each tree, so that the tests run what the change makes."""

import os
import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_youbencha.core.folders import remove
from pytest_youbencha.environments import node_workspaces, rust
from pytest_youbencha.environments.node import LOCKS
from pytest_youbencha.environments.node_workspaces import dependencies, manifest_of
from pytest_youbencha.environments.outputs import BUILD_OUTPUT, BUILD_TOOLS
from pytest_youbencha.environments.python.recipe import BACKENDS_WITH_EDITABLES, workspace_members
from pytest_youbencha.environments.recipe import (
    BuildStep,
    Commit,
    Fallback,
    Files,
    Package,
    Recipe,
    command_in,
    join,
    table,
    texts,
    upwards,
)
from pytest_youbencha.workspace.dependencies import is_reached_without_links
from pytest_youbencha.workspace.scan import folders_of

EXTENSION_MODULE = re.compile(r".*\.(cpython-[^./]+|pypy[^./]+|abi3)\.so")
COMPILED_SOURCE = (".c", ".cc", ".cpp", ".cxx", ".pyx", ".rs", ".f90")
HEADERS = (".h", ".hpp", ".pxd")

_COMPILING_TOOL = re.compile(
    r"(?i)cython|meson|scikit.build|maturin|setuptools.rust|pybind11|nanobind|cffi|cmake"
)
_COMPILING_SETUP = re.compile(r"ext_modules|cffi_modules|rust_extensions|skbuild")
_TOOLS = f'"$ENVIRONMENT_DIR/{BUILD_TOOLS}"'
_WITH_TOOLS = f'PYTHONPATH={_TOOLS} PATH={_TOOLS}/bin:"$PATH"'
_COMPILE = (
    f"{_WITH_TOOLS} uv pip install --no-config --no-cache --offline --no-deps "
    "--no-build-isolation --reinstall -e ."
)
_ASK_THE_BACKEND = (
    "import importlib, sys; file, name, *paths = sys.argv[1:]; sys.path[:1] = paths; "
    'module, _, member = name.partition(":"); backend = importlib.import_module(module); '
    "backend = getattr(backend, member, backend); "
    'needs = getattr(backend, "get_requires_for_build_editable", list)(); '
    'print(*needs, sep=chr(10), file=open(file, "w"))'
)

_BUILD_SCRIPTS = ("build", "compile", "prepare", "postinstall", "prepack")
_IMPLIED_ENDINGS = ("", ".js", ".json", ".ts", "/index.js")
_TYPESCRIPT_SOURCE = re.compile(r".*(?<!\.d)\.[cm]?tsx?")


@dataclass(frozen=True)
class Rebuild:
    """One automatic build."""

    command: str
    outputs: tuple[str, ...]
    """The files and folders that it writes, as far as the manifests tell."""
    compiles: bool = False
    """It also writes Python's extension modules."""


def compiled_folders(commit: Commit, packages: Sequence[Package]) -> list[str]:
    """Return the folders of the task's Python projects that have compiled extensions."""
    folders = [package.folder for package in packages if package.kind == "python"]
    for lock in filter(None, [commit.base.nearest(folder, "uv.lock") for folder in folders]):
        folders += workspace_members(commit.base, lock)
    return [
        folder
        for folder in dict.fromkeys(folders)
        if _is_compiled(commit.base, folder) or _is_compiled(commit.solved, folder)
    ]


def build_tools(commit: Commit, folder: str) -> Recipe:
    """Return the recipe for what compiles a Python project, so that no tree needs an index."""
    system = table(commit.solved.toml(join(folder, "pyproject.toml")), "build-system")
    requires = texts(system.get("requires")) or ["setuptools", "wheel"]
    backend = str(system.get("build-backend", "setuptools.build_meta:__legacy__"))
    listing = '"$ENVIRONMENT_DIR/build-tools.txt"'
    arguments = shlex.join([backend, *texts(system.get("backend-path"))])
    ask = f"{_WITH_TOOLS} python -c {shlex.quote(_ASK_THE_BACKEND)} {listing} {arguments}"

    crates, start = Recipe(), f"rm -rf {_TOOLS} &&"
    if join(folder, "Cargo.toml") in commit.base:
        crates = rust.recipe(commit, folder)
        start += f' export CARGO_HOME="$ENVIRONMENT_DIR/{rust.FOLDER}" &&'

    def install(limit: str = "") -> str:
        uv = f"UV_COMPILE_BYTECODE=0 uv pip install --target {_TOOLS} {limit}{shlex.join(requires)}"
        return command_in(folder, start, f"{uv} && {ask} && {uv} -r {listing}")

    fallbacks = []
    if commit.date:
        day = f"{max(commit.date, BACKENDS_WITH_EDITABLES):%Y-%m-%d}"
        dated = f"{install(f'--exclude-newer {day} ')} && {_COMPILE}"
        fallbacks.append(Fallback(dated, f"the project is compiled with the build tools of {day}"))
    # To make it compile may be the task.
    fallbacks.append(Fallback(install(), "the project does not compile at the base commit"))
    step = BuildStep(f"{install()} && {_COMPILE}", tuple(fallbacks), at_base=True)
    return crates.then(Recipe((step,)))


def of_python(commit: Commit, packages: Sequence[Package]) -> list[Rebuild]:
    """Return the builds of the task's Python projects that have compiled extensions."""
    by_cython = [
        path.removesuffix("pyx") + ending
        for path in commit.solved.paths
        if path.endswith(".pyx")
        for ending in ("c", "cpp")
    ]
    return [
        Rebuild(command_in(folder, _COMPILE), (join(folder, "build"), *by_cython), compiles=True)
        for folder in compiled_folders(commit, packages)
    ]


def of_node(commit: Commit, packages: Sequence[Package], made: Collection[str]) -> list[Rebuild]:
    """Return the builds of the task's Node packages and those that they use, the latter first."""
    files = commit.solved
    tracked = _tracked(commit)
    outputs: dict[str, list[str]] = {}
    for folder, root in _used_folders(commit, packages):
        manifest = manifest_of(files, folder)
        own = [path for path in made if posixpath.dirname(path) == folder]
        entries = list(_entry_points(manifest, folder))
        unbuilt = {output for path in entries if (output := _outermost_new(path, tracked))}
        written = [p for p in own if p in unbuilt or BUILD_OUTPUT.fullmatch(posixpath.basename(p))]
        # Such a package's tests import its source, through a condition of their runner's.
        exports_source = any(_TYPESCRIPT_SOURCE.fullmatch(p) and p in files for p in entries)
        if written or (root is not None and not exports_source):
            written += sorted(unbuilt)
        # node-gyp fetches Node's headers, so it cannot run in a tree.
        if join(folder, "binding.gyp") in files:
            written = [path for path in written if path != join(folder, "build")]
        command = _script(files, folder, _BUILD_SCRIPTS)
        if not command and root is not None:
            command = _script(files, root, ["build"])
        if written and command:
            outputs[command] = [*outputs.pop(command, []), *written]
    return [Rebuild(command, tuple(paths)) for command, paths in outputs.items()]


def remove_outputs(
    tree: Path, commit: Commit, outputs: Collection[str], *, extensions: bool
) -> list[str]:
    """Remove what was built earlier, unless the repository has it. Return the extension modules.

    A build tool might take such a file for up to date, or leave it when its source is gone.
    """
    stale, modules = list(outputs), []
    for parent, folders, names in os.walk(tree):
        if "pyvenv.cfg" in names:
            folders.clear()
        folders[:] = [name for name in folders if name not in (".git", "node_modules")]
        for name in names:
            if extensions and EXTENSION_MODULE.fullmatch(name):
                modules.append(os.path.relpath(Path(parent, name), tree))
            elif name.endswith(".tsbuildinfo"):
                stale.append(os.path.relpath(Path(parent, name), tree))
    tracked = _tracked(commit)
    for path in (*stale, *modules):
        if path not in tracked and is_reached_without_links(tree, path):
            remove(tree / path)
    return modules


def _tracked(commit: Commit) -> set[str]:
    files = {*commit.base.paths, *commit.solved.paths}
    return {"", *files, *folders_of(files)}


def _is_compiled(files: Files, folder: str) -> bool:
    pyproject = files.toml(join(folder, "pyproject.toml"))
    requires = " ".join(texts(table(pyproject, "build-system").get("requires")))
    return bool(
        _COMPILING_TOOL.search(requires)
        or _COMPILING_SETUP.search(files.text(join(folder, "setup.py")))
        or "ext-modules" in table(pyproject, "tool", "setuptools")
        or "build" in table(pyproject, "tool", "poetry")
        or (
            "backend-path" in table(pyproject, "build-system")
            and any(path.endswith(".pyx") for path in files.paths)
        )
    )


def _used_folders(commit: Commit, packages: Sequence[Package]) -> list[tuple[str, str | None]]:
    """Return each package's folder and its workspace's, after the packages that it uses."""
    files = commit.solved
    ordered: list[tuple[str, str | None]] = []
    seen: set[str] = set()

    def visit(folder: str, root: str | None, members: dict[str, str]) -> None:
        if folder in seen or join(folder, "package.json") not in commit.base:
            return
        seen.add(folder)
        used = dependencies(manifest_of(files, folder))
        for name in _installed_members(commit, folder, members) if folder == root else used:
            if name in members:
                visit(members[name], root, members)
        ordered.append((folder, root))

    for package in packages:
        if package.kind == "node":
            root = next(
                (f for f in upwards(package.folder) if node_workspaces.globs(files, f)), None
            )
            visit(
                package.folder, root, {} if root is None else node_workspaces.members(files, root)
            )
    return ordered


def _installed_members(commit: Commit, root: str, members: dict[str, str]) -> list[str]:
    """Return the packages that tests at a workspace's root can import: all that are installed."""
    if join(root, "pnpm-lock.yaml") not in commit.solved:
        return list(members)
    left_out = node_workspaces.unneeded(commit, root)
    return [name for name, folder in members.items() if folder not in left_out]


def _entry_points(manifest: dict[str, Any], folder: str) -> Iterator[str]:
    pending = [manifest.get(key) for key in ("main", "module", "exports")]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, str) and ".." not in value and not value.startswith("/"):
            yield join(folder, posixpath.dirname(value.split("*")[0]) if "*" in value else value)


def _outermost_new(path: str, tracked: Collection[str]) -> str | None:
    """Return the outermost of a path and its folders that the repository does not have."""
    if any(path + ending in tracked for ending in _IMPLIED_ENDINGS):
        return None
    return [place for place in upwards(path) if place not in tracked][-1]


def _script(files: Files, folder: str, names: Sequence[str]) -> str | None:
    """Return the command for the first of these scripts that a package has."""
    lock = files.nearest(folder, *LOCKS) or ""
    manager = LOCKS.get(posixpath.basename(lock), "npm")
    scripts = table(manifest_of(files, folder), "scripts")
    return next((command_in(folder, manager, "run", n) for n in names if n in scripts), None)
