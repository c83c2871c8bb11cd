"""Finds the changes in local history that could become tasks."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_youbencha.authoring.commands import needs_a_browser
from pytest_youbencha.authoring.harvest import fixes
from pytest_youbencha.authoring.harvest.ledger import REMOVED, Ledger
from pytest_youbencha.authoring.harvest.split import Split, Splitter, by_change, key_of
from pytest_youbencha.authoring.history import Commit, History
from pytest_youbencha.authoring.prompts import thin
from pytest_youbencha.authoring.prompts.change import AROUND_THE_PROGRAM
from pytest_youbencha.authoring.prompts.trivial import signs_of_upkeep
from pytest_youbencha.core.errors import ConfigError
from pytest_youbencha.core.patch import FilePatch, parse_patch
from pytest_youbencha.evaluators.verifier.file_kinds import defines_tests, is_code
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.tasks import load_tasks

_SECURITY_MERGES = ("Merge commit from fork", "Merge pull request from GHSA")
_BROWSER_TOOL = re.compile("playwright|cypress")
_PATCHES_AT_ONCE = 200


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
    doubts: int = 0
    """The more it has, the less likely its prompt is to be fair."""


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
    candidates = {}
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
        candidates[commit.id] = Candidate(commit, _title(commit), split, why, name)
    fit = [candidate for candidate in candidates.values() if not candidate.rejection]
    for candidate, code, tests in _with_patches(history, fit):
        commit, key = candidate.commit, key_of(tests)
        why = twin = None
        if any(known.is_of(commit.id, key) for known in removed):
            why = REMOVED
        elif key in seen:
            twin, why = seen[key], "it is the same change as another"
        seen.setdefault(key, commit.id[:8])
        program = [file for file in code if file.path not in AROUND_THE_PROGRAM]
        candidates[commit.id] = replace(
            candidate,
            rejection=why,
            twin=twin,
            is_upkeep=signs_of_upkeep(candidate.title, code, tests) > 0,
            doubts=_doubts(fixes.own_words(commit.message), program, tests),
        )
    return list(candidates.values())


def _with_patches(
    history: History, candidates: Sequence[Candidate]
) -> Iterator[tuple[Candidate, list[FilePatch], list[FilePatch]]]:
    """Yield each candidate with the patches of its code and of its tests."""
    for start in range(0, len(candidates), _PATCHES_AT_ONCE):
        batch = candidates[start : start + _PATCHES_AT_ONCE]
        patches = history.patches([(each.commit.parents[0], each.commit.id) for each in batch])
        for candidate in batch:
            files = parse_patch(patches[candidate.commit.id])
            code = {file.path for file in candidate.split.code}
            tests = {file.path for file in candidate.split.tests}
            yield (
                candidate,
                [file for file in files if file.path in code],
                [file for file in files if file.path in tests],
            )


def _only_browser_tests(history: History, commit: Commit, split: Split) -> bool:
    paths = [file.path for file in split.tests if is_code(file.path) and not file.deleted]
    texts = {path: history.text(commit.id, path) for path in paths}
    tests = [path for path in paths if defines_tests(texts[path].encode())] or paths
    return bool(tests) and all(needs_a_browser(path, texts[path]) for path in tests)


def _doubts(message: str, program: Sequence[FilePatch], tests: Sequence[FilePatch]) -> int:
    """Count the marks that unfair tasks often have and fair ones seldom, but that prove nothing."""
    lines, words = thin.size_of(program), len(thin.telling_words(message))
    signs = [line[0] for file in tests for line in file.changed_lines()]
    marks = (
        lines > 15,
        lines > 50,
        len(program) > 2,
        # Tests of a template match its markup.
        not all(is_code(file.path) for file in program),
        signs.count("+") > 60,
        # An expectation that is changed is seldom spelled out.
        signs.count("-") > 2,
        words < 4,
        words < 6,
        not thin.says_what_happens(message),
        # A long message goes on to explain the fix.
        words > 20,
        words > 40,
    )
    return sum(marks)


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
