"""Has a back end show that it confines, before anything depends on that."""

import tempfile
from functools import cache
from pathlib import Path

from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.trial import Backend, SandboxSpec
from pytest_youbencha.sandbox.base import Command, Sandbox, Site

_SCRIPT = """
PATH=/usr/bin:/bin:$PATH
echo works > own && chmod 600 own && cat own
cat "$1" 2>/dev/null
{ echo changed >> "$1"; } 2>/dev/null
"""
_PLANTED = "planted"


@cache
def prove(backend: type[Sandbox], name: Backend, mechanism: object) -> None:
    """Raise unless a command can work in its tree, and cannot read or change a planted file.

    A process does this once for each `mechanism`, such as the path of the program that confines.
    """
    with tempfile.TemporaryDirectory(prefix="yb-proof-") as folder:
        root = Path(folder)
        planted, tree = root / "secret", root / "tree"
        planted.write_text(_PLANTED)
        tree.mkdir()
        output = bytearray()
        argv = ["/bin/sh", "-c", _SCRIPT, "sh", str(planted)]
        with backend(SandboxSpec(name), Site(tree, root / "scratch", (root,))) as sandbox:
            sandbox.run(Command(argv, stdout=output.extend, stderr=output.extend), Deadline(60))
        said = output.decode(errors="replace").strip()
        if _PLANTED in said or planted.read_text() != _PLANTED:
            raise TrialError(
                Failure.SANDBOX, f"{name} confines nothing here: a command reached a planted file"
            )
        if "works" not in said.splitlines():
            raise TrialError(Failure.SANDBOX, f"{name} cannot run a command here: {said}")
