"""Finds what would give an answer away among the files that an agent is about to be given.

Files are told by their place and by their content, so a copy or an earlier version is found too.
The result does not depend on which other tasks are in the run.
"""

import hashlib
import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import yaml

from pytest_youbencha.core.folders import STORE_MARKER
from pytest_youbencha.core.nesting import LOCK_FILE
from pytest_youbencha.core.textfile import MAX_FILE_BYTES, decode
from pytest_youbencha.sandbox.processes.program import IN_SUITE_DIR
from pytest_youbencha.workspace.change import SUBMODULE, Entry
from pytest_youbencha.workspace.origin import Origin
from pytest_youbencha.workspace.scan import folders_of
from pytest_youbencha.workspace.trees import Trees

PATCH_ENDINGS = (".patch", ".diff")

_SUITE_ENDINGS = (".yaml", ".yml", ".json")
_LARGEST_SUITE = 256 << 10
_READ_AT_ONCE = 200
_ANSWER_KEYS = ("expected", "start_patch", "patch", "tests_patch", "must_pass")
_COMMAND_KEYS = ("command", "setup", "args")
_OUR_FOLDER = re.compile(r"(.*/)?(\.ber/bench/tasks|\.youbencha-workspace|\.youbencha-eval)")
_MARKS_OUR_FOLDER = (LOCK_FILE, STORE_MARKER, "youbencha.log.json")
_TEST_DATA = re.compile(r"(^|/)_*(fixtures|testdata)_*/")

Reader = Callable[[Collection[str], int], Iterator[tuple[str, bytes]]]
"""Yields those of the blobs that have at most so many bytes, each with its content."""


@dataclass(frozen=True)
class TaskFiles:
    """What a task's suite, reference and hidden tests are known by."""

    suite_paths: tuple[str, ...] = ()
    """From the root of the tree. There are none if the suite belongs to another repository."""
    suite: bytes = b""
    answer_paths: tuple[str, ...] = ()
    answer_blobs: tuple[str, ...] = ()
    answer_lines: tuple[frozenset[str], ...] = ()
    """What each patch adds and removes."""

    @classmethod
    def read(cls, suite: Path, answers: Sequence[Path], roots: Sequence[Path]) -> Self:
        """`roots` are the folders on this machine that the tree's root stands for."""
        contents = [_start_of(path) for path in answers]
        files = [path for path, content in zip(answers, contents, strict=True) if content.strip()]
        return cls(
            _relative([suite], roots),
            _start_of(suite),
            _relative(answers, roots),
            tuple(map(blob_id, files)),
            tuple(map(_changed_lines, contents)),
        )


@dataclass(frozen=True)
class Withheld:
    """Files and folders, by their path in the tree."""

    answers: frozenset[str] = frozenset()
    """The task's own reference and hidden tests."""
    others: frozenset[str] = frozenset()
    """Its suite, other tasks, run folders and stores."""

    @property
    def paths(self) -> list[str]:
        return sorted(self.answers | self.others)

    def __contains__(self, path: str) -> bool:
        if not self.answers and not self.others:
            return False
        return any(p in self.answers or p in self.others for p in (path, *folders_of([path])))


def in_commits(
    versions: Iterable[tuple[str, Entry]], trees: Trees, origin: Origin, task: TaskFiles
) -> Withheld:
    """Search every version of every file in the commits that the agent would get."""

    def read(blobs: Collection[str], at_most: int) -> Iterator[tuple[str, bytes]]:
        sizes = trees.sizes(list(blobs)) if blobs else {}
        small = [blob for blob, size in sizes.items() if size <= at_most]
        for start in range(0, len(small), _READ_AT_ONCE):
            yield from trees.contents(small[start : start + _READ_AT_ONCE]).items()

    files = {(path, entry.blob) for path, entry in versions if entry.mode != SUBMODULE}
    has_patches = any(path.endswith(PATCH_ENDINGS) for path, _ in files)
    if has_patches and origin.reference and origin.fork:
        lines = _changed_lines(trees.diff(origin.fork, origin.reference).patch)
        task = replace(task, answer_lines=(*task.answer_lines, lines))
    return _search(files, read, task)


def in_copies(sources: Mapping[str, Path], task: TaskFiles) -> Withheld:
    """Search files on disk, which are given by the path that they would have in the tree."""
    blobs = {path: blob_id(source) for path, source in sources.items()}
    by_blob = {blob: sources[path] for path, blob in blobs.items()}

    def read(wanted: Collection[str], at_most: int) -> Iterator[tuple[str, bytes]]:
        for blob in wanted:
            if by_blob[blob].stat().st_size <= at_most:
                yield blob, by_blob[blob].read_bytes()

    return _search(set(blobs.items()), read, task)


def blob_id(file: Path) -> str:
    """Return the id that git gives to a file's content."""
    header = b"blob %d\0" % file.stat().st_size
    with file.open("rb") as content:
        return hashlib.file_digest(content, lambda: hashlib.sha1(header)).hexdigest()


