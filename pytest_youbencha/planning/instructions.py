"""A project's instruction files, as they are today or were at a commit."""

import hashlib
import os
import posixpath
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pytest_youbencha.agents.instructions import (
    ALWAYS_REPLACED,
    as_looked_for,
    imports_of,
    is_instruction_file,
    links_of,
    named_by_settings,
    path_from,
    pattern_for,
)
from pytest_youbencha.core.cache import Cache
from pytest_youbencha.core.errors import ConfigError, shown
from pytest_youbencha.core.folders import replacing
from pytest_youbencha.core.trial import CopyIn, Variant
from pytest_youbencha.formats.discovery import is_marked
from pytest_youbencha.workspace.change import Globs, check_glob
from pytest_youbencha.workspace.project_files import (
    FileContent,
    Files,
    ProjectFiles,
    ignored_paths,
    project_git,
)

_NEVER_GIVEN = Globs(
    [
        *("node_modules/", "site-packages/", "__pycache__/", ".ber/", ".youbencha-*/"),
        *("**/.claude/worktrees/", "settings.local.json", ".env", "auth.json", ".DS_Store"),
        *(".credentials.json", "oauth_creds.json", ".env.local"),
    ]
)
"""Other projects' files, and a user's own settings and logins, even where git would take them."""
_CLI_OWN = Globs(ALWAYS_REPLACED)
_CHANGE_LOG = re.compile(
    r"(^|/)(change.?logs?(\.d|[-_][^/]*)?|changes|\.changeset|history|news(fragments)?|releases"
    r"|release.?notes|what.?s.?new)(\.\w+$|$|/)",
    re.IGNORECASE,
)
_SUITE = re.compile(r"(.*\.)?suite([-_].*)?\.(ya?ml|json)")


@dataclass
class Snapshot:
    """The instruction files under one folder at one time, and the files that they bring along."""

    patterns: tuple[str, ...]
    """The CLIs' own files and the user's, which are replaced whether or not they exist."""
    ignores_case: bool
    files: dict[str, FileContent] = field(default_factory=dict)
    named: set[str] = field(default_factory=set)
    """Patterns for the files that settings name."""
    missing: set[str] = field(default_factory=set)
    """Files that are pointed to and do not exist. An old checkout may still have them."""
    never_copied: set[str] = field(default_factory=set)
    """Change logs, suites and their patches. Today's could tell any task's fix."""
    hidden_edits: dict[str, str] = field(default_factory=dict)
    """Files with an edit that git is told not to see, each with the flag that tells it."""

    @cached_property
    def brought_along(self) -> set[str]:
        """The paths that are the project's ordinary files too, so that a task may change them."""
        return {path for path in (*self.files, *self.missing) if path not in _CLI_OWN}

    def without(self, kept: Collection[str]) -> Files:
        """Return the files that a checkout gets, if it keeps its own at the paths in `kept`."""
        left = {*kept, *self.never_copied}
        return {path: file for path, file in self.files.items() if path not in left}

    def variant(self, name: str, own: Files, kept: Collection[str]) -> Variant:
        """Return a variant that puts these files in place of `own`, but for the paths in `kept`."""
        kept = {*kept, *self.never_copied}
        remove = [*self.patterns, *sorted(self.named)]
        remove += [pattern_for(path) for path in sorted(self.missing - kept)]
        replaced = Globs(remove)
        for path in sorted(own.keys() - self.files.keys() - kept):
            if is_instruction_file(path, ignore_case=self.ignores_case) and path not in replaced:
                remove.append(pattern_for(path))
        remove += [f"!{pattern_for(path)}" for path in sorted(kept) if path in replaced]
        copy_in = tuple(item for item in self._copy_in if item.target not in kept)
        return Variant(name, remove=tuple(remove), copy_in=copy_in)

    @cached_property
    def former(self) -> Variant:
        """The variant of release 1.1.0, which followed only imports. Stored trials may have it."""
        matched = Globs(self.patterns)
        paths = [path for path in self.files if path in matched]
        for path in paths:
            if path in self.files:
                paths += set(imports_of(path, self.files[path])).difference(paths)
        gone = [pattern_for(path) for path in sorted(self.missing.intersection(paths))]
        copy_in = tuple(item for item in self._copy_in if item.target in paths)
        return Variant("", remove=(*self.patterns, *gone), copy_in=copy_in)

    @cached_property
    def _copy_in(self) -> list[CopyIn]:
        """Copies in the cache stand for the files, so an edit during the run changes nothing."""
        return [CopyIn(cached(file), path) for path, file in sorted(self.files.items())]


