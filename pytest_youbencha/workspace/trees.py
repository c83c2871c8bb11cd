"""Reads, edits and compares git trees in a git directory that no agent has."""

import itertools
import os
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from pytest_youbencha.core.folders import remove
from pytest_youbencha.sandbox.base import Sink, discard
from pytest_youbencha.workspace import git
from pytest_youbencha.workspace.change import (
    EXECUTABLE,
    FILE,
    LINK,
    SUBMODULE,
    Entry,
    FileChange,
)
from pytest_youbencha.workspace.git import Git, GitError
from pytest_youbencha.workspace.patches import readings
from pytest_youbencha.workspace.scan import folders_of

EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
_NO_OBJECT = "0" * 40
_LISTINGS_KEPT = 3
_CONFIG = "\tbare = false\n\tprotectNTFS = false\n\tlooseCompression = 1\n\tfsync = none\n"
_PATCH_OPTIONS = ("-p", "--full-index", "--no-ext-diff", "--no-textconv")


@dataclass(frozen=True)
class Change:
    """From the starting tree to what the agent left. Frozen: it does not read the checkout."""

    start: str
    end: str
    """Ids of trees or commits in `trees`."""
    files: tuple[FileChange, ...]
    trees: "Trees" = field(repr=False, compare=False)
    left_out: tuple[str, ...] = ()
    """New paths that ignore rules or the list of cache folders keep out."""

    @property
    def paths(self) -> list[str]:
        return [file.path for file in self.files]

    @property
    def lines_changed(self) -> int:
        return sum(file.changes for file in self.files)

    @property
    def patch(self) -> bytes:
        chunks: list[bytes] = []
        self.write_patch(chunks.append)
        return b"".join(chunks)

    def write_patch(
        self, to: Sink, *, binary: bool = True, as_text: bool = False, paths: Sequence[str] = ()
    ) -> None:
        """Write the patch, which may not fit in memory. `as_text` writes binary files as text."""
        if self.start == self.end:
            return
        options = [*_PATCH_OPTIONS, "-M" if _applies_with_renames(self) else "--no-renames"]
        if as_text:
            options.append("--text")
        elif binary:
            options.append("--binary")
        literal = self.trees.git.with_env(GIT_LITERAL_PATHSPECS="1")
        literal.stream("diff-tree", *options, self.start, self.end, "--", *paths, to=to)

    def before(self, path: str) -> bytes | None:
        """A file's content in the starting tree."""
        return self.trees.read(self.start, path)

    def after(self, path: str) -> bytes | None:
        """A file's content as the agent left it."""
        return self.trees.read(self.end, path)

    def edits(self) -> dict[str, Entry | None]:
        """The change path by path, with a rename as a removal and an addition."""
        removed: dict[str, Entry | None] = {file.old_path: None for file in self.files}
        return removed | {file.path: file.new for file in self.files}


