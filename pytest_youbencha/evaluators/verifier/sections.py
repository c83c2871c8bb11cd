"""Files that hold test settings among others, such as `pyproject.toml` and `Cargo.toml`."""

import json
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from pytest_youbencha.core.textfile import decode

_Keys = tuple[tuple[str, ...], ...]

_INI_SECTIONS = re.compile(r"pytest|tool:pytest|tox|tox:tox|testenv(:.*)?")
_PYPROJECT_KEYS = (
    ("tool", "pytest"),
    ("tool", "tox"),
    ("project", "entry-points", "pytest11"),
    ("tool", "poetry", "plugins", "pytest11"),
)
_CARGO_KEYS = (
    ("test",),
    ("package", "autotests"),
    ("lib", "test"),
    ("lib", "doctest"),
    ("lib", "harness"),
)
_TOML_HEADER = re.compile(r"\s*\[\[?([\w\s.\"'-]+)\]\]?\s*(#.*)?\s*")
_PACKAGE_KEYS = ("jest", "mocha", "ava", "vitest", "tap")
_TEST_SCRIPT = re.compile(r"test|check|verif|spec|e2e|cover|^(pre|post)?(ci|unit)\b")
_CALLED_SCRIPT = re.compile(r"\b(?:run(?:-script)?|pnpm|yarn)\s+(?:-\S+\s+)*(?!run\b)([\w:.-]+)")


@dataclass(frozen=True)
class SharedFile:
    _settings: Callable[[str], Any]
    _graft: Callable[[str, str], str]

    def agree(self, one: bytes | None, other: bytes | None) -> bool:
        """Say whether two versions are sure to have the same test settings."""
        try:
            return bool(self._settings(_text(one)) == self._settings(_text(other)))
        except (ValueError, AttributeError, TypeError, RecursionError):
            return False

    def with_settings_of(self, original: bytes | None, edited: bytes | None) -> bytes | None:
        """Return `edited` with the test settings of `original`, if they can be parted."""
        try:
            grafted = self._graft(_text(original), _text(edited)).encode()
        except (ValueError, AttributeError, TypeError, RecursionError):
            return None
        return grafted if edited is not None and self.agree(original, grafted) else None


def shared_file(path: str, commands: str = "") -> SharedFile | None:
    """Return a file's kind, if it is shared. `commands` may name a package's scripts."""
    name = path.rpartition("/")[2].lower()
    if name == "package.json":
        return SharedFile(partial(_package_settings, commands), partial(_graft_package, commands))
    return _SHARED.get(name)


def test_scripts(scripts: dict[str, str], commands: str) -> dict[str, str]:
    """Return the scripts of a package.json that run tests, or that the commands lead to."""
    found: dict[str, str] = {}
    while True:
        called = set(_CALLED_SCRIPT.findall("\n".join([commands, *found.values()]))) | found.keys()
        more = {
            name: code
            for name, code in scripts.items()
            if _TEST_SCRIPT.search(name) or {name, re.sub("^(pre|post)", "", name)} & called
        }
        if more == found:
            return found
        found = more


def _text(content: bytes | None) -> str:
    return decode(content or b"")


def _part(text: str, is_test_header: Callable[[str], bool | None]) -> tuple[str, str]:
    """Return the other sections, and the test sections. None marks a line that is no header."""
    parts: tuple[list[str], list[str]] = ([], [])
    inside = False
    for line in text.splitlines(keepends=True):
        if (header := is_test_header(line)) is not None:
            inside = header
        parts[inside].append(line)
    return "".join(parts[0]), "".join(parts[1])


def _grafter(is_test_header: Callable[[str], bool | None]) -> Callable[[str, str], str]:
    return lambda old, new: f"{_part(new, is_test_header)[0]}\n{_part(old, is_test_header)[1]}"


def _ini_header(line: str) -> bool | None:
    # As pytest's reader has it: `[x] y` continues a value.
    bare = re.split("[#;]", line)[0].rstrip()
    if bare.startswith("[") and bare.endswith("]"):
        return _INI_SECTIONS.fullmatch(bare[1:-1].strip()) is not None
    return None


def _ini_settings(text: str) -> list[str]:
    return [line.rstrip() for line in _part(text, _ini_header)[1].splitlines() if line.strip()]


def _toml_header(tables: _Keys, line: str) -> bool | None:
    if not (found := _TOML_HEADER.fullmatch(line)):
        return None
    keys = tuple(key.strip().strip("\"'") for key in found[1].split("."))
    return any(keys[: len(table)] == table for table in tables)


def _toml_settings(tables: _Keys, text: str) -> list[Any]:
    document, found = tomllib.loads(text), []
    for table in tables:
        value: Any = document
        for key in table:
            value = value.get(key) if value else None
        found.append(value)
    return found


def _package_settings(commands: str, text: str) -> tuple[dict[str, Any], dict[str, str]]:
    package = json.loads(text or "{}")
    scripts = test_scripts(package.get("scripts", {}), commands)
    return {key: package[key] for key in _PACKAGE_KEYS if key in package}, scripts


def _graft_package(commands: str, old: str, new: str) -> str:
    keys, scripts = _package_settings(commands, old)
    package = {key: value for key, value in json.loads(new).items() if key not in _PACKAGE_KEYS}
    merged = package.get("scripts", {}) | scripts
    added = test_scripts(merged, commands).keys() - scripts.keys()
    kept = {name: code for name, code in merged.items() if name not in added}
    return json.dumps(package | keys | {"scripts": kept}, indent=2) + "\n"


def _toml_file(keys: _Keys) -> SharedFile:
    return SharedFile(partial(_toml_settings, keys), _grafter(partial(_toml_header, keys)))


_INI = SharedFile(_ini_settings, _grafter(_ini_header))
_SHARED = {
    "tox.ini": _INI,
    "setup.cfg": _INI,
    "pyproject.toml": _toml_file(_PYPROJECT_KEYS),
    "cargo.toml": _toml_file(_CARGO_KEYS),
}
