"""Sorts a change into the hidden tests, the reference and noise, and knows it by its tests."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from pytest_youbencha.authoring.history import ChangedFile
from pytest_youbencha.core.patch import FilePatch, parse_patch
from pytest_youbencha.evaluators.verifier.file_kinds import PROSE, TestFiles
from pytest_youbencha.formats.berbench import fingerprint
from pytest_youbencha.formats.berbench.documents import Harvest
from pytest_youbencha.formats.berbench.tasks import BenchTask
from pytest_youbencha.workspace.change import Globs

NOISE_PATTERNS = ("CHANGELOG*", "CHANGES*", "NEWS*", "changelog.d/**", ".changeset/**")
_OUR_FILES = ".ber/"


@dataclass
class Split:
    tests: list[ChangedFile] = field(default_factory=list)
    reference: list[ChangedFile] = field(default_factory=list)
    noise: list[ChangedFile] = field(default_factory=list)

    @property
    def code(self) -> list[ChangedFile]:
        return [file for file in self.reference if file.path not in PROSE]

    @property
    def lines(self) -> int:
        return sum(file.added + file.removed for file in self.code)

    def why_no_task(self) -> str | None:
        if not self.tests:
            return "it changes no test (harvest.test_patterns)"
        if not self.reference:
            return "it changes only tests"
        return None


class Splitter:
    def __init__(self, settings: Harvest, paths: Iterable[str]) -> None:
        """`paths` are the project's files."""
        noise = NOISE_PATTERNS if settings.noise_patterns is None else settings.noise_patterns
        self._tests: TestFiles | Globs = TestFiles(paths)
        if settings.test_patterns:
            self._tests = Globs(settings.test_patterns)
        self._noise = Globs((*noise, _OUR_FILES))

    def split(self, files: Iterable[ChangedFile]) -> Split:
        split = Split()
        for file in files:
            if file.path in self._noise:
                split.noise.append(file)
            else:
                (split.tests if file.path in self._tests else split.reference).append(file)
        return split

    def protected_paths(self, split: Split) -> list[str]:
        """Return the outermost folder of each test that holds only tests, else the test itself."""

        def only_tests(folder: PurePosixPath) -> bool:
            in_reference = any(file.path.startswith(f"{folder}/") for file in split.reference)
            return not in_reference and f"{folder}/any" in self._tests

        def protected(path: str) -> str:
            folders = reversed(PurePosixPath(path).parents[:-1])
            return next((f"{folder}/" for folder in folders if only_tests(folder)), path)

        def anchored(path: str) -> str:
            """Add a slash where needed, since the pattern `tests/` also covers `src/tests/`."""
            return f"/{path}" if any(f.path in Globs([path]) for f in split.reference) else path

        return [anchored(path) for path in sorted({protected(file.path) for file in split.tests})]


def change_key(tests_patch: bytes) -> str:
    """Return a digest that two fixes share if they change the same lines of the same tests."""
    return key_of(parse_patch(tests_patch))


def key_of(tests: Iterable[FilePatch]) -> str:
    parts = []
    for file in tests:
        # With no changed line, as for a binary file, only the header tells two apart.
        parts += [file.path, *map(str.strip, file.changed_lines() or [file.header])]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


def by_change(tasks: Iterable[BenchTask]) -> dict[str, str]:
    """Return the ids of tasks by their `change_key`."""
    patches = {task.id: task.values.verify.tests_patch for task in tasks}
    return {change_key(fingerprint.of_file(path)): name for name, path in patches.items() if path}
