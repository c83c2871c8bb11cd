"""Finds docker or podman. The rest of the back end uses only what both commands share."""

import csv
import io
import os
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.sandbox.base import Exit
from pytest_youbencha.sandbox.processes.process import capture

LABEL = "pytest-youbencha"
"""On every image and container."""

_CHOICE = "YB_CONTAINER_ENGINE"
_DECIDING_VARIABLES = (_CHOICE, "PATH", "DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST")
_found: dict[tuple[str | None, ...], "Engine"] = {}


@dataclass(frozen=True)
class Engine:
    command: tuple[str, ...]

    @property
    def name(self) -> str:
        return os.path.basename(self.command[0])

    def call(self, *arguments: str, deadline: Deadline) -> tuple[Exit, str, str]:
        return capture([*self.command, *arguments], deadline)


def find_engine() -> Engine:
    """The one that the user names, or else the first that answers."""
    key = tuple(map(os.environ.get, _DECIDING_VARIABLES))
    if key not in _found:
        _found[key] = _first_that_answers()
    return _found[key]


def _first_that_answers() -> Engine:
    chosen = shlex.split(os.environ.get(_CHOICE, ""))
    problems = []
    for program, *options in [chosen] if chosen else [["docker"], ["podman"]]:
        if not (path := shutil.which(program)):
            problems.append(f"{program}: not on PATH")
            continue
        engine = Engine((os.path.abspath(path), *options))
        # Unlike `version`, this needs the daemon or the storage, and unlike `info` it is quick.
        ended, _, said = engine.call("ps", f"--filter=label={LABEL}=none", deadline=Deadline(30))
        if ended.ok:
            return engine
        problems.append(f"{program}: {said.strip()[-400:] or 'no answer'}")
    raise TrialError(
        Failure.SANDBOX,
        "no container engine works here. Start Docker, or install podman "
        f"(`sudo apt-get install podman`), or name one in {_CHOICE}\n" + "\n".join(problems),
    )


def bind(source: Path, target: Path, *, writable: bool) -> tuple[str, str]:
    """`--volume` would split a path at a colon, and `--mount` takes CSV."""
    text = io.StringIO()
    fields = ["type=bind", f"source={source}", f"target={target}"]
    csv.writer(text).writerow(fields if writable else [*fields, "readonly"])
    return "--mount", text.getvalue().removesuffix("\r\n")
