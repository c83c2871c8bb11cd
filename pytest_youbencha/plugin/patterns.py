"""Which files are suites or BERBench evaluations."""

import os
import re
from fnmatch import fnmatch
from pathlib import Path
from typing import Literal

import pytest

_EXTENSIONS = (".yaml", ".yml", ".json")
_OUR_MARKERS = (".youbencha.lock", "yb-store.json")
_SUITE_KEYS = ("repo", "agent", "evaluators")
_YAML_KEY = re.compile(r"""(?P<indent>[ \t]*)["']?(?P<key>\w+)["']?[ \t]*:""")
_JSON_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"\s*:?|\w+\s*:|[{}\[\]]')
_SNIFFED_BYTES = 4 << 20


def is_our_output(path: Path) -> bool:
    """A run folder or a store: what lies there is an agent's work, and no test of the user's."""
    if path.suffix == ".py":
        return False
    return any(os.path.exists(f"{path}/{marker}") for marker in _OUR_MARKERS)


def names_a_bench(config: pytest.Config) -> bool:
    return any(_in_bench(path) for path in _named_paths(config))


def kind_of(path: Path, session: pytest.Session) -> Literal["suite", "bench"] | None:
    if path.suffix.lower() not in _EXTENSIONS:
        return None
    config, named = session.config, session.isinitpath(path)
    if _in_bench(path):
        is_evaluation = path.parent.name == "evaluations"
        return "bench" if named or (is_evaluation and names_a_bench(config)) else None
    if patterns := config.getini("youbencha_files"):
        if any(_matches(path, pattern) for pattern in patterns):
            return "suite"
        return "suite" if named and _shows_a_suite_key(path) else None
    if path.stem == "suite" or path.stem.endswith(".suite"):
        return "suite"
    likely = named or path.name.startswith(("suite-", "suite_", "testcase"))
    return "suite" if (likely or _under_suites(path, config)) and _shows_a_suite_key(path) else None


def _named_paths(config: pytest.Config) -> list[Path]:
    started_in = config.invocation_params.dir
    return [Path(os.path.normpath(started_in / str(arg).partition("::")[0])) for arg in config.args]


def _in_bench(path: Path) -> bool:
    return "/.ber/bench/" in f"{path}/"


def _under_suites(path: Path, config: pytest.Config) -> bool:
    """Folders above the project do not count: it may itself lie under one called `suites`."""
    root = config.rootpath
    folders = (
        path.parent.relative_to(root.parent).parts if path.is_relative_to(root) else path.parts
    )
    return any(name == "suites" or name.endswith("_suites") for name in folders)


def _matches(path: Path, pattern: str) -> bool:
    pattern = pattern.replace("\\", "/").removeprefix("./")
    if "/" not in pattern:
        return fnmatch(path.name, pattern)
    return any(fnmatch(str(path), f"*/{p}") for p in (pattern, pattern.replace("**/", "")))


def _shows_a_suite_key(path: Path) -> bool:
    """By its text and not by parsing it, so that a broken suite is reported and does not vanish."""
    from pytest_youbencha.textfile import encoding_of

    try:
        with path.open("rb") as file:
            raw = file.read(_SNIFFED_BYTES)
    except OSError:
        return True
    text = raw.decode(encoding_of(raw), "replace").lstrip("\ufeff")
    lines = [line for line in text.splitlines() if line.strip()[:1] not in ("", "#", "%")]
    lines = [line for line in lines if line.strip() != "---"]
    if not lines or lines[0].lstrip()[:1] in "-[":
        return False
    keys = _flow_keys("\n".join(lines)) if lines[0].lstrip()[0] == "{" else _block_keys(lines)
    # `results.json`, ours and the original tool's, has two of the keys too.
    return not keys.isdisjoint(_SUITE_KEYS) and not {"test_case", "summary"} <= keys


def _block_keys(lines: list[str]) -> set[str]:
    top = len(lines[0]) - len(lines[0].lstrip())
    found = (_YAML_KEY.match(line) for line in lines)
    return {match["key"] for match in found if match and len(match["indent"]) <= top}


def _flow_keys(text: str) -> set[str]:
    keys, depth = set(), 0
    for token in _JSON_TOKEN.findall(text):
        depth += (token in "{[") - (token in "}]")
        if depth == 1 and token.endswith(":"):
            keys.add(token[:-1].strip().strip('"'))
    return keys
