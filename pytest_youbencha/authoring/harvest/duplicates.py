"""Tells when two commits hold one change, as a merge and its commit or a backport do."""

import hashlib
from collections.abc import Iterable

from pytest_youbencha.formats.berbench import fingerprint
from pytest_youbencha.formats.berbench.tasks import BenchTask


def change_key(tests_patch: bytes) -> str:
    """Two fixes are one task if they add and remove the same lines of the same tests."""
    lines = [line.strip() for line in tests_patch.splitlines() if line.startswith((b"+", b"-"))]
    # With no changed line, as for binary files, only the whole patch tells two apart.
    return hashlib.sha256(b"\n".join(lines) or tests_patch).hexdigest()


def by_change(tasks: Iterable[BenchTask]) -> dict[str, str]:
    """The ids of tasks by their `change_key`."""
    patches = {task.id: task.values.verify.tests_patch for task in tasks}
    return {change_key(fingerprint.of_file(path)): name for name, path in patches.items() if path}