class Trees:
    """A private git directory for any thread. A `tree` is the id of a tree or a commit."""

    def __init__(self, folder: Path, objects: Path | None = None) -> None:
        self._folder = folder
        self.rules = folder / "rules"
        """Git's work tree here. It holds only the starting tree's ignore and attributes files."""
        self.rules.mkdir(parents=True)
        git_dir = folder / "git"
        self.objects = git_dir / "objects"
        git.init(git_dir, config=_CONFIG)
        if objects:
            self.add_objects(objects)
            if (shallow := objects.parent / "shallow").exists():
                (git_dir / "shallow").write_bytes(shallow.read_bytes())
        self.git = Git(git_dir, self.rules)
        self._serial = itertools.count()
        self._listings: dict[str, Mapping[str, Entry]] = {}

    def add_objects(self, objects: Path) -> None:
        """Read from another repository's objects too."""
        with (self.objects / "info/alternates").open("ab") as file:
            file.write(os.fsencode(objects) + b"\n")

    def export(self, tree: str, into: Path, keep_index: Path | None = None) -> None:
        """Write a tree's files, byte for byte, into a new or empty folder."""
        into.mkdir(parents=True, exist_ok=True)
        with self._index() as (indexed, index):
            indexed.at(into).run("read-tree", "--reset", "-u", tree)
            if keep_index:
                keep_index.write_bytes(index.read_bytes())

    def update(self, folder: Path, change: Change) -> None:
        """Make `change` in a folder that holds its starting tree."""
        edits = change.edits()
        for path in (path for path, entry in edits.items() if entry is None):
            remove(folder / path)
            _remove_empty_parents(folder, path)
        if written := [path for path, entry in edits.items() if entry]:
            with self._index() as (indexed, _):
                _stage(indexed, {path: edits[path] for path in written})
                indexed.at(folder).run("checkout-index", "--force", "--all")

    def entries(self, tree: str) -> Mapping[str, Entry]:
        """Return a tree's files by path."""
        if (known := self._listings.get(tree)) is not None:
            return known
        listed = {}
        for record in self.git.run("ls-tree", "-r", "-z", tree).split(b"\0")[:-1]:
            about, _, path = record.partition(b"\t")
            mode, _, blob = about.decode().split()
            listed[os.fsdecode(path)] = Entry(mode, blob)
        # A trial asks for the same few trees again and again, and a listing may be large.
        self._listings = dict([*self._listings.items(), (tree, listed)][-_LISTINGS_KEPT:])
        return listed

    def read(self, tree: str, path: str) -> bytes | None:
        try:
            return self.git.run("cat-file", "blob", f"{tree}:{path}")
        except GitError:
            return None

    def sizes(self, blobs: Sequence[str]) -> dict[str, int]:
        listing = self.git.text("cat-file", "--batch-check", stdin="\n".join(blobs).encode())
        return {line[:40]: _size_in(line) for line in listing.splitlines()}

    def contents(self, blobs: Sequence[str]) -> dict[str, bytes]:
        """Read blobs or commits into memory, all at once. Look at their `sizes` first."""
        out = self.git.run("cat-file", "--batch", stdin="\n".join(blobs).encode())
        return _parse_batch(blobs, out)

    def require_readable(self, change: Change) -> None:
        """Raise if a file is damaged. Some versions of git count its lines as if it were empty."""
        self.write_contents(change.files, discard)

    def write_contents(self, files: Sequence[FileChange], to: Sink) -> None:
        """Write the old and the new content of changed files, one after the other."""
        entries = (entry for file in files for entry in (file.old, file.new) if entry)
        if blobs := {entry.blob for entry in entries if entry.mode != SUBMODULE}:
            names = "\n".join(blobs).encode()
            self.git.stream("cat-file", "--batch=%(objecttype)", stdin=names, to=to)

    def add_content(self, content: bytes, mode: str = FILE) -> Entry:
        return Entry(mode, self.git.text("hash-object", "-w", "--stdin", stdin=content))

    def add_files(self, folder: Path, paths: Iterable[str]) -> dict[str, Entry]:
        """Store files as the bytes that they are. A link is stored, not followed."""
        links = self._folder / f"links-{next(self._serial)}"
        modes: dict[str, str] = {}
        sources: list[bytes] = []
        for path in paths:
            source = f"{folder}/{path}"
            mode = os.lstat(source).st_mode
            if stat.S_ISLNK(mode):
                links.mkdir(exist_ok=True)
                target, source = os.readlink(source), f"{links}/{len(sources)}"
                Path(source).write_bytes(os.fsencode(target))
            elif not mode & stat.S_IRUSR:
                os.chmod(source, mode | stat.S_IRUSR)
            modes[path] = _git_mode(mode)
            sources.append(quoted(source))
        if not sources:
            return {}
        hash_them = ("hash-object", "-w", "--no-filters", "--stdin-paths")
        blobs = self.git.text(*hash_them, stdin=b"\n".join(sources)).split()
        remove(links)
        return {path: Entry(modes[path], blob) for path, blob in zip(modes, blobs, strict=True)}

    def edited(self, tree: str, edits: Mapping[str, Entry | None]) -> str:
        """Return the tree with these paths set, or removed where the entry is None."""
        if not edits:
            return tree
        with self._index(tree) as (indexed, _):
            _stage(indexed, edits)
            return indexed.text("write-tree")

    def patched(self, tree: str, patch: bytes, skip: Iterable[str] = ()) -> str:
        """Return the tree with a patch applied. Raises GitError if it does not apply."""
        if not patch.strip():
            return tree
        options = ["--cached", "--whitespace=nowarn", *(f"--exclude={glob}" for glob in skip)]
        errors = []
        for text, way in readings(patch):
            with self._index(tree) as (indexed, _):
                try:
                    indexed.run("apply", *options, *way, stdin=text)
                    return indexed.text("write-tree")
                except GitError as error:
                    errors.append(error)
        raise errors[0]

    def same(self, a: str, b: str) -> bool:
        if a == b:
            return True
        return len(set(self.git.text("rev-parse", f"{a}^{{tree}}", f"{b}^{{tree}}").split())) == 1

    def diff(self, start: str, end: str, left_out: Iterable[str] = ()) -> Change:
        listing = b""
        if start != end:
            listing = self.git.run("diff-tree", "-r", "-z", "-M", "--raw", "--numstat", start, end)
        return Change(start, end, tuple(_parse_diff(listing)), self, tuple(left_out))

    def ignored(self, paths: Sequence[str], rules: Path) -> set[str]:
        """Return those of `paths` that the ignore files in the folder `rules` ignore."""
        names = b"\0".join(b"./" + os.fsencode(path) for path in paths)
        check = ("check-ignore", "--no-index", "-z", "--stdin")
        found = self.git.at(rules).run(*check, stdin=names, ok=(0, 1))
        return {os.fsdecode(name[2:]) for name in found.split(b"\0") if name}

    def ignored_folders(self, paths: Sequence[str], rules: Path) -> set[str]:
        # Git looks on disk to tell a folder. Asked about `a/`, it would let `a/*` match.
        made = []
        for folder in (rules / path for path in paths):
            with suppress(OSError):
                folder.mkdir(parents=True)
                made.append(folder)
        try:
            return self.ignored(paths, rules)
        finally:
            for folder in made:
                folder.rmdir()

    def commit(self, tree: str, parent: str | None, message: str) -> str:
        parents = ["-p", parent] if parent else []
        neutral = self.git.with_env(**git.NEUTRAL_AUTHOR)
        return neutral.text("commit-tree", f"{tree}^{{tree}}", *parents, "-m", message)

    @contextmanager
    def _index(self, tree: str | None = None) -> Iterator[tuple[Git, Path]]:
        index = self._folder / f"index-{next(self._serial)}"
        indexed = self.git.with_env(GIT_INDEX_FILE=str(index))
        try:
            if tree:
                indexed.run("read-tree", tree)
            yield indexed, index
        finally:
            index.unlink(missing_ok=True)


