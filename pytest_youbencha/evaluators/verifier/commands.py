"""The files of a checkout that its test commands run, and that an agent must not rewrite."""

import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cached_property
from itertools import pairwise

from pytest_youbencha.core.shell import Command, read_shell
from pytest_youbencha.evaluators.verifier.sections import test_scripts
from pytest_youbencha.workspace.change import Globs
from pytest_youbencha.workspace.scan import folders_of

_RECIPES = {"make": "makefile gnumakefile", "just": "justfile .justfile", "rake": "rakefile"}
_NAMES_A_CHECK = re.compile(r"test|check|verif|(^|[/_.-])ci([/_.-]|$)", re.IGNORECASE)
_TOP_OF_THE_TREE = dict.fromkeys(("WORKSPACE_DIR", "REPO_DIR", "PWD"), "/workspace")
_RECIPE_PREFIX = re.compile(r"^(?:[ \t]*@|\t[-+]+)", re.MULTILINE)
_IS_SHELL = re.compile(r"#!.*\b(ba|da|z|k)?sh\b")
_STARTS_A_RUNNER = re.compile(
    r"""^[^#\n]*(\b(py\.?test|unittest|vitest|jest|mocha|rspec|phpunit|tox|nox|bats|ctest|assert)\b
    |\b(go|cargo|npm|pnpm|yarn|bun|deno|node|make|mvn|gradlew?|dotnet|manage\.py)
    \s(.*[ -])?test\b)""",
    re.MULTILINE | re.VERBOSE,
)
_CALLS_A_RUNNER = re.compile(r"\b(pytest|unittest)\.main\(")
_PACKAGE_MANAGER = re.compile(r"\b(npm|npx|pnpm|yarn|bun)\b")
_TAKES_CONFIGURATION = re.compile(r"\b(py\.?test|jest|vitest|mocha|tox|phpunit|playwright)\b")
_INCLUDED = re.compile(r"^-?include +([\w./-]+)", re.MULTILINE)
_JAVASCRIPT_CONFIGURATION = re.compile(r"(jest|vitest|vite)[.-][\w.-]*|package\.json")
_SETUP_FILES = re.compile(
    r"""\b(?:setupFiles\w*|globalSetup|globalTeardown|testEnvironment|testRunner)["']?
    \s*:\s*(\[[^\]]*\]|.*)""",
    re.VERBOSE,
)
_RUNNERS_ARGUMENTS = re.compile(r"\b(py\.?test|unittest) (.*)")
_PYTHON_FILES = re.compile(r"^\s*python_files\s*=(.*(?:\n[ \t].*)*)", re.MULTILINE)

MENTIONS_PYTEST = re.compile(r"(?<![\w.-])py\.?test(?![\w./-])")
PYTEST_SETTINGS = re.compile(r"\.?pytest\.(ini|toml)|pyproject\.toml|tox\.ini|setup\.cfg")


