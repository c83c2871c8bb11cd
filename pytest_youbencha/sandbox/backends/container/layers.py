"""The host's Python, node and agent CLIs, made to run in any image.

A layer is a folder in the cache, named by its content and mounted read-only. It serves every
image, and adds nothing to the image's PATH.
"""

import hashlib
import json
import os
import re
import shlex
import shutil
import sys
import uuid
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from pytest_youbencha.core.cache import Cache
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.folders import replacing
from pytest_youbencha.sandbox.backends.confined import OWN
from pytest_youbencha.sandbox.backends.guest_process import GUEST_FILES, guest_arguments
from pytest_youbencha.sandbox.processes.process import capture

LAYERS = OWN / "layers"
HOST_PROGRAMS_FIT = sys.platform == "linux"
"""Elsewhere containers run another system than the host, and the image must bring everything."""

_LOADER = "ld.so"
_CODE = GUEST_FILES[0].parents[1]
_LIST_MODULES = (
    "print(*(getattr(module, name, None) or '' "
    "for module in list(sys.modules.values()) for name in ('__file__', '__cached__')), sep='\\n')"
)
_NODE_PRELUDE = "process.execPath = process.argv[0] = {}; process.execArgv.splice(0, 2);\n"
_DEPENDENCY_KEYS = ("dependencies", "optionalDependencies", "peerDependencies")


def layers_folder() -> Path:
    folder = Cache.LAYERS.path
    folder.mkdir(parents=True, exist_ok=True)
    return folder.resolve()


def guest_command() -> list[str]:
    if not HOST_PROGRAMS_FIT:
        layer = _layer("guest", _mirrored([GUEST_FILES[1], *GUEST_FILES[0].glob("*.py")]))
        return ["python3", *guest_arguments(layer / _name(_CODE))]
    python = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    files = _python_files(python)
    layer = _layer("guest", files)
    return [*_through_loader(layer, files, python), *guest_arguments(layer / _name(_CODE))]


def launcher(program: Path) -> str:
    """Return a script that runs the host's `program` inside."""
    if not HOST_PROGRAMS_FIT:
        return _script([program.name])
    real = program.resolve()
    inside = str(_layer(program.name, _mirrored(package_files(real))) / _name(real))
    with real.open("rb") as file:
        needs_node = re.match(rb"#!.*\bnode\b", file.readline(256))
    hint = f"pytest-youbencha: {program.name} may need an image with glibc, such as Debian"
    loader = _libraries((Path("/bin/sh"),)).get(_LOADER, "/")
    check = f"[ -e {shlex.quote(str(loader))} ] || echo {shlex.quote(hint)} >&2\n"
    if not needs_node:
        return _script([inside], check)
    if host_node := shutil.which("node"):
        # A distribution's node may need files that did not come along. Then the image's is tried.
        node = shlex.quote(str(_node(host_node)))
        check += (
            f"{node} -e '' </dev/null 2>/dev/null && exec {node} {shlex.quote(inside)} \"$@\"\n"
        )
    return _script(["node", inside], check)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Copy a file, by a hard link if possible. The target must only be mounted read-only."""
    if os.path.islink(source):
        os.symlink(os.readlink(source), target)
        return
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _script(argv: list[str], before: str = "") -> str:
    return f'#!/bin/sh\n{before}exec {shlex.join(argv)} "$@"\n'


def _node(on_path: str) -> Path:
    node = _real_node(on_path)
    files = _mirrored([node]) | _libraries((node,), "lib/")
    layer = _layer("node", files)
    wrapper, prelude = layer / "node", layer / "prelude.js"
    # Started through the loader, node takes that for itself, and CLIs that restart node would fail.
    texts = {
        prelude: _NODE_PRELUDE.format(json.dumps(str(wrapper))),
        wrapper: _script([*_through_loader(layer, files, node), "--require", str(prelude)]),
    }
    for path, text in texts.items():
        with replacing(layers_folder() / path.relative_to(LAYERS)) as file:
            file.write(os.fsencode(text))
            os.fchmod(file.fileno(), 0o755)
    return wrapper


@cache
def _real_node(on_path: str) -> Path:
    """Return node itself, since what is on PATH may be a version manager's shim."""
    return Path(_output([on_path, "-p", "process.execPath"]).strip()).resolve()


@cache
def _python_files(python: Path) -> dict[str, Path]:
    listed = _output([str(python), *guest_arguments(_CODE, _LIST_MODULES)]).splitlines()
    modules = [Path(name) for name in listed if os.path.isfile(name)]
    compiled = (python, *(module for module in modules if module.suffix == ".so"))
    files = {name: file.resolve() for name, file in _mirrored([python, *modules]).items()}
    return files | _libraries(compiled, "lib/")


@cache
def _libraries(programs: tuple[Path, ...], prefix: str = "") -> dict[str, Path]:
    """Return the shared libraries that programs load, and their loader, by their new names."""
    listing = capture(["ldd", *map(str, programs)], Deadline(60))[1]
    found = {}
    for name, path in re.findall(r"(?m)^\s+(?:(\S+) => )?(/.+) \(0x", listing):
        is_loader = os.path.basename(path).startswith(("ld-linux", "ld-musl", "ld64."))
        found[prefix + (_LOADER if is_loader else os.path.basename(name or path))] = Path(path)
    return {name: path.resolve() if prefix else path for name, path in found.items()}


def _through_loader(layer: Path, files: Mapping[str, Path], program: Path) -> list[str]:
    """Return the command that starts a program with the host's C library, not the image's."""
    inside = str(layer / _name(program))
    if f"lib/{_LOADER}" not in files:
        return [inside]
    return [str(layer / "lib" / _LOADER), "--library-path", str(layer / "lib"), inside]


def _output(argv: list[str]) -> str:
    ended, output, problem = capture(argv, Deadline(60))
    if not ended.ok:
        raise TrialError(
            Failure.SANDBOX, f"cannot ready {argv[0]} for containers: {problem.strip()}"
        )
    return output


def _name(path: Path) -> str:
    return f"host{path}"


def _mirrored(paths: Iterator[Path] | list[Path]) -> dict[str, Path]:
    return {_name(path): path for path in paths}


def _layer(label: str, files: Mapping[str, Path]) -> Path:
    """Make a layer and return its path inside. File by file, that needs no lock, and mends it."""
    states = {name: source.lstat() for name, source in sorted(files.items())}
    content = repr([(name, state.st_size, state.st_mtime_ns) for name, state in states.items()])
    folder = layers_folder() / f"{label}-{hashlib.sha256(content.encode()).hexdigest()[:16]}"
    for name, state in states.items():
        target = folder / name
        if not os.path.lexists(target) or target.lstat().st_size != state.st_size:
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = target.with_name(f".{uuid.uuid4().hex}")
            link_or_copy(files[name], draft)
            draft.replace(target)
            # Renaming a link onto another link of the same file leaves both.
            draft.unlink(missing_ok=True)
    return LAYERS / folder.name


def package_files(program: Path) -> list[Path]:
    """Return the files and links of a program's npm package and its dependencies, if it has one."""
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
    for name in (name for key in _DEPENDENCY_KEYS for name in manifest.get(key) or ()):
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
