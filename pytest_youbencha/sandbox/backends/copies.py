"""Finds other copies of a project among the host's toolchains. They may hold a later release."""

import csv
import json
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from pytest_youbencha.sandbox.toolchains import homes

_NOT_THE_PRODUCT = re.compile(
    r"\..*|tests?|testing|docs?|examples?|samples?|fixtures|benchmarks?|scripts|tools|_?vendor"
    r"|third_party|node_modules|conftest|setup|noxfile|__\w+__"
)
_NAMES = {
    "setup.cfg": r"(?ms)^\[metadata\].*?^name\s*=\s*([\w.-]+)",
    "setup.py": r"""(?s)\bsetup\(.*?\bname\s*=\s*["']([\w.-]+)""",
    "go.mod": r"(?m)^module\s+(\S+)",
    "Cargo.toml": r'(?ms)^\[package\].*?^name\s*=\s*"([^"]+)',
}
_PACKAGE_FOLDERS = ("site-packages", "dist-packages", "node_modules")
_PACKAGE_MANAGERS = ("npm", "corepack", "pnpm", "yarn")
_HOLD_NO_PACKAGES = frozenset({"bin", "sbin", "include", "man", "doc", "locale", "icons", "sys"})
_DEEPEST = 8


class Copy(NamedTuple):
    path: Path
    kind: Literal["python", "node", "clone"]


class Project:
    """What a starting tree says that it is: the names of its distributions and packages."""

    def __init__(self, tree: Path, repositories: Iterable[Path]) -> None:
        self.import_roots: list[Path] = []
        """The folders that hold its Python packages, relative to the tree."""
        self.node_packages: dict[str, Path] = {}
        self._distributions: set[str] = set()
        self._modules: set[str] = set()
        self._names = _names_of(tree)
        self._addresses = {
            address
            for folder in repositories
            if folder.resolve() not in homes()
            for address in _addresses_of(folder)
        }
        # The packages of a monorepo lie one or two folders down.
        children = _subfolders(tree)
        grandchildren = [folder for child in children for folder in _subfolders(child)]
        for folder in (tree, *children, *grandchildren):
            if name := _node_name(folder):
                self.node_packages[name] = folder.relative_to(tree)
            distributions = _python_names(folder)
            self._distributions |= distributions
            if distributions or folder == tree:
                self._note_modules(folder, tree)

    def copies_in(self, roots: Iterable[Path]) -> Iterator[Copy]:
        """Yield the installed copies and the other clones that lie below `roots`."""
        if not (self._names or self._addresses or self._modules or self.node_packages):
            return
        for root in roots:
            for place in _places_below(root):
                if place.name == "node_modules":
                    for name in self.node_packages:
                        if (place / name).is_dir():
                            yield Copy((place / name).resolve(), "node")
                elif place.name in _PACKAGE_FOLDERS:
                    for path in self._python_copies(place):
                        yield Copy(path.resolve(), "python")
                elif self._names & _names_of(place) or self._addresses & _addresses_of(place):
                    yield Copy(place, "clone")

    def _note_modules(self, folder: Path, tree: Path) -> None:
        for root in (folder / "src", folder / "lib", folder):
            names = {file.stem for file in root.glob("*.py")}
            names |= {file.parent.name for file in root.glob("*/__init__.py")}
            names = {name for name in names if not _NOT_THE_PRODUCT.fullmatch(name)}
            if names and not (root / "__init__.py").exists():
                self._modules |= names
                self.import_roots.append(root.relative_to(tree))

    def _python_copies(self, packages: Path) -> Iterator[Path]:
        """Yield code only. The metadata stays, since a project may ask it for its own version."""
        for entry in _entries(packages):
            if entry.name.endswith(".dist-info"):
                if _normal(entry.name.partition("-")[0]) in self._distributions:
                    yield from _installed_files(Path(entry))
            elif entry.name.removesuffix(".py") in self._modules:
                yield Path(entry)
                yield from packages.glob(f"__pycache__/{Path(entry).stem}.*.pyc")


