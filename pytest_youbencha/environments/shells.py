"""Keeps an environment's programs first on PATH in login shells, which agent CLIs start.

A system's profile, and often the user's, sets PATH afresh. These files are read after them.
"""

import os
import shlex
from collections.abc import Sequence

from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.sandbox.base import Sandbox

_FOLDER = ".git/environment-shells"


def keep_first(path: Sequence[str], sandbox: Sandbox) -> dict[str, str]:
    """Write the files into the sandbox's tree, and return the variables that lead to them."""
    folder = sandbox.site.tree / _FOLDER
    users = {} if sandbox.confines else os.environ
    prepend = f'export PATH={shlex.quote(":".join(path))}:"$PATH"\n'
    bash = _read_if_there(shlex.quote(users.get("BASH_ENV", "")))
    files = {"bash": f"{bash}if shopt -q login_shell; then\n{prepend}fi\n"}
    home = shlex.quote(users["ZDOTDIR"]) if users.get("ZDOTDIR") else '"$HOME"'
    for name in (".zshenv", ".zprofile", ".zshrc", ".zlogin"):
        files[name] = _read_if_there(f"{home}/{name}")
    files[".zlogin"] += prepend
    for name, code in files.items():
        write_atomically(folder / name, os.fsencode(code))
    return {"BASH_ENV": sandbox.inside(folder / "bash"), "ZDOTDIR": sandbox.inside(folder)}


def _read_if_there(file: str) -> str:
    return f"if [ -f {file} ]; then . {file}; fi\n"