def _git_mode(mode: int) -> str:
    if stat.S_ISLNK(mode):
        return LINK
    return EXECUTABLE if mode & stat.S_IXUSR else FILE


def _applies_with_renames(change: Change) -> bool:
    """Say whether `git apply` takes its renames: it makes no folder where a renamed link was."""
    links = {file.old_path for file in change.files if file.old and file.old.mode == LINK}
    return not links or links.isdisjoint(folders_of(change.paths))


def _parse_batch(blobs: Sequence[str], out: bytes) -> dict[str, bytes]:
    found, position = {}, 0
    for blob in blobs:
        start = out.index(b"\n", position) + 1
        position = start + _size_in(out[position:start].decode()) + 1
        found[blob] = out[start : position - 1]
    return found


def _size_in(header: str) -> int:
    _, kind, *size = header.split()
    if kind not in ("blob", "commit"):
        raise GitError("cat-file", header)
    return int(size[0])


def _stage(indexed: Git, edits: Mapping[str, Entry | None]) -> None:
    # Removals first, and the rest in index order, which keeps each insertion cheap.
    records = sorted(
        (entry is not None, os.fsencode(path), entry or Entry("0", _NO_OBJECT))
        for path, entry in edits.items()
    )
    lines = b"".join(f"{e.mode} {e.blob}\t".encode() + path + b"\0" for _, path, e in records)
    indexed.run("update-index", "-z", "--index-info", stdin=lines)


def _remove_empty_parents(root: Path, path: str) -> None:
    while path := path.rpartition("/")[0]:
        try:
            (root / path).rmdir()
        except OSError:
            return


def quoted(path: str) -> bytes:
    """Return a path as git reads it in a list of lines."""
    raw = os.fsencode(path).replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    return b'"' + raw.replace(b"\n", b"\\n").replace(b"\r", b"\\r") + b'"'


def _parse_diff(listing: bytes) -> Iterator[FileChange]:
    """Read `--raw --numstat -z`: all raw records, then one count for each in the same order."""
    fields = iter(listing.split(b"\0")[:-1])
    raw: list[tuple[str, str, Entry | None, Entry | None]] = []
    counted = 0
    for item in fields:
        if item.startswith(b":"):
            old_mode, new_mode, old_blob, new_blob, status = item[1:].decode().split()
            old_path = os.fsdecode(next(fields))
            path = os.fsdecode(next(fields)) if status[0] == "R" else old_path
            old = None if status == "A" else Entry(old_mode, old_blob)
            new = None if status == "D" else Entry(new_mode, new_blob)
            raw.append((path, old_path, old, new))
            continue
        added, removed, name = item.split(b"\t", 2)
        if not name:
            next(fields), next(fields)
        if added == b"-":
            yield FileChange(*raw[counted], binary=True)
        else:
            yield FileChange(*raw[counted], int(added), int(removed))
        counted += 1