class ProjectInstructions:
    """Reads the instruction files of a repository or a plain folder."""

    def __init__(self, root: Path, more_patterns: Sequence[str] = ()) -> None:
        self.root = root
        self.is_repository = (root / ".git").exists()
        self._patterns = (*ALWAYS_REPLACED, *more_patterns)
        self._users_own = Globs(more_patterns)
        self._snapshots: dict[tuple[Path, str | None], Snapshot] = {}
        self._commits: dict[str, str | None] = {}

    def commit_of(self, revision: str) -> str | None:
        """Resolve a revision. As in `git diff main...`, three dots mean the merge base."""
        if self.is_repository and revision not in self._commits:
            git = project_git(self.root)
            commit = git.commit_of(revision.removesuffix("...HEAD").removesuffix("..."))
            if commit and revision.endswith(("...", "...HEAD")):
                commit = git.text("merge-base", commit, "HEAD", ok=(0, 1, 128)) or None
            self._commits[revision] = commit
        return self._commits.get(revision)

    def has_remote(self, url: str) -> bool:
        """Whether a remote has this URL's owner and name. Its scheme and SSH alias may differ."""
        urls = [value for key, value in self._config if re.fullmatch(r"remote\..*\.url", key)]
        return _owner_and_name(url) in map(_owner_and_name, urls)

    @cached_property
    def ignores_case(self) -> bool:
        """Whether the file system does. Git finds that out when it makes a repository."""
        if not self.is_repository:
            return sys.platform == "darwin"
        return dict(self._config).get("core.ignorecase") == "true"

    def snapshot(self, folder: Path, commit: str | None = None) -> Snapshot:
        """Return the files for a checkout that stands for `folder`. Without a commit, today's."""
        if (folder, commit) not in self._snapshots:
            # A commit's listing is not kept, since that of a large tree takes many megabytes.
            listing = ProjectFiles.of_commit(self.root, commit) if commit else self._working_tree
            self._snapshots[folder, commit] = self._take(folder, listing)
        return self._snapshots[folder, commit]

    @cached_property
    def ignored(self) -> list[str]:
        """The instruction files that are not among today's, because git ignores them."""
        paths = ignored_paths(self.root) if self.is_repository else []
        found = {path for path in paths if self._is_wanted(path) and path not in _NEVER_GIVEN}
        linked = self.snapshot(self.root).missing
        return sorted(found.union(path for path in linked if os.path.isfile(self.root / path)))

    @cached_property
    def _config(self) -> list[tuple[str, str]]:
        if not self.is_repository:
            return []
        lines = project_git(self.root).text("config", "--list").splitlines()
        return [(line.partition("=")[0], line.partition("=")[2]) for line in lines]

    @cached_property
    def _working_tree(self) -> ProjectFiles:
        if self.is_repository:
            return ProjectFiles.of_working_tree(self.root)
        return ProjectFiles.of_folder(self.root)

    def _is_wanted(self, path: str) -> bool:
        return is_instruction_file(path, ignore_case=self.ignores_case) or path in self._users_own

    def _may_hold_some(self, path: str) -> bool:
        """Whether this is an instruction file, or a folder of them, in a checkout at any depth."""
        parts = path.split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        return any(self._is_wanted(end) or self._is_wanted(f"{end}/") for end in endings)

    def _take(self, folder: Path, listing: ProjectFiles) -> Snapshot:
        """Gather what the CLIs load, what their settings name, and the prose that those link to."""
        prefix = "" if folder == self.root else f"{folder.relative_to(self.root).as_posix()}/"
        every = listing.paths(self._may_hold_some)
        paths = [path.removeprefix(prefix) for path in every if path.startswith(prefix)]
        snapshot = Snapshot(self._patterns, self.ignores_case)

        def add(path: str) -> FileContent | None:
            """Return the file if it is new to the snapshot."""
            if path in snapshot.files or path in _NEVER_GIVEN or _in_output(folder, path):
                return None
            if file := listing.read(prefix + path):
                snapshot.files[path] = file
            elif not listing.submodule_around(prefix + path):
                snapshot.missing.add(path)
            return file

        pending = list(filter(self._is_wanted, paths))
        while pending:
            path = pending.pop()
            if not (file := add(path)):
                continue
            pending += imports_of(path, file)
            spelt = as_looked_for(path) if self.ignores_case else path
            if patterns := list(filter(_is_pattern, named_by_settings(spelt, file))):
                snapshot.named.update(pattern for pattern in patterns if pattern not in _CLI_OWN)
                pending += filter(Globs(patterns).__contains__, paths)
        for path, file in list(snapshot.files.items()):
            for link in links_of(path, file):
                for target in _targets_of(link, prefix + path, prefix, listing):
                    add(target)
        snapshot.never_copied = set(_telling_fixes([*snapshot.files, *snapshot.missing]))
        for path in snapshot.files:
            if flag := listing.flag_that_hides_edit(prefix + path):
                snapshot.hidden_edits[path] = flag
        return snapshot


