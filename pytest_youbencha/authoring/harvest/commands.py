"""Guesses the command that runs a task's hidden tests."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from pytest_youbencha.authoring.history import History

_PYTHON_TEST = re.compile(r"(^|/)(test_[^/]*|[^/]*_test|tests?)\.py$")
_SCRIPT_TEST = re.compile(r"(\.(test|spec)|(^|/)(__tests__|tests?)/[^/]*)\.[cm]?[jt]sx?$")
_REPORT = "test-report.xml"


@dataclass(frozen=True)
class Runner:
    command: str
    junit: str | None = None


def with_tests(command: str, tests: Sequence[str]) -> Runner:
    """A user's command, with `{tests}` replaced by the hidden tests' files."""
    runnable = [p for p in tests if _PYTHON_TEST.search(p) or _SCRIPT_TEST.search(p)] or tests
    return Runner(command.replace("{tests}", shlex.join(runnable)))


def guess_runner(history: History, commit: str, tests: Sequence[str]) -> Runner | None:
    paths = set(history.paths(commit))
    if files := [path for path in tests if _PYTHON_TEST.search(path)]:
        # An installed copy of the project would otherwise be tested in place of the checkout.
        src_layout = "src/__init__.py" not in paths and any(
            path.startswith("src/") and path.endswith(".py") for path in paths
        )
        prefix = "PYTHONPATH=src " if src_layout else ""
        return Runner(f"{prefix}python3 -m pytest -q {shlex.join(files)}")
    if files := [path for path in tests if path.endswith("_test.go")]:
        packages = sorted({f"./{PurePosixPath(path).parent}".removesuffix("/.") for path in files})
        return Runner(f"go test {shlex.join(packages)}")
    if files := [path for path in tests if _SCRIPT_TEST.search(path)]:
        return _node_runner(history.text(commit, "package.json"), shlex.join(files))
    if "Cargo.toml" in paths:
        return Runner("cargo test --offline")
    if files := [path for path in tests if path.endswith("_spec.rb")]:
        return Runner(f"bundle exec rspec {shlex.join(files)}")
    if files := [path for path in tests if path.endswith(".sh")]:
        return Runner(" && ".join(f"bash {shlex.quote(path)}" for path in files))
    return None


def _node_runner(manifest: str, files: str) -> Runner:
    if '"vitest"' in manifest:
        report = f"--reporter=default --reporter=junit --outputFile.junit={_REPORT}"
        return Runner(f"npx vitest run {report} {files}", _REPORT)
    runner = next((name for name in ("jest", "mocha") if f'"{name}"' in manifest), None)
    return Runner(f"npx {runner} {files}" if runner else f"node --test {files}")