def _search(files: set[tuple[str, str]], read: Reader, task: TaskFiles) -> Withheld:
    """`files` holds the path and the blob of each version."""
    paths = {path for path, _ in files}
    folders = folders_of(paths)
    answers = set(task.answer_paths) | _copies_of_answers(files, read, task)
    others = set(task.suite_paths)

    own_suites = [(path, task.suite) for path in task.suite_paths]
    candidates = [(path, blob) for path, blob in files if path.endswith(_SUITE_ENDINGS)]
    small = read({blob for _, blob in candidates}, _LARGEST_SUITE)
    suites = {blob: content for blob, content in small if "evaluators" in decode(content)}
    for path, blob in candidates:
        if not (content := suites.get(blob)):
            continue
        if path in task.suite_paths or content == task.suite:
            own_suites.append((path, content))
        elif not _TEST_DATA.search(path):
            named = _named_by_suite(path, content, paths, folders)
            if not set(named.values()).isdisjoint(_ANSWER_KEYS):
                others.update([path, *named])
    for path, content in own_suites:
        named = _named_by_suite(path, content, paths, folders)
        others.update([path, *named])
        answers.update(name for name, key in named.items() if key in _COMMAND_KEYS)

    ours = {folder for folder in folders if _OUR_FOLDER.fullmatch(folder)}
    ours.update(posixpath.dirname(p) for p in paths if posixpath.basename(p) in _MARKS_OUR_FOLDER)
    others.update(folder for folder in ours if not _TEST_DATA.search(f"{folder}/"))
    present = paths | folders
    return Withheld(frozenset(answers & present), frozenset(others & present))


def _copies_of_answers(files: set[tuple[str, str]], read: Reader, task: TaskFiles) -> set[str]:
    """Find each copy of some version of an answer, and each patch with half of one's lines."""
    blobs = set(task.answer_blobs)
    patches = {blob for path, blob in files if path.endswith(PATCH_ENDINGS)}
    earlier = {blob for path, blob in files if path in task.answer_paths}
    for blob, content in read(patches | earlier, MAX_FILE_BYTES):
        lines = _changed_lines(content)
        is_alike = any(own and 2 * len(own & lines) >= len(own) for own in task.answer_lines)
        if is_alike or (lines and blob in earlier):
            blobs.add(blob)
    return {path for path, blob in files if blob in blobs}


def _changed_lines(patch: bytes) -> frozenset[str]:
    """Return the lines that a patch adds or removes, each after the name of its file."""
    lines, name = set(), ""
    for line in decode(patch[:MAX_FILE_BYTES]).splitlines():
        if line.startswith("+++ "):
            name = posixpath.basename(line[4:].partition("\t")[0])
        elif name and re.match(r"(?!--- )[+-].*\w", line):
            lines.add(f"{name} {line.rstrip()}")
    return frozenset(lines)


def _named_by_suite(
    path: str, content: bytes, paths: Collection[str], folders: Collection[str]
) -> dict[str, str]:
    """Return the paths of a suite's answers and of its checks' own files, each with its key."""
    document = None
    if "evaluators" in (text := decode(content)):
        with suppress(yaml.YAMLError, ValueError, RecursionError):
            document = yaml.safe_load(text.expandtabs(1))
    if not isinstance(document, dict) or "evaluators" not in document:
        return {}
    home, named = posixpath.dirname(path), {}

    def beside(name: str) -> str:
        return posixpath.normpath(posixpath.join(home, name.replace("\\", "/")))

    for key, value in _texts(document, "", set()):
        # `expected` may also be a branch that is called like a file.
        is_branch = key == "expected" and document.get("expected_source") != "patch"
        if key in _ANSWER_KEYS and beside(value) in paths and not is_branch:
            named[beside(value)] = key
    for key, value in _texts(document["evaluators"], "", set()):
        names = []
        if key in ("file", "prompt_file"):
            names = [value]
        elif key in _COMMAND_KEYS:
            # A script beside the suite is run only if the checkout has none of that name.
            first_words = map(posixpath.normpath, value.split()[:2])
            names = [word for word in first_words if word not in paths and beside(word) in paths]
            names += IN_SUITE_DIR.findall(value)
        # Beside a suite in the root, and outside a suite's folder, lie the project's own files.
        for place in map(beside, names):
            if place.startswith(f"{home}/") and (place in paths or place in folders):
                named.setdefault(place, key)
    return named


def _texts(value: Any, key: str, seen: set[int]) -> Iterator[tuple[str, str]]:
    """Yield each text in a document with its key. What aliases repeat is walked once."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict | list) and id(value) not in seen:
        seen.add(id(value))
        items = value.items() if isinstance(value, dict) else [(key, item) for item in value]
        for inner_key, item in items:
            yield from _texts(item, inner_key, seen)


def _start_of(file: Path) -> bytes:
    if not file.is_file():
        return b""
    with file.open("rb") as content:
        return content.read(MAX_FILE_BYTES)


def _relative(files: Iterable[Path], roots: Sequence[Path]) -> tuple[str, ...]:
    found = []
    for file in files:
        for root in roots:
            if root.resolve() in file.resolve().parents:
                found.append(os.path.relpath(file.resolve(), root.resolve()))
    return tuple(dict.fromkeys(found))
