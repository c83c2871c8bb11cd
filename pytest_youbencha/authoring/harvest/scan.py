"""Finds the changes in local history that could become tasks."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pytest_youbencha.authoring.commands import needs_a_browser
from pytest_youbencha.authoring.harvest.ledger import REMOVED, Ledger
from pytest_youbencha.authoring.harvest.split import Split, Splitter, by_change, change_key
from pytest_youbencha.authoring.history import Commit, History
from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.core.patch import parse_patch
from pytest_youbencha.evaluators.verifier.file_kinds import defines_tests, is_code
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.tasks import load_tasks
from pytest_youbencha.workspace.change import Globs

_SECURITY_MERGES = ("Merge commit from fork", "Merge pull request from GHSA")
_UPKEEP_TITLE = re.compile(
    r"(chore|build|ci|deps|style|docs?|tests?|lint|perf)(\(.*\))?:|refactor|clean ?up\b|bump\b",
    re.IGNORECASE,
)
_BROWSER_TOOL = re.compile("playwright|cypress")
_COMMENT = re.compile(r"\s*($|//|/\*|[#*](\s|/|$))")
_AROUND_THE_PROGRAM = Globs(
    [
        *("/.github/", "/.circleci/", "/.gitlab-ci.yml", "/.travis.yml", "appveyor.yml"),
        *("tox.ini", "noxfile.py", ".pre-commit-config.yaml"),
        *("package.json", "pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt"),
        *("go.mod", "go.sum", "Cargo.toml", "*.lock", "package-lock.json", "pnpm-lock.yaml"),
    ]
)
_NO_PART_OF_A_CASE = re.compile(r"\s*($|#(?!\[)|//|(import|from|use)\b|.*\brequire\()")


@dataclass(frozen=True)
class Limits:
    commits: int = 500
    files: int = 5
    lines: int = 300
    since: str | None = None
    """The earliest date, as YYYY-MM-DD."""


@dataclass(frozen=True)
class Candidate:
    commit: Commit
    title: str
    split: Split
    rejection: str | None
    task: str | None = None
    """The id of the task that was made of it."""
    twin: str | None = None
    """The task or the newer commit that holds the same change."""
    is_upkeep: bool = False
    """It looks like a change that keeps all behaviour, so that its tests pass without it."""


def scan(bench: Bench, revision: str, limits: Limits) -> list[Candidate]:
    """Return the changes, newest first. A merged branch is one change."""
    history = History.of(bench)
    if not (tip := history.commit(revision)):
        raise ConfigError(f"the repository has no commit or branch '{revision}'")
    commits = {commit.id: commit for commit in history.log(tip.id, limit=limits.commits)}
    merged = dict(_changes(tip.id, commits, set()))
    if limits.since:
        merged = {
            name: holds for name, holds in merged.items() if commits[name].date >= limits.since
        }
    files = history.changes([(commits[c].parents[0], c) for c in merged if commits[c].parents])
    existing, removed = load_tasks(bench), Ledger(bench).removed()
    tasks = {task.values.source.fix_commit: task.id for task in existing}
    seen = {key: f"the task {name}" for key, name in by_change(existing).items()}
    paths = {*history.paths(tip.id), *(file.path for changed in files.values() for file in changed)}
    splitter = Splitter(bench.config.harvest, paths)
    # Reading every test is only worth it in a project that has some for a browser.
    has_browser = not bench.dockerfile and any(map(_BROWSER_TOOL.search, paths))
    candidates = []
    for commit in (commit for commit in commits.values() if commit.id in merged):
        split = splitter.split(files.get(commit.id, ()))
        known = (name for fix, name in tasks.items() if fix and commit.id.startswith(fix))
        if name := next(known, None):
            why: str | None = f"it is the task {name} already"
        elif merged[commit.id]:
            why = "it merges a branch of other pull requests"
        else:
            why = _rejection(commit, split, limits)
        if not why and has_browser and _only_browser_tests(history, commit, split):
            why = "its tests are Playwright's or Cypress's, and need a browser"
        twin, is_upkeep = None, False
        if not why:
            tests_patch = history.patch(commit.parents[0], commit.id, split.tests)
            is_upkeep = (
                bool(_UPKEEP_TITLE.match(_title(commit)))
                or not _adds_a_case(tests_patch)
                or not _changes_the_program(history, commit, split)
            )
            key = change_key(tests_patch)
            if any(known.is_of(commit.id, key) for known in removed):
                why = REMOVED
            elif key in seen:
                twin, why = seen[key], "it is the same change as another"
            seen.setdefault(key, commit.id[:8])
        candidates.append(Candidate(commit, _title(commit), split, why, name, twin, is_upkeep))
    return candidates


def _only_browser_tests(history: History, commit: Commit, split: Split) -> bool:
    paths = [file.path for file in split.tests if is_code(file.path) and not file.deleted]
    texts = {path: history.text(commit.id, path) for path in paths}
    tests = [path for path in paths if defines_tests(texts[path].encode())] or paths
    return bool(tests) and all(needs_a_browser(path, texts[path]) for path in tests)


def _changes_the_program(history: History, commit: Commit, split: Split) -> bool:
    """Say whether the reference changes more than comments, dependencies and CI's settings.

    A task's environment has the reference's dependencies already, so an upgrade is no task.
    """
    files = [file for file in split.code if file.path not in _AROUND_THE_PROGRAM]
    for file in parse_patch(history.patch(commit.parents[0], commit.id, files)):
        if file.is_binary or not all(_COMMENT.match(line, 1) for line in file.changed_lines()):
            return True
    return False


def _adds_a_case(tests_patch: bytes) -> bool:
    """Say whether the tests grow by more than imports and comments."""
    lines = [line for file in parse_patch(tests_patch) for line in file.changed_lines()]
    signs = [line[0] for line in lines if not _NO_PART_OF_A_CASE.match(line, 1)]
    return signs.count("+") > signs.count("-")


def _changes(tip: str, commits: Mapping[str, Commit], seen: set[str]) -> Iterator[tuple[str, bool]]:
    """Yield each commit of a main line, and whether it merges another, which is walked too."""
    line = []
    while tip in commits and tip not in seen:
        line.append(commits[tip])
        tip = next(iter(commits[tip].parents), "")
    for commit in reversed(line):
        side = _new_ancestors(commit.parents[1:], commits, seen)
        numbers = {commits[other].pull_request for other in side} - {None}
        # A pull request may hold one cherry-picked commit that carries a number of its own.
        holds_others = len(numbers) > (1 if commit.pull_request else 0)
        if holds_others:
            for parent in commit.parents[1:]:
                yield from _changes(parent, commits, seen)
        seen.update(side, [commit.id])
        yield commit.id, holds_others


def _new_ancestors(
    tips: tuple[str, ...], commits: Mapping[str, Commit], seen: set[str]
) -> set[str]:
    found: set[str] = set()
    pending = list(tips)
    while pending:
        if (name := pending.pop()) in commits and name not in seen and name not in found:
            found.add(name)
            pending += commits[name].parents
    return found


def _rejection(commit: Commit, split: Split, limits: Limits) -> str | None:
    if not commit.parents:
        return "it has no parent in this clone"
    if _title(commit).lower().startswith("revert "):
        return "it is a revert"
    if why := split.why_no_task():
        return why
    if not any(file.added for file in split.tests):
        return "it adds no line to a test"
    if not split.code:
        return "it changes only tests and documentation"
    if len(split.code) > limits.files:
        return f"it changes more than {limits.files} code files (--max-files)"
    if split.lines > limits.lines:
        return f"it changes more than {limits.lines} lines of code (--max-lines)"
    return None


def _title(commit: Commit) -> str:
    """Return a commit's title. A forge puts a pull request's below its own subject."""
    lines = [line for line in commit.message.splitlines() if line.strip()]
    by_forge = commit.pull_request or commit.subject.startswith(_SECURITY_MERGES)
    return (
        lines[1]
        if by_forge and commit.subject.startswith("Merge ") and lines[1:]
        else commit.subject
    )
