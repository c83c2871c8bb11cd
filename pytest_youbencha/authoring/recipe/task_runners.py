"""Reads the shell code behind a call of make, just, tox or Hatch, or of a shell script."""

import configparser
import re
import shlex
import textwrap
from collections.abc import Mapping
from contextlib import suppress

from pytest_youbencha.core.shell import SHELL, Command
from pytest_youbencha.environments.python.declared import for_every_factor, tox_table
from pytest_youbencha.environments.recipe import Files, command_in, join, table, texts

_JUSTFILES = ("justfile", "Justfile", ".justfile")
_USERS_ARGUMENTS = re.compile(r"\{(?:pos)?args(?::([^{}]*))?\}")
_FROM_THE_ENVIRONMENT = re.compile(r"\{env:\w+:([^{}]*)\}")


def code_behind(files: Files, folder: str, command: Command) -> str:
    """Return what a command in `folder` runs, as far as the project's files tell."""
    if command.launcher == "hatch":
        # A word such as `+py=3.12` chooses a row of the matrix.
        called = (word.text for word in command.words if not word.text.startswith("+"))
        return _of_hatch(files, folder, next(called, ""))
    if command.program == "make":
        return _of_targets(files.text(join(folder, "Makefile")), command.arguments)
    if command.program == "just":
        return _of_targets(files.text(files.nearest(folder, *_JUSTFILES) or ""), command.arguments)
    if re.match(r"(python\S* (-\S+ )*-\w*m )?tox( |$)", command.line):
        return _of_tox(files, folder)
    if command.script:
        path = join(folder, command.script.text)
        is_shell = SHELL.fullmatch(command.program) or path.endswith(".sh")
        if is_shell or re.match(r"#!.*sh\b", files.text(path)):
            return files.text(path)
    return ""


def _of_targets(text: str, targets: list[str]) -> str:
    code = ""
    for target in targets:
        if rule := re.search(rf"(?m)^@?{re.escape(target)}( [^:\n]*)?:.*\n((?:[\t ].*\n?)*)", text):
            code += re.sub(r"(?m)^[@-]+|\{\{.*?\}\}", "", textwrap.dedent(rule[2])) + "\n"
    return code


def _of_hatch(files: Files, folder: str, called: str) -> str:
    environment, _, name = called.rpartition(":")
    environments = table(files.toml(join(folder, "hatch.toml")), "envs") or table(
        files.toml(join(folder, "pyproject.toml")), "tool", "hatch", "envs"
    )
    settings = table(environments, environment or "default")
    scripts = {
        key: [script] if isinstance(script, str) else texts(script)
        for key, script in table(settings, "scripts").items()
    }
    # A line may be the name of another script.
    lines = [inner for line in scripts.get(name, ()) for inner in scripts.get(line, [line])]
    return _with_variables(table(settings, "env-vars"), lines)


def _of_tox(files: Files, folder: str) -> str:
    """Return the commands that all of tox's test environments share."""
    if base := tox_table(files, folder):
        lines = [" ".join(texts(words)) for words in base.get("commands", ())]
        return _with_variables(table(base, "set_env"), lines)
    ini = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error):
        ini.read_string(files.text(join(folder, "tox.ini")))

    def setting(*names: str) -> list[str]:
        written = "\n".join(ini.get("testenv", name, fallback="") for name in names)
        return for_every_factor(
            re.sub(r"\{tox_?(inidir|root)\}/", "", written.replace("\\\n", " "))
        )

    pairs = (line.partition("=") for line in setting("setenv", "set_env"))
    variables = {name.strip(): value.strip() for name, _, value in pairs}
    code = _with_variables(variables, setting("commands"))
    place = "".join(setting("changedir", "change_dir"))
    return code if "{" in place else command_in(place, code)


def _with_variables(variables: Mapping[str, object], lines: list[str]) -> str:
    """Return the lines with placeholders at their defaults, each after the plain variables."""
    assignments = ""
    for name, written in variables.items():
        value = _FROM_THE_ENVIRONMENT.sub(r"\1", str(written))
        if name.isidentifier() and "{" not in value:
            assignments += f"{name}={shlex.quote(value)} "
    code = "".join(f"{assignments}{line}\n" for line in lines)
    return re.sub(r"\{env_?python\}", "python", _USERS_ARGUMENTS.sub(r"\1", code))
