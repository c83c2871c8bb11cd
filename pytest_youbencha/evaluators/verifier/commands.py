"""The files of a checkout that its test commands run, and that an agent must not rewrite."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable

from pytest_youbencha.workspace.change import Globs

_RECIPES = {"make": "makefile gnumakefile", "just": "justfile .justfile", "rake": "rakefile"}
_NAMES_A_CHECK = re.compile(r"test|check|verif|(^|[/_.-])ci([/_.-]|$)", re.IGNORECASE)
_PROGRAM = re.compile(
    r"""(?:^|[;&|(\n])\s*@?(?:(?:\w+=\S*|exec|env|time|then|do|source|\.|\w+\ run)\s+)*
    (?:(?:\S*/)?(?:(?:ba|da|z)?sh|python[\d.]*|node|ruby|perl)\s+(?:-[a-zA-Z]+\s+)*)?
    ["']?(?:\$\{?(?:WORKSPACE_DIR|REPO_DIR|PWD)\}?"?/|/workspace/)?([\w./-]+)""",
    re.VERBOSE,
)
_IS_SHELL = re.compile(r"#!.*\b(ba|da|z|k)?sh\b")
_STARTS_A_RUNNER = re.compile(
    r"""^[^#\n]*(\b(py\.?test|unittest|vitest|jest|mocha|rspec|phpunit|tox|nox|bats|ctest|assert)\b
    |\b(go|cargo|npm|pnpm|yarn|bun|deno|node|make|mvn|gradlew?|dotnet|manage\.py)
    \s(.*[ -])?test\b)""",
    re.MULTILINE | re.VERBOSE,
)
_CALLS_A_RUNNER = re.compile(r"\b(pytest|unittest)\.main\(")
_DEFINES_TESTS = re.compile(r"^\s*(async )?def test", re.MULTILINE)
_RUNNERS_ARGUMENTS = re.compile(r"\b(py\.?test|unittest)\s([^;&|\n]*)")
_PYTHON_FILES = re.compile(r"^\s*python_files\s*=(.*(?:\n[ \t].*)*)", re.MULTILINE)

PYTEST_SETTINGS = re.compile(r"\.?pytest\.(ini|toml)|pyproject\.toml|tox\.ini|setup\.cfg")


class Commands:
    """`read` gives a file of the starting tree."""

    def __init__(
        self, texts: Iterable[str], present: Collection[str], read: Callable[[str], bytes | None]
    ) -> None:
        self._code, self._present, self._read = "\n".join(texts), present, read
        self.scripts = self._run_by(self._code)
        """Those that the commands run themselves, be they tests or the code under test."""
        self.runners = self._runners()
        """Those through which the tests are run: `run_tests.sh`, a Makefile, what these call."""
        self._python_tests = Globs(self._python_patterns())

    def collects(self, path: str) -> bool:
        """Whether this is a file of Python tests, whatever its name."""
        return path in self._python_tests and bool(_DEFINES_TESTS.search(self._text(path)))

    def _runners(self) -> set[str]:
        programs = set(_PROGRAM.findall(self._code))
        recipes = {name for program in programs for name in _RECIPES.get(program, "").split()}
        found = [path for path in self._present if path.lower() in recipes]
        found += [s for s in self.scripts if _NAMES_A_CHECK.search(s) or self._starts_tests(s)]
        for path in found:
            found += filter(self._starts_tests, self._run_by(self._text(path)).difference(found))
        return set(found)

    def _run_by(self, code: str) -> set[str]:
        named = map(posixpath.normpath, _PROGRAM.findall(code))
        return {path for path in named if path in self._present}

    def _starts_tests(self, path: str) -> bool:
        text = self._text(path)
        is_shell = path.endswith((".sh", ".bash")) or _IS_SHELL.match(text)
        return bool((_STARTS_A_RUNNER if is_shell else _CALLS_A_RUNNER).search(text))

    def _python_patterns(self) -> Iterable[str]:
        for code in (self._code, *map(self._text, self.runners)):
            for runner, arguments in _RUNNERS_ARGUMENTS.findall(code):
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