def _targets_of(link: str, path: str, prefix: str, listing: ProjectFiles) -> list[str]:
    """Return the file that a link in `path` means, or each that it could mean if there is none.

    People write links from the file's folder, from where a symbolic link leads, and from the top.
    """
    folders = [posixpath.dirname(path), posixpath.dirname(listing.resolved(path)), prefix]
    if link.startswith("/"):
        folders = [prefix]
    targets = []
    for folder in folders:
        target = path_from(folder, link.lstrip("/"))
        if target and (real := listing.resolved(target)).startswith(prefix):
            if listing.read(real):
                return [real.removeprefix(prefix)]
            targets.append(target.removeprefix(prefix))
    return targets


def _telling_fixes(paths: Sequence[str]) -> Iterator[str]:
    """Yield the change logs, the suites, and the patches in the folders of suites."""
    suites = []
    for path in paths:
        name = posixpath.basename(path)
        # A skill or a command that writes change logs may be named after them.
        if name.startswith("CHANGELOG") or (path not in _CLI_OWN and _CHANGE_LOG.search(path)):
            yield path
        elif _SUITE.fullmatch(name):
            suites.append(posixpath.dirname(path) + "/")
            yield path
    for path in paths:
        if path.endswith((".patch", ".diff")) and path.startswith(tuple(suites)):
            yield path


def _is_pattern(text: str) -> bool:
    try:
        return bool(check_glob(text))
    except ValueError:
        return False


def _owner_and_name(url: str) -> list[str]:
    return re.split("[/:]", url.lower().rstrip("/").removesuffix(".git"))[-2:]


def _in_output(folder: Path, name: str) -> bool:
    """Run folders and stores hold copies of instruction files."""
    return any(is_marked(folder / parent) for parent in Path(name).parents[:-1])


def cached(file: FileContent) -> Path:
    """Return a copy of a file in the cache, which is named for its content."""
    name = hashlib.sha256(file.content).hexdigest()[:32] + ("x" if file.executable else "")
    path = Cache.INSTRUCTIONS.path / name
    try:
        if not path.is_file() or path.read_bytes() != file.content:
            with replacing(path) as draft:
                draft.write(file.content)
                Path(draft.name).chmod(0o700 if file.executable else 0o600)
    except OSError as error:
        raise ConfigError(
            f"instruction files cannot be copied to {shown(path.parent)}: {error.strerror}. Free "
            f"some space, or set YB_CACHE_DIR to another folder"
        ) from None
    return path
