"""The files that an installed program needs: those of its npm package and its dependencies."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

_KINDS = ("dependencies", "optionalDependencies", "peerDependencies")


def package_files(program: Path) -> list[Path]:
    """Files and links, by their real paths. A program outside any package stands alone."""
    root = next((folder for folder in program.parents if _is_package(folder)), None)
    files, packages = [program], [root] if root else []
    for package in packages:
        files += _walk(package)
        for found in _dependencies(package):
            if found.is_symlink():
                files.append(found)
            if found.resolve() not in packages:
                packages.append(found.resolve())
    return list(dict.fromkeys(files))


def _is_package(folder: Path) -> bool:
    around = folder.parent.parent if folder.parent.name.startswith("@") else folder.parent
    return around.name == "node_modules"


def _dependencies(package: Path) -> Iterator[Path]:
    try:
        manifest = json.loads((package / "package.json").read_bytes())
    except (OSError, ValueError):
        return
    for name in (name for kind in _KINDS for name in manifest.get(kind) or ()):
        places = (folder / "node_modules" / name for folder in (package, *package.parents))
        if found := next(filter(os.path.isdir, places), None):
            yield found


def _walk(folder: Path) -> Iterator[Path]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _walk(Path(entry))
            else:
                yield Path(entry)
