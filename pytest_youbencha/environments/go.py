"""The recipe for a Go module: a module cache of its own, filled by `go mod download`."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from pytest_youbencha.environments.recipe import (
    BuildStep,
    Commit,
    Files,
    Package,
    Recipe,
    command_in,
    join,
)

MANIFESTS = ("go.mod",)
SUFFIXES = (".go",)
FOLDER = "go"
"""The module cache, within `$ENVIRONMENT_DIR`."""


def package(files: Files, folder: str) -> Package:
    named = re.search(r'(?m)^module\s+"?([^\s"]+)', files.text(join(folder, "go.mod")))
    return Package("go", folder, "go", "go test ./...", named[1] if named else "")


def recipe(commit: Commit, folder: str) -> Recipe:
    files = commit.solved
    read = [join(folder, "go.mod"), join(folder, "go.sum")]
    if files.nearest(folder, "go.work"):
        names = ("go.mod", "go.sum", "go.work", "go.work.sum")
        read = sorted(path for path in files.paths if posixpath.basename(path) in names)
    inputs = {path: files.text(path) for path in read if path in files}
    command = command_in(folder, "go mod download")
    steps = [BuildStep(command)]
    if any(path in commit.touched for path in inputs):
        steps.append(BuildStep(command, at_base=True))
    return Recipe(
        tuple(steps),
        (f"Modules are those of {join(folder, 'go.mod')}, fetched by go.",),
        inputs,
        tools=("go",),
        env={"GOMODCACHE": f"${{ENVIRONMENT_DIR}}/{FOLDER}"},
    )


def installed(cache: Path) -> Iterator[tuple[str, str]]:
    downloads = cache / "cache/download"
    for archive in downloads.rglob("@v/*.zip"):
        escaped = str(archive.parent.parent.relative_to(downloads))
        yield re.sub("!(.)", lambda found: found[1].upper(), escaped), archive.stem
