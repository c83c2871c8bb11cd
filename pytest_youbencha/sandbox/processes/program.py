"""Turns a suite's `command` and `args` into something to run."""

import os
import re
import shlex
import shutil
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_youbencha.core.shell import (
    INTERPRETER,
    SHELL,
    Span,
    exiting_after_failed_chains,
    read_shell,
)
from pytest_youbencha.core.textfile import decode
from pytest_youbencha.core.variables import Variables, as_shell_code
from pytest_youbencha.sandbox.base import Sandbox

IN_SUITE_DIR = re.compile(r"\$\{?SUITE_DIR\}?\"?/([^\s\"';&|<>)]+)")
_BUILT_IN = ("echo", "printf", "test", "true", "false", "cd")
_SYSTEM_FOLDERS = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/")

Word = str | Path
"""A `Path` is a file of the user's, which a sandbox may show at another place."""


@dataclass(frozen=True)
class Program:
    words: tuple[Word, ...]
    files: tuple[Path, ...]
    """The user's scripts that it names. They are part of its identity, and mounted read-only."""

    def argv(self, sandbox: Sandbox) -> list[str]:
        return [sandbox.inside(word) if isinstance(word, Path) else word for word in self.words]

    def stopping_at_failure(self) -> "Program":
        """Make shell code of several lines fail at its first failing line, not only at its last."""
        shell, option, code, *rest = (*self.words, "", "")
        is_code = option == "-c" and SHELL.fullmatch(os.path.basename(shell))
        if not is_code or "\n" not in str(code).strip():
            return self
        return Program(
            (shell, "-ec", exiting_after_failed_chains(str(code)), *rest[:-2]), self.files
        )

    def unless_in(self, checkout: Container[str], code: str, folder: Path) -> "Program":
        """A script in the suite's `folder` is run only if the checkout has none of that name.

        That folder may be today's checkout, whose script would work on the code that is there.
        """
        scripts = [word for word in self.words if isinstance(word, Path)]
        if any(os.path.relpath(script, folder) in checkout for script in scripts):
            return Program(("sh", "-c", as_shell_code(code)), self.files[len(scripts) :])
        return self


def resolve_program(
    command: str, args: Sequence[str] | None, folder: Path, variables: Variables
) -> Program:
    """Without `args`, `command` is shell code. Scripts are looked for in `folder` first."""
    named = [
        folder / name for text in (command, *(args or ())) for name in IN_SUITE_DIR.findall(text)
    ]
    if args is None:
        words = _shell_words(command, folder)
    else:
        words = _plain_words(command, args, folder, variables)
    scripts = [word for word in words if isinstance(word, Path)]
    return Program(tuple(words), (*scripts, *(path.resolve() for path in named if path.exists())))


def programs_on_path(command: str, is_shell_code: bool, search_path: str | None) -> list[Path]:
    """Return the installed programs that a command starts, less interpreters.

    In shell code of several commands the system's own tools are left out too, as they are glue.
    """
    names = [command]
    if is_shell_code:
        names = [one.launcher or one.words[0].text for one in read_shell(command).all_commands()]
    found = []
    for name in names:
        is_relative = "/" in name and not os.path.isabs(name)
        if is_relative or INTERPRETER.fullmatch(os.path.basename(name)) or name in _BUILT_IN:
            continue
        path = shutil.which(name, path=search_path)
        if path and not (len(names) > 1 and path.startswith(_SYSTEM_FOLDERS)):
            found.append(Path(path))
    return found


def _shell_words(code: str, folder: Path) -> list[Word]:
    if script := _script(code.strip(), folder):
        return _runnable(script)
    code = as_shell_code(code)
    if found := _first_script(code, folder):
        (start, end), words = found
        return ["sh", "-c", f'{code[:start]}"$@"{code[end:]}', "sh", *words]
    return ["sh", "-c", code]


def _first_script(code: str, folder: Path) -> tuple[Span, list[Word]] | None:
    """Find the script in `folder` that the code starts with, and the words that run it."""
    shell, start = read_shell(code), len(code) - len(code.lstrip())
    command = next((one for one in shell.commands if one.span[0] == start), None)
    if command is None:
        return None
    program, argument = command.words[0], command.script
    # At the top of a repository, `timeout 60 ./x` and `python -u x.py` mean the checkout's copy.
    # Stored trials ran that one, and a script of ours would change their fingerprints.
    at_top = (folder / ".git").exists()
    if at_top and command.prefix:
        return None
    if not command.launcher and (script := _script(shell.written(program).strip("'\""), folder)):
        return program.span, _runnable(script)
    if not (argument and INTERPRETER.fullmatch(command.program)):
        return None
    if at_top and argument is not command.words[1]:
        return None
    if script := _script(shell.written(argument).strip("'\""), folder):
        return argument.span, [script]
    return None


def _plain_words(
    command: str, args: Sequence[str], folder: Path, variables: Variables
) -> list[Word]:
    program = variables.expand(command)
    name = os.path.basename(program)
    words: list[Word] = [variables.expand(arg, keep_unset=True) for arg in args]
    if SHELL.fullmatch(name):
        for position, arg in enumerate(args[:-1]):
            if re.fullmatch(r"-[a-z]*c[a-z]*", arg):
                words[position + 1] = as_shell_code(args[position + 1])
                return [program, *words]
    if INTERPRETER.fullmatch(name):
        if words and (script := _script(str(words[0]), folder)):
            words[0] = script
        return [program, *words]
    script = _script(program, folder)
    return [*(_runnable(script) if script else [program]), *words]


def _script(name: str, folder: Path) -> Path | None:
    """The file that `name` means beside the suite. A compiled program elsewhere is not one."""
    for path in (folder / name, folder / name.replace("\\", "/")):
        if name and os.path.isfile(path):
            is_program = os.path.isabs(name) and os.access(path, os.X_OK) and not _shebang(path)
            return None if is_program else Path(os.path.normpath(path))
    return None


def _runnable(script: Path) -> list[Word]:
    """A script runs even if it lost its executable bit, or its `#!` line ends in CRLF."""
    if interpreter := _shebang(script):
        return [*interpreter, script]
    with script.open("rb") as file:
        is_text = b"\0" not in file.read(512)
    return ["sh", script] if is_text else [script]


def _shebang(script: Path) -> list[str]:
    with script.open("rb") as file:
        line = decode(file.readline(512))
    return shlex.split(line[2:], posix=False) if line.startswith("#!") else []
