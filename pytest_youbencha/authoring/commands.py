"""Works out the commands that run a project's tests at a commit."""

import posixpath
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_youbencha.authoring.history import History
from pytest_youbencha.environments.auto import Files, Package, find_packages
from pytest_youbencha.evaluators.verifier.file_kinds import is_test_module


@dataclass(frozen=True)
class TestCommands:
    __test__ = False

    whole: str
    """Runs the project's whole suite."""
    hidden: str
    """Runs as little besides the hidden tests as the runner allows."""


def with_tests(command: str, tests: Sequence[str]) -> str:
    """Return a user's command, with `{tests}` replaced by the hidden tests' files."""
    return command.replace("{tests}", shlex.join(_runnable(tests) or tests))


def in_environment(history: History, commit: str, tests: Sequence[str]) -> TestCommands | None:
    """Return the commands for `environment: auto`, or None if it knows no such package."""
    files = Files(set(history.paths(commit)), lambda path: history.text(commit, path))
    for package in find_packages(files, tests):
        if own := [
            posixpath.relpath(p, package.folder or ".") for p in tests if _holds(package, p)
        ]:
            whole = hidden = f"{package.test_command} {package.test_paths}".rstrip()
            if package.kind == "go":
                hidden = _go_test(own)
            elif package.kind != "rust" and _runnable(own):
                hidden = f"{package.test_command} {shlex.join(_runnable(own))}"
            start = f"cd {shlex.quote(package.folder)} && " if package.folder else ""
            return TestCommands(start + whole, start + hidden)
    return None


def on_the_path(history: History, commit: str, tests: Sequence[str]) -> TestCommands | None:
    """Return the commands for a task whose programs come from PATH or a Dockerfile."""
    paths = set(history.paths(commit))
    if files := [path for path in _runnable(tests) if path.endswith(".py")]:
        # An installed copy of the project would otherwise be tested in place of the checkout.
        src_layout = "src/__init__.py" not in paths and any(
            path.startswith("src/") and path.endswith(".py") for path in paths
        )
        prefix = "PYTHONPATH=src " if src_layout else ""
        return _taking_files(f"{prefix}python3 -m pytest -q", files)
    if files := [path for path in tests if path.endswith("_test.go")]:
        return TestCommands("go test ./...", _go_test(files))
    if files := _runnable(tests):
        return _taking_files(_node_runner(history.text(commit, "package.json")), files)
    if "Cargo.toml" in paths:
        return TestCommands("cargo test --offline", "cargo test --offline")
    if files := [path for path in tests if path.endswith("_spec.rb")]:
        return _taking_files("bundle exec rspec", files)
    if files := [path for path in tests if path.endswith(".sh")]:
        scripts = " && ".join(f"bash {shlex.quote(path)}" for path in files)
        return TestCommands(scripts, scripts)
    return None


def _holds(package: Package, path: str) -> bool:
    return not package.folder or path.startswith(f"{package.folder}/")


def _runnable(tests: Sequence[str]) -> list[str]:
    return [path for path in tests if is_test_module(path)]


def _taking_files(command: str, files: Sequence[str]) -> TestCommands:
    return TestCommands(command, f"{command} {shlex.join(files)}")


def _go_test(files: Sequence[str]) -> str:
    folders = {posixpath.dirname(path.partition("testdata/")[0]) for path in files}
    return f"go test {shlex.join(sorted(f'./{folder}'.rstrip('/') for folder in folders))}"


def _node_runner(manifest: str) -> str:
    for name, command in (("vitest", "vitest run"), ("jest", "jest"), ("mocha", "mocha")):
        if f'"{name}"' in manifest:
            return f"npx {command}"
    return "node --test"
