"""Reads commits and their changes from a repository."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from pytest_youbencha.core.errors import ConfigError, shown
from pytest_youbencha.environments.recipe import Files
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.workspace.git import Git, GitError

_PULL_REQUEST = re.compile(
    r"\AMerge pull request #(\d+)\b|\A[^\n]*\([#!](\d+)\)[ \t]*$|^See merge request \S*!(\d+)",
    re.MULTILINE,
)
_FORMAT = "--format=%H%x00%P%x00%at%x00%ct%x00%B"
_PATHS_PER_CALL = 200
_AS_PATCH = ("-p", "--binary", "--no-renames", "--no-ext-diff", "--no-textconv")
_COMMIT_LINE = re.compile(rb"^([0-9a-f]{40}|[0-9a-f]{64})\n(?=diff --git )", re.MULTILINE)


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    authored: int
    """Seconds since the epoch. A rebase keeps it."""
    committed: int
    message: str

    @property
    def date(self) -> str:
        return datetime.fromtimestamp(self.committed, UTC).date().isoformat()

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]

    @property
    def pull_request(self) -> int | None:
        """The number that a forge wrote into the message of a merge or a squash."""
        found = _PULL_REQUEST.search(self.message)
        return int(found[found.lastindex or 0]) if found else None


@dataclass(frozen=True)
class ChangedFile:
    path: str
    added: int
    removed: int
    deleted: bool


@dataclass(frozen=True)
class History:
    git: Git

    @classmethod
    def of(cls, bench: Bench) -> Self:
        if bench.clone is None:
            raise ConfigError(
                f"{shown(bench.root)} is not in a git repository, so it has no history"
            )
        return cls.at(bench.clone)

    @classmethod
    def at(cls, clone: Path) -> Self:
        return cls(Git(clone / ".git", clone))

    def log(self, *revisions: str, limit: int, first_parent: bool = False) -> list[Commit]:
        """Return commits, newest first and none before one of its children."""
        options = ["--date-order", f"-n{limit}", *(["--first-parent"] if first_parent else [])]
        options += ["--no-show-signature", "--encoding=UTF-8", "-z", _FORMAT]
        out = self.git.run("log", *options, "--end-of-options", *revisions, "--")
        fields = out.decode(errors="replace").split("\0")
        return [
            Commit(
                name, tuple(parents.split()), int(authored or 0), int(committed or 0), text.strip()
            )
            for name, parents, authored, committed, text in zip(*[iter(fields)] * 5, strict=False)
        ]

    def commit(self, revision: str) -> Commit | None:
        found = self.git.commit_of(revision)
        return self.log(found, limit=1)[0] if found else None

    def remote(self) -> str | None:
        """Return the URL of `upstream` in a fork, else of `origin`, else of the first remote."""
        listed = self.git.text("config", "--get-regexp", r"^remote\..*\.url$", ok=(0, 1))
        urls = dict(line.split(" ", 1) for line in listed.splitlines() if " " in line)
        preferred = urls.get("remote.upstream.url") or urls.get("remote.origin.url")
        return preferred or next(iter(urls.values()), None)

    def changes(self, pairs: Sequence[tuple[str, str]]) -> dict[str, list[ChangedFile]]:
        """Return the files of each (base, fix), by fix, from one git process."""
        asked = "".join(f"{fix} {base}\n" for base, fix in pairs).encode()
        options = ("--stdin", "-r", "-z", "--raw", "--numstat", "--no-renames")
        try:
            fields = iter(self.git.run("diff-tree", *options, stdin=asked).split(b"\0")[:-1])
        except GitError as error:
            self._refuse_partial_clone()
            remedy = "If the clone lacks a file, as `git fsck` would show, clone it again"
            raise ConfigError(f"{error.message}\n{remedy}") from None
        found: dict[str, list[ChangedFile]] = {fix: [] for _, fix in pairs}
        files: list[ChangedFile] = []
        statuses: dict[bytes, bytes] = {}
        for field in fields:
            if field.startswith(b":"):
                statuses[next(fields)] = field[-1:]
            elif b"\t" in field:
                added, removed, path = field.split(b"\t", 2)
                counts = (0, 0) if added == b"-" else (int(added), int(removed))
                files.append(ChangedFile(os.fsdecode(path), *counts, statuses[path] == b"D"))
            else:
                files = found[field.decode()]
        return found

    def _refuse_partial_clone(self) -> None:
        listed = self.git.text("config", "--get-regexp", r"^remote\..*\.promisor$", ok=(0, 1))
        for remote in re.findall(r"(?m)^remote\.(.*)\.promisor true$", listed):
            raise ConfigError(
                "this is a partial clone, which lacks the files of older commits. Fetch them with "
                f"`git fetch --refetch --no-filter {remote}`"
            ) from None

    def patch(self, base: str, fix: str, files: Sequence[ChangedFile]) -> bytes:
        literal = self.git.with_env(GIT_LITERAL_PATHSPECS="1")
        paths = [file.path for file in files]
        return b"".join(
            literal.run("diff-tree", *_AS_PATCH, base, fix, "--", *paths[i : i + _PATHS_PER_CALL])
            for i in range(0, len(paths), _PATHS_PER_CALL)
        )

    def patches(self, pairs: Sequence[tuple[str, str]]) -> dict[str, bytes]:
        """Return the whole patch of each (base, fix), by fix, from one git process."""
        asked = "".join(f"{fix} {base}\n" for base, fix in pairs).encode()
        _, *parts = _COMMIT_LINE.split(
            self.git.run("diff-tree", "--stdin", *_AS_PATCH, stdin=asked)
        )
        return dict(zip(map(bytes.decode, parts[::2]), parts[1::2], strict=True))

    def paths(self, commit: str) -> list[str]:
        listed = self.git.run("ls-tree", "-r", "-z", "--name-only", commit)
        return [os.fsdecode(path) for path in listed.split(b"\0")[:-1]]

    def files(self, commit: str) -> Files:
        return Files(set(self.paths(commit)), lambda path: self.text(commit, path))

    def recent_paths(self, commit: str, limit: int = 500) -> list[str]:
        """Return the paths that the last commits changed, newest first, and then all others."""
        options = ("-z", "--name-only", "--no-renames", "--no-show-signature", "--format=")
        listed = self.git.run("log", f"-n{limit}", *options, commit, "--")
        return [*map(os.fsdecode, listed.split(b"\0")), *self.paths(commit)]

    def contains(self, commit: str, text: str, *, whole_word: bool) -> bool:
        options = ["-l", "-I", "-F", *(["-w"] if whole_word else [])]
        return bool(self.git.run("grep", *options, "-e", text, commit, "--", ok=(0, 1)))

    def text(self, commit: str, path: str) -> str:
        """Return a file's text, which is empty if there is no such file."""
        content = self.git.run("cat-file", "blob", f"{commit}:{path}", ok=(0, 128))
        return content.decode(errors="replace")