def _installed_files(metadata: Path) -> set[Path]:
    """Return a distribution's packages, and its single files where others share the folder."""
    found = set()
    packages = metadata.parent
    for row in csv.reader(_text(metadata / "RECORD").splitlines()):
        if not row or row[0].startswith(("..", "/", metadata.name)):
            continue
        file = Path(row[0])
        for folder in reversed(file.parents[:-1]):
            if (packages / folder / "__init__.py").exists():
                found.add(packages / folder)
                break
        else:
            found.add(packages / file)
    return found


@cache
def _places_below(root: Path) -> list[Path]:
    """Return the folders of installed packages and the git clones, at or below `root`."""
    found = []
    pending = [(str(root), 0)]
    while pending:
        folder, depth = pending.pop()
        name = os.path.basename(folder)
        if name == "node_modules":
            found += _with_nested_modules(Path(folder))
        elif name in _PACKAGE_FOLDERS:
            found.append(Path(folder))
        elif name not in _HOLD_NO_PACKAGES and depth < _DEEPEST:
            for entry in _entries(folder):
                if entry.name == ".git":
                    found.append(Path(folder))
                elif entry.is_dir(follow_symlinks=False) and _may_hold_packages(name, entry.name):
                    pending.append((entry.path, depth + 1))
    return found


def _may_hold_packages(parent: str, name: str) -> bool:
    """Keep the search out of the system's libraries and of Python's standard library."""
    if parent in ("lib", "lib64", "share"):
        return name.startswith(("python", "pypy", "node", "pipx", "uv"))
    if re.fullmatch(r"(python|pypy)\d[\d.t]*", parent):
        return name in _PACKAGE_FOLDERS
    return True


def _with_nested_modules(modules: Path) -> list[Path]:
    found = [modules]
    for folder in found:
        for pattern in ("*/node_modules", "@*/*/node_modules", ".pnpm/*/node_modules"):
            for nested in folder.glob(pattern):
                # A package manager does not start without the very versions that it came with.
                if nested.resolve() == nested and nested.parent.name not in _PACKAGE_MANAGERS:
                    found.append(nested)
    return found


def _names_of(folder: Path) -> set[str]:
    """Return what the manifests in a folder call it, in any language."""
    names = _python_names(folder) | {_node_name(folder)}
    names |= {_declared(folder, "go.mod"), _declared(folder, "Cargo.toml")}
    return names - {""}


def _python_names(folder: Path) -> set[str]:
    names = [_declared(folder, "setup.cfg"), _declared(folder, "setup.py")]
    with suppress(tomllib.TOMLDecodeError, AttributeError):
        settings = tomllib.loads(_text(folder / "pyproject.toml"))
        names.append(settings.get("project", {}).get("name"))
        names.append(settings.get("tool", {}).get("poetry", {}).get("name"))
    return {_normal(name) for name in names if name and isinstance(name, str)}


def _node_name(folder: Path) -> str:
    with suppress(ValueError, LookupError, TypeError):
        name: str = json.loads(_text(folder / "package.json"))["name"]
        if re.fullmatch(r"(@\w[\w.-]*/)?\w[\w.-]*", name):
            return name
    return ""


def _declared(folder: Path, manifest: str) -> str:
    found = re.search(_NAMES[manifest], _text(folder / manifest))
    return found[1] if found else ""


def _addresses_of(clone: Path) -> set[str]:
    """Return the path of a git clone and its remotes, each in one spelling."""
    settings = _text(clone / ".git/config")
    if not settings:
        return set()
    urls = [str(clone.resolve()), *re.findall(r"(?m)^\s*url\s*=\s*(.+?)\s*$", settings)]
    return {re.sub(r"^\w+://|[^/]*@|/?\.git/?$|/$", "", url).replace(":", "/") for url in urls}


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _subfolders(folder: Path) -> list[Path]:
    return [
        Path(entry)
        for entry in _entries(folder)
        if entry.is_dir(follow_symlinks=False) and not _NOT_THE_PRODUCT.fullmatch(entry.name)
    ]


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []


def _text(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig", "replace")
    except OSError:
        return ""
