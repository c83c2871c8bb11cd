"""How a Node project runs its tests, as read from the scripts in its package.json.

The script itself will not do: it often lints, stops at the first failure or demands a coverage.
So only its runner is taken, with what decides which tests are found and how they load.
"""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch

from pytest_youbencha.core.shell import Command, read_shell

_RUNNERS = {
    "vitest": "vitest run",
    "jest": "jest",
    "mocha": "mocha",
    "ava": "ava",
    "tap": "tap",
    "jasmine": "jasmine",
    "tape": "tape",
    "uvu": "uvu",
    "borp": "borp",
}
_BUILT_IN = {"node": "node --test", "tsx": "node --test --import tsx", "bun": "bun test"}
_MANAGERS = ("npm", "pnpm", "yarn", "bun")
_RUN_SEVERAL = ("npm-run-all", "npm-run-all2", "run-s", "run-p")
_NEEDS_MORE = re.compile(r"e2e|integration|browser|smoke|bench|watch|debug|update|types")
_VARIABLE = re.compile(r"[A-Z_][A-Z\d_]*=.*")
_NODE_SWITCH = re.compile(r"--(experimental-[\w-]+|no-warnings|expose-gc|conditions=[\w@/-]+)")
_KEPT_SWITCH = re.compile(
    r"--(recursive|exit|forceExit|check-leaks|runInBand|no-file-parallelism|globals|expose-gc"
    r"|experimental-[\w-]+)"
)
_KEPT_WITH_VALUE = (
    "--require",
    "--import",
    "--loader",
    "--compilers",
    "--config",
    "--opts",
    "--file",
    "--extension",
    "--env",
    "--ui",
    "--timeout",
    "--testTimeout",
    "--environment",
    "--conditions",
    "--preload",
    "--project",
)
# jest would take the test files that follow one of these for more of its values.
_PICKS_TESTS = (
    "--exclude",
    "--ignore",
    "--roots",
    "--selectProjects",
    "--testPathPattern",
    "--testPathPatterns",
    "--testPathIgnorePatterns",
)
# Other runners give these letters other meanings.
_SHORT_OPTIONS = {
    "mocha": {"-r": "--require", "-u": "--ui", "-t": "--timeout", "-R": "--reporter"},
    "node": {"-r": "--require"},
    "jest": {"-c": "--config"},
    "vitest": {"-c": "--config"},
}
_DROPPED_WITH_VALUE = ("--reporter", "--test-reporter")


@dataclass(frozen=True)
class TestScript:
    __test__ = False

    runner: str
    command: str
    """Test files can be appended."""
    paths: str = ""
    """Which tests the script tells the runner to take."""


def read_test_script(
    scripts: Mapping[str, object],
    dependencies: Mapping[str, object],
    files: Collection[str],
    code: str | None = None,
) -> TestScript | None:
    """Return what `code` starts, or else the scripts that test. None if it is no known runner.

    `files` are the package's own, from its folder.
    """
    codes = [code] if code else [str(scripts[name]) for name in _testing(scripts)]
    found = (_as_written(words, files) for one in codes for words in _commands(one, scripts))
    script = next(filter(None, found), None)
    if not (script or code) and (runner := next((n for n in _RUNNERS if n in dependencies), None)):
        script = TestScript(runner, _RUNNERS[runner])
    major = re.search(r"\d+", str(dependencies.get("mocha", "")))
    if not script or script.runner != "mocha" or "--exit" in script.command:
        return script
    if major and int(major[0]) >= 4:
        # From that version on it waits for ever for a server that a failed test has left open.
        return replace(script, command=f"{script.command} --exit")
    return script


def _testing(scripts: Iterable[str]) -> list[str]:
    """Return the names of the scripts that test, with those last that may need a browser or so."""
    names = (name for name in scripts if name.startswith(("test", "unit")))
    return sorted(names, key=lambda name: (name != "test", bool(_NEEDS_MORE.search(name)), name))


def _commands(
    code: str, scripts: Mapping[str, object], callers: Collection[str] = ()
) -> Iterator[list[str]]:
    """Yield the words of each command as they are written, following calls of other scripts."""
    for script in read_shell(code).scripts():
        for command in script.commands:
            # A word with braces has several values.
            unique = {word.span: word for word in (*command.prefix, *command.words)}
            words = [script.written(word) for word in unique.values()]
            called = [name for name in _scripts_called(command, scripts) if name not in callers]
            for name in called:
                for inner in _commands(str(scripts[name]), scripts, {*callers, name}):
                    yield [*filter(_VARIABLE.fullmatch, words), *inner]
            if not called:
                yield words


def _scripts_called(command: Command, scripts: Collection[str]) -> list[str]:
    words = [word.text for word in command.words if not word.text.startswith("-")]
    for at, program in enumerate(words):
        names = words[at + 1 :]
        if program in _RUN_SEVERAL:
            return [name for name in _testing(scripts) if any(fnmatch(name, n) for n in names)]
        if program in _MANAGERS and words[at : at + 2] != ["bun", "test"]:
            name = next((name for name in names if name not in ("run", "run-script")), "")
            return [name] if name in scripts else []
    return []


def _as_written(words: Sequence[str], files: Collection[str]) -> TestScript | None:
    for at, word in enumerate(words):
        name = posixpath.basename(word).removeprefix("_").removesuffix(".js")
        after = words[at + 1 :]
        if name == "bun" and after[:1] == ["test"]:
            return _with_arguments(name, words[:at], after[1:], files)
        if name in _RUNNERS or (name in ("node", "tsx") and "--test" in after):
            return _with_arguments(name, words[:at], after, files)
    return None


def _with_arguments(
    runner: str, before: Sequence[str], after: Sequence[str], files: Collection[str]
) -> TestScript:
    command = list(dict.fromkeys(filter(_VARIABLE.fullmatch, before)))
    if switches := list(filter(_NODE_SWITCH.fullmatch, before)):
        command.append(f'NODE_OPTIONS="$NODE_OPTIONS {" ".join(switches)}"')
    command.append((_RUNNERS | _BUILT_IN)[runner])
    paths = []
    words = iter(after)
    for word in words:
        option, has_value, _ = word.partition("=")
        option = _SHORT_OPTIONS.get(runner, {}).get(option, option)
        if option in (*_KEPT_WITH_VALUE, *_PICKS_TESTS, *_DROPPED_WITH_VALUE):
            whole = [word] if has_value else [word, next(words, "")]
            if option in _KEPT_WITH_VALUE:
                command += whole
            elif option in _PICKS_TESTS:
                paths += whole
        elif _KEPT_SWITCH.fullmatch(option):
            command.append(word)
        elif _names_files(word, files):
            paths.append(word)
    return TestScript("node" if runner == "tsx" else runner, " ".join(command), " ".join(paths))


def _names_files(word: str, files: Collection[str]) -> bool:
    path = posixpath.normpath(word.strip("'\""))
    if "*" in path:
        return not path.startswith("-")
    return any(file == path or file.startswith(f"{path}/") for file in files)
