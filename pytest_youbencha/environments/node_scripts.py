"""How a Node project runs its tests, as read from the scripts in its package.json.

The script itself will not do: it often lints, stops at the first failure or demands a coverage.
So only its runner is taken, with what decides which tests are found and how they load.
"""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_youbencha.core.shell import read_shell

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
_VARIABLE = re.compile(r"[A-Z_]+=.*")
_KEPT_SWITCH = re.compile(r"--(recursive|exit|check-leaks|runInBand|experimental-[\w-]+)")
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
)
# Other runners give these letters other meanings.
_SHORT_OPTIONS = {
    "mocha": {"-r": "--require", "-u": "--ui", "-t": "--timeout", "-R": "--reporter"},
    "node": {"-r": "--require"},
    "jest": {"-c": "--config"},
    "vitest": {"-c": "--config"},
}
_DROPPED_WITH_VALUE = ("--reporter", "--test-reporter", "--exclude", "--ignore")


@dataclass(frozen=True)
class TestScript:
    __test__ = False

    runner: str
    command: str
    """Test files can be appended."""
    paths: str = ""
    """Where the script tells the runner to look for tests."""


def read_test_script(
    scripts: Mapping[str, object], dependencies: Mapping[str, object], files: Collection[str]
) -> TestScript:
    """`files` are the package's own, from its folder."""
    script = _as_written(scripts, dependencies, files)
    major = re.search(r"\d+", str(dependencies.get("mocha", "")))
    if script.runner == "mocha" and major and int(major[0]) >= 4 and "--exit" not in script.command:
        # From that version on it waits for ever for a server that a failed test has left open.
        return replace(script, command=f"{script.command} --exit")
    return script


def _as_written(
    scripts: Mapping[str, object], dependencies: Collection[str], files: Collection[str]
) -> TestScript:
    for words in _commands(scripts):
        for at, word in enumerate(words):
            name = posixpath.basename(word).removeprefix("_").removesuffix(".js")
            if name in _RUNNERS or (name == "node" and "--test" in words):
                return _with_arguments(name, words[:at], words[at + 1 :], files)
    runner = next((name for name in _RUNNERS if name in dependencies), "node")
    return _with_arguments(runner, [], [], files)


def _commands(scripts: Mapping[str, object]) -> Iterator[list[str]]:
    """Yield the words of each command in the scripts that test, as they are written."""
    for name in sorted(scripts):
        if not name.startswith(("test", "unit")):
            continue
        for script in read_shell(str(scripts[name])).scripts():
            for command in script.commands:
                # A word with braces has several values.
                words = {word.span: word for word in (*command.prefix, *command.words)}
                yield [script.written(word) for word in words.values()]


def _with_arguments(
    runner: str, before: Sequence[str], after: Sequence[str], files: Collection[str]
) -> TestScript:
    command = [*filter(_VARIABLE.fullmatch, before), _RUNNERS.get(runner, "node --test")]
    paths = []
    words = iter(after)
    for word in words:
        option, has_value, _ = word.partition("=")
        option = _SHORT_OPTIONS.get(runner, {}).get(option, option)
        if option in (*_KEPT_WITH_VALUE, *_DROPPED_WITH_VALUE):
            whole = [word] if has_value else [word, next(words, "")]
            if option in _KEPT_WITH_VALUE:
                command += whole
        elif _KEPT_SWITCH.fullmatch(option):
            command.append(word)
        elif _names_files(word, files):
            paths.append(word)
    return TestScript(runner, " ".join(command), " ".join(paths))


def _names_files(word: str, files: Collection[str]) -> bool:
    path = posixpath.normpath(word.strip("'\""))
    if "*" in path:
        return not path.startswith("-")
    return any(file == path or file.startswith(f"{path}/") for file in files)