class Commands:
    """`read` gives a file of the starting tree."""

    def __init__(
        self, texts: Iterable[str], present: Collection[str], read: Callable[[str], bytes | None]
    ) -> None:
        self.code, self._present, self._read = "\n".join(texts), present, read
        self._folders = {""}
        self.scripts = self._run_by(self.code)
        """Those that the commands run themselves, be they tests or the code under test."""
        self.runners = self._runners()
        """Those through which the tests are run: `run_tests.sh`, a Makefile, what these name."""
        self._python_tests = Globs(self._python_patterns())

    def may_collect(self, path: str) -> bool:
        """Say whether the commands or pytest's settings name this as a file of Python tests."""
        return path in self._python_tests

    def _runners(self) -> set[str]:
        code = "\n".join([self.code, *self._package_scripts()])
        programs = {command.program for command in _commands_in(code)}
        recipes = {name for program in programs for name in _RECIPES.get(program, "").split()}
        places = {
            posixpath.join(folder, name).lower() for folder in self._folders for name in recipes
        }
        found = [path for path in self._present if path.lower() in places]
        found += [
            s for s in self._run_by(code) if _NAMES_A_CHECK.search(s) or self._starts_tests(s)
        ]
        found += self._among_files(_named_configuration(code))
        for path in found:
            self._folders.add(posixpath.dirname(path))
            text = self._text(path)
            found += filter(self._starts_tests, self._run_by(text).difference(found))
            found += self._among_files(_named_configuration(text)).difference(found)
        return {*found, *self._setup_files(found)}

    def _package_scripts(self) -> list[str]:
        """Return the code of the scripts in package.json that the commands may run."""
        found: list[str] = []
        if _PACKAGE_MANAGER.search(self.code):
            for path in sorted(self._among_files(["package.json"])):
                with suppress(ValueError, KeyError, TypeError, AttributeError):
                    scripts = json.loads(self._read(path) or b"")["scripts"]
                    found += test_scripts(scripts, self.code).values()
        return found

    def _setup_files(self, named: Collection[str]) -> Iterable[str]:
        """Yield the files that the configuration of jest or vitest has it load before the tests."""
        for path in self._present:
            folder, name = posixpath.split(path)
            is_near = folder in self._folders or name != "package.json"
            if path in named or (is_near and _JAVASCRIPT_CONFIGURATION.fullmatch(name)):
                for value in _SETUP_FILES.findall(self._text(path)):
                    for file in re.findall(r"""["'](?:<rootDir>/)?([\w./-]+)["']""", value):
                        if _joined(folder, file) in self._present:
                            yield _joined(folder, file)

    def _run_by(self, code: str) -> set[str]:
        """Return the files that the code runs, from any folder that the commands have entered."""
        names = []
        for command in _commands_in(code):
            for entered in _values_after(command, "cd|pushd|-C|--directory|--prefix"):
                below = {_joined(folder, entered) for folder in self._folders}
                self._folders |= below & self._all_folders
            names.append(command.words[0].text)
            if command.script:
                names.append(command.script.text)
        return self._among_files([name.removeprefix("/workspace/") for name in names])

    def _among_files(self, names: Collection[str]) -> set[str]:
        named = (_joined(folder, name) for folder in self._folders for name in names)
        return {path for path in named if path in self._present}

    @cached_property
    def _all_folders(self) -> set[str]:
        return folders_of(self._present)

    def _starts_tests(self, path: str) -> bool:
        text = self._text(path)
        is_shell = path.endswith((".sh", ".bash")) or _IS_SHELL.match(text)
        return bool((_STARTS_A_RUNNER if is_shell else _CALLS_A_RUNNER).search(text))

    def _python_patterns(self) -> Iterable[str]:
        for code in (self.code, *map(self._text, self.runners)):
            lines = "\n".join(command.line for command in _commands_in(code))
            for runner, arguments in _RUNNERS_ARGUMENTS.findall(lines):
                yield from re.findall(r"\w[\w./*-]*\.py\b", arguments)
                # unittest also takes a module, which a class and a method may follow.
                for module in re.findall(r"\w[\w.]*", arguments) if runner == "unittest" else ():
                    parts = module.split(".")
                    yield from ("/".join(parts[: end + 1]) + ".py" for end in range(len(parts)))
        for path in filter(PYTEST_SETTINGS.fullmatch, self._present):
            for value in _PYTHON_FILES.findall(self._text(path)):
                yield from re.findall(r"[\w*?./-]+\.py", value)

    def _text(self, path: str) -> str:
        return (self._read(path) or b"").decode(errors="replace")


def _commands_in(text: str) -> list[Command]:
    """Return the commands of shell code, or those on the lines of another file, as a Makefile."""
    code = _RECIPE_PREFIX.sub("", text)
    script = read_shell(code, variables=_TOP_OF_THE_TREE)
    commands = script.all_commands()
    if script.has_error:
        for line in code.splitlines():
            commands += read_shell(line, variables=_TOP_OF_THE_TREE).all_commands()
    return commands


def _values_after(command: Command, option: str) -> list[str]:
    """Return what follows each word that matches `option`, after a space or a `=`."""
    words = (*command.prefix, *command.words)
    parts = [part for word in words for part in word.text.split("=", 1)]
    values = [value for name, value in pairwise(parts) if re.fullmatch(option, name)]
    return [value.removeprefix("/workspace/") for value in values]


def _named_configuration(text: str) -> list[str]:
    """Return the files that are given to a runner or to `make` as its configuration."""
    found = _INCLUDED.findall(text)
    for command in _commands_in(text):
        if re.search(r"\bmake\b", command.line, re.IGNORECASE):
            found += _values_after(command, "-f")
        if _TAKES_CONFIGURATION.search(command.line):
            found += _values_after(command, r"-c|--config\S*")
    return found


def _joined(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))
