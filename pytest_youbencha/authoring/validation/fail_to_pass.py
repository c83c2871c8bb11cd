"""`fail-to-pass.txt`: the tests that a record's fix should make pass, which validation looks for.

A test that fails with the reference is not counted. If it is one of these, a patch that the record
calls wrong could pass. The lines are pieces of logs, so they are only compared with what a run
reported, and one that matches nothing is ignored.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from pytest_youbencha.authoring.validation.validity import ValidationResult
from pytest_youbencha.core.errors import shown
from pytest_youbencha.core.textfile import read_text
from pytest_youbencha.core.words import some

FILE_NAME = "fail-to-pass.txt"
_UNITTEST = re.compile(r"(\w+) \(([\w.]+?)(?:\.\1)?\)")


def with_expected_tests(validity: ValidationResult, folder: Path) -> ValidationResult:
    """Return `validity`, unless a test that the task's record lists does not pass here."""
    if not (validity.reference and (file := folder / FILE_NAME).is_file()):
        return validity
    results = validity.reference.results
    passing = _spellings(results.passed_tests)
    others = _spellings([*results.failed_tests, *results.skipped_tests, *results.unfinished_tests])
    lacking = []
    for line in read_text(file).splitlines():
        name = _UNITTEST.sub(r"\2.\1", line.strip())
        is_uncollected = name.partition("::")[0] in results.collection_errors
        if name not in passing and (name in others or is_uncollected):
            lacking.append(name)
    if not lacking:
        return validity
    summary = f"tests that the fix should make pass do not pass here: {some(lacking, 3)}"
    advice = (
        f"A wrong change could pass without them. Give the task an `environment` in which they "
        f"work, or take them out of {shown(file)}"
    )
    causes = [f"{name}: {results.causes[name]}" for name in lacking if name in results.causes]
    log = validity.reference.artifacts
    return ValidationResult("invalid", summary, [*causes[:3], advice], base_failed=True, log=log)


def _spellings(tests: Iterable[str]) -> set[str]:
    """Return each test's id whole, cut at its first space, and as a bare name."""
    return {form for test in tests for form in (test, test.split(" ")[0], test.split("::")[-1])}
