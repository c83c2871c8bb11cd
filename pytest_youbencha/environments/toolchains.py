"""The programs that a build leans on, as they are in the task's sandbox."""

import os
import shlex
from collections.abc import Iterable
from pathlib import Path

import uv

from pytest_youbencha.core.cache import Cache
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.environments.python import interpreters
from pytest_youbencha.environments.recipe import BuildError
from pytest_youbencha.sandbox.backends.confined import OWN
from pytest_youbencha.sandbox.base import Additions, Command, Mount, Sandbox

_TOOLS_INSIDE = OWN / "tools"
_ASK = {
    "node": 'npm=$(npm --version) && node=$(node --version) && echo "$node, npm $npm"',
    "go": "cd / && go env GOVERSION",
    "cargo": "cd / && cargo --version",
}
_INSTALL = {
    "node": "Node.js with npm (https://nodejs.org)",
    "go": "Go (https://go.dev/dl)",
    "cargo": "Rust (https://rustup.rs)",
}
TOOLS = tuple(_ASK)
_LIST_PYTHONS = 'IFS=:; for folder in $PATH; do ls -d "$folder"/python3.* 2>/dev/null; done; true'
_answers: dict[tuple[object, ...], str] = {}


def versions(tools: Iterable[str], sandbox: Sandbox, deadline: Deadline) -> dict[str, str]:
    found = {}
    for tool in tools:
        found[tool] = _ask(_ASK[tool], sandbox, deadline)
        if not found[tool]:
            raise BuildError(
                f"the project needs {tool}, which does not run {place_of(sandbox)}",
                how_to_install(tool, sandbox),
            )
    return found


def pythons(sandbox: Sandbox, deadline: Deadline) -> dict[str, str]:
    """The path of each version."""
    if sandbox.spec.backend == "container":
        return interpreters.by_version(_ask(_LIST_PYTHONS, sandbox, deadline).splitlines())
    return interpreters.on_this_machine()


def how_to_install(tool: str, sandbox: Sandbox) -> str:
    return f"Install {_INSTALL[tool]} {place_of(sandbox)}, and put it on PATH"


def place_of(sandbox: Sandbox) -> str:
    return "in the image" if sandbox.spec.backend == "container" else "on this machine"


def with_uv(sandbox: Sandbox) -> Additions:
    """The uv that came with this package, and none of the programs beside it."""
    program = Path(uv.find_uv_bin()).resolve()
    if sandbox.has_mounts:
        if not sandbox.runs_host_programs:
            return Additions()
        return Additions((str(_TOOLS_INSIDE),), mounts=(Mount(program, f"{_TOOLS_INSIDE}/uv"),))
    folder = Cache.TOOLS.path / f"uv-{program.stat().st_ino}"
    if not (folder / "uv").exists():
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f".{os.getpid()}-{id(sandbox)}"
        draft.symlink_to(program)
        draft.replace(folder / "uv")
    return Additions((str(folder),), mounts=tuple(Mount(p, str(p)) for p in (folder, program)))


def make_venv(python: str) -> str:
    """Shell code. `python` is a path, or a version for uv to download."""
    # Even with --no-project, uv would stop at the checkout's `required-version`.
    options = "--quiet --no-project --project / --relocatable"
    return f"uv venv {options} --python {shlex.quote(python)} .venv"


def _ask(code: str, sandbox: Sandbox, deadline: Deadline) -> str:
    """Once in a process. The answer is empty if the command fails."""
    key = (code, sandbox.spec.backend, sandbox.describe().get("image"), os.environ.get("PATH"))
    if not _answers.get(key):
        output = bytearray()
        ended = sandbox.run(Command(["sh", "-c", code], stdout=output.extend), deadline)
        deadline.require("looking for the project's toolchain")
        _answers[key] = output.decode(errors="replace").strip() if ended.ok else ""
    return _answers[key]
