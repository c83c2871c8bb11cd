"""Reads a built virtual environment, and takes copies of the project out of it."""

import csv
import json
from collections.abc import Iterable, Iterator
from email.parser import HeaderParser
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from pytest_youbencha.core.folders import remove, write_atomically
from pytest_youbencha.environments.recipe import BuildError, Package

_PIP = '#!/bin/sh\nexec uv pip "$@"\n'


def is_venv(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").is_file()


def installed(venv: Path) -> Iterator[tuple[str, str]]:
    """The name and version of each package that is not the checkout's own."""
    for info in _distributions(venv):
        if not _origin(info)[1]:
            yield _name_and_version(info)


def from_index(venv: Path) -> Iterator[str]:
    """The name of each package that did not come from a path, a URL or a repository."""
    for info in _distributions(venv):
        if not (info / "direct_url.json").exists():
            yield _name_and_version(info)[0]


def provide_pip(venv: Path) -> None:
    """Without it, `pip install` would find the host's pip and change the host's Python."""
    for script in (venv / "bin/pip", venv / "bin/pip3"):
        if not script.exists():
            script.write_text(_PIP)
            script.chmod(0o755)


def point_at_checkout(venv: Path, tree: Path, seen_as: str, packages: Iterable[Package]) -> None:
    """Replace each installed copy of the project by a pointer to its source in the checkout.

    A copy would hide the agent's edits from the tests, and a release might hold the fix.
    """
    folders = {one.name: one.folder for one in packages if one.kind == "python" and one.name}
    for info in _distributions(venv):
        source, is_editable = _origin(info)
        folder = folders.get(_name_and_version(info)[0])
        if (
            source
            and Path(source).is_relative_to(seen_as)
            and (tree / _within(source, seen_as)).is_dir()
        ):
            folder = _within(source, seen_as)
        if folder is None:
            continue
        drop_description(info / "METADATA")
        if not is_editable:
            roots = _remove_copy(info, tree, folder)
            lines = "".join(f"{Path(seen_as, root)}\n" for root in sorted(roots))
            write_atomically(info.with_suffix(".pth"), lines)
            about = {"url": Path(seen_as, folder).as_uri(), "dir_info": {"editable": True}}
            write_atomically(info / "direct_url.json", json.dumps(about))


def drop_description(metadata: Path) -> None:
    """It is the README of one commit, and an environment may serve earlier ones."""
    if metadata.is_file():
        write_atomically(metadata, metadata.read_bytes().partition(b"\n\n")[0] + b"\n")


def _within(source: str, tree: str) -> str:
    return str(Path(source).relative_to(tree))


def _remove_copy(info: Path, tree: Path, folder: str) -> set[Path]:
    """Returns the folders of the checkout that hold the removed modules."""
    site = info.parent
    rows = csv.reader((info / "RECORD").read_text(errors="replace").splitlines())
    files = [Path(row[0]) for row in rows if row and not row[0].startswith(("..", "/", info.name))]
    if any(file.suffix in (".so", ".pyd") for file in files):
        raise BuildError(
            f"the build installs a compiled copy of {_name_and_version(info)[0]}, so the tests "
            f"would not see the agent's edits",
            "Install the project as editable: uv pip install -e .",
        )
    candidates = [Path(folder, name) for name in ("src", "lib", "")]
    roots = set()
    for file in files:
        remove(site / file)
        for compiled in (site / file).parent.glob(f"__pycache__/{file.stem}.*.pyc"):
            compiled.unlink()
        roots.update([root for root in candidates if (tree / root / file).is_file()][:1])
    # An empty folder would still be imported, as a namespace package.
    for top in {site / file.parts[0] for file in files}:
        if top.is_dir() and not any(path.is_file() for path in top.rglob("*")):
            remove(top)
    return roots or {Path(folder)}


def _distributions(venv: Path) -> list[Path]:
    found = sorted(venv.glob("lib/*/site-packages/*.dist-info"))
    return [info for info in found if (info / "METADATA").is_file()]


def _name_and_version(info: Path) -> tuple[str, str]:
    headers = HeaderParser().parsestr((info / "METADATA").read_text(errors="replace"))
    return canonicalize_name(headers.get("Name", "")), headers.get("Version", "")


def _origin(info: Path) -> tuple[str, bool]:
    """The local path that a package was installed from, if any, and whether it is editable."""
    file = info / "direct_url.json"
    about = json.loads(file.read_bytes()) if file.is_file() else {}
    url = about.get("url", "")
    path = unquote(url.removeprefix("file://")) if url.startswith("file://") else ""
    return path, bool(about.get("dir_info", {}).get("editable"))
