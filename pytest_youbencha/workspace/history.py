"""The commits that an agent's repository holds, and the `.git` folder with them and no others."""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_youbencha.workspace import git
from pytest_youbencha.workspace.change import Entry
from pytest_youbencha.workspace.git import GitError
from pytest_youbencha.workspace.trees import Trees, quoted

NEUTRAL_MESSAGE = "Update"

_CONFIG = (
    "\tbare = false\n\tlogallrefupdates = true\n"
    "[user]\n\tname = developer\n\temail = developer@localhost\n[commit]\n\tgpgsign = false\n"
)
_PERSON = rb"(?m)^%s (?:[^<>\n]* )?<[^<>\n]*> \d+ [+-]\d+$"
_NOBODY = b"%s developer <developer@localhost> 1577836800 +0000"


@dataclass(frozen=True)
class _Edit:
    """What one commit did to one file."""

    commit: str
    old_path: str
    path: str
    old: Entry | None


class History:
    """A commit, and so many generations of its ancestors."""

    def __init__(self, trees: Trees, head: str, generations: int) -> None:
        self.head = head
        self._trees = trees
        self._generations = generations
        limit = [] if generations else ["-n1"]
        listing = trees.git.text("rev-list", "--parents", "--topo-order", "--reverse", *limit, head)
        parents = {line[:40]: line.split()[1:] for line in listing.splitlines()}
        kept, generation = {head}, {head}
        for _ in range(min(generations, len(parents))):
            generation = {parent for commit in generation for parent in parents[commit]} - kept
            kept |= generation
        self._parents = {commit: parents[commit] for commit in parents if commit in kept}
        """Of each commit that is kept. Parents come before their children."""
        self._pack: list[Path] = []

    @property
    def files(self) -> Mapping[str, Entry]:
        """Those of the newest commit."""
        return self._trees.entries(self.head)

    @cached_property
    def versions(self) -> set[tuple[str, Entry]]:
        """Every version of every file in these commits, with its path."""
        earlier = {(edit.old_path, edit.old) for edit in self._edits if edit.old}
        return {*self.files.items(), *earlier}

    def rewritten(self, tree: str, is_replaced: Callable[[str, Entry], bool]) -> "History":
        """Return a history that ends in `tree`, as if it had always had that tree's own files.

        Those are the files that differ from the newest commit's, and all that `is_replaced`.
        No earlier version of them is left, under their name or a former one.
        """
        files = self._trees.entries(tree)
        put = {
            path: entry
            for path, entry in files.items()
            if entry != self.files.get(path) or is_replaced(path, entry)
        }
        gone = {path for path, entry in self.versions if is_replaced(path, entry)}
        gone |= self.files.keys() - files.keys()
        gone |= self._former_names(gone | put.keys(), files)
        found = {(path, entry) for path, entry in self.versions if path in gone or path in put}
        if found == set(put.items()):
            return self
        return History(self._trees, self._import(gone, put), self._generations)

    def with_commit(self, tree: str) -> "History":
        commit = self._trees.commit(tree, self.head, NEUTRAL_MESSAGE)
        return History(self._trees, commit, self._generations + 1)

    def write_repository(self, git_dir: Path, branch: str) -> None:
        """Write a `.git` that has nothing which leads anywhere else."""
        ref = f"refs/heads/{branch or 'main'}"
        git.init(git_dir, head=f"ref: {ref}", config=_CONFIG)
        (git_dir / ref).parent.mkdir(parents=True, exist_ok=True)
        (git_dir / ref).write_text(f"{self.head}\n")
        if cut := self._cut_off():
            (git_dir / "shallow").write_text("".join(f"{commit}\n" for commit in cut))
        self._pack = self._pack or self._packed()
        # Copies and not links, since the agent may write to them.
        for file in self._pack:
            shutil.copyfile(file, git_dir / "objects/pack" / file.name)

    def _cut_off(self) -> list[str]:
        """Return the commits that name a parent which is not here."""
        edges = self._trees.objects.parent / "shallow"
        # Git lists no parents for the edge of a shallow source, though it names some.
        shallow = edges.read_text().split() if edges.exists() else []
        return sorted(
            commit
            for commit, parents in self._parents.items()
            if commit in shallow or not self._parents.keys() >= set(parents)
        )

    def _packed(self) -> list[Path]:
        """Pack into our own objects, so that the change can be taken even if the source goes."""
        commits, folder = "\n".join(self._parents).encode(), self._trees.objects / "pack"
        objects = self._trees.git.run(
            "rev-list", "--objects", "--no-walk", "--stdin", stdin=commits
        )
        quickly = ("-q", "--window=0", "--compression=1")
        name = self._trees.git.text("pack-objects", *quickly, f"{folder}/pack", stdin=objects)
        return list(folder.glob(f"pack-{name}.*"))

    @cached_property
    def _edits(self) -> list[_Edit]:
        """All that happened between two of these commits, newest first."""
        pairs = [pair for pair in self._pairs() if pair[1] in self._parents]
        return list(self._compare(pairs, "-M"))

    def _pairs(self) -> Iterator[tuple[str, str]]:
        for commit in reversed(self._parents):
            yield from ((commit, parent) for parent in self._parents[commit])

    def _compare(self, pairs: Sequence[tuple[str, str]], renames: str) -> Iterator[_Edit]:
        if not pairs:
            return
        lines = "".join(f"{commit} {parent}\n" for commit, parent in pairs).encode()
        listing = self._trees.git.run("diff-tree", "--stdin", "-r", "-z", renames, stdin=lines)
        fields, commit = iter(os.fsdecode(listing).split("\0")[:-1]), ""
        for field in fields:
            if not field.startswith(":"):
                commit = field
                continue
            mode, _, blob, _, status = field[1:].split()
            old_path = next(fields)
            path = next(fields) if status[0] == "R" else old_path
            yield _Edit(commit, old_path, path, None if status == "A" else Entry(mode, blob))

    def _former_names(self, paths: set[str], files: Mapping[str, Entry]) -> set[str]:
        """Return the paths, unused in `files`, from which one of `paths` was moved or copied."""
        names = set(paths)
        for edit in self._edits:
            if edit.path in names and edit.old_path not in files:
                names.add(edit.old_path)
        blobs = {entry.blob for path, entry in self.versions if path in names}
        blobs -= {entry.blob for path, entry in files.items() if path not in paths}
        names.update(path for path, entry in self.versions if entry.blob in blobs)
        return names - files.keys()

    def _only_about(self, paths: set[str]) -> set[str]:
        """Return the commits that changed nothing but `paths`. Their messages tell of these."""
        edits = list(self._edits)
        # A partial clone may lack the trees of a parent that is not kept.
        with suppress(GitError):
            outer = [pair for pair in self._pairs() if pair[1] not in self._parents]
            edits += self._compare(outer, "--no-renames")
        return {e.commit for e in edits} - {e.commit for e in edits if e.path not in paths}

    def _import(self, gone: set[str], put: Mapping[str, Entry]) -> str:
        """Make each commit again with these edits, and return the newest."""
        edits = [b"D " + quoted(path) for path in sorted(gone)]
        edits += [f"M {e.mode} {e.blob} ".encode() + quoted(path) for path, e in put.items()]
        marks = {commit: number for number, commit in enumerate(self._parents, 1)}
        telling = self._only_about(gone | put.keys())
        lines = []
        for commit, raw in self._trees.contents(list(marks)).items():
            header, _, message = raw.partition(b"\n\n")
            if commit in telling:
                message = f"{NEUTRAL_MESSAGE}\n".encode()
            lines += [b"reset refs/yb/new", b"commit refs/yb/new", b"mark :%d" % marks[commit]]
            for role in (b"author", b"committer"):
                person = re.search(_PERSON % role, header)
                lines.append(person[0] if person else _NOBODY % role)
            lines += re.findall(rb"(?m)^encoding .*$", header)
            lines += [b"data %d" % len(message), message]
            parents = [marks[parent] for parent in self._parents[commit] if parent in marks]
            lines += [b"from :%d" % mark for mark in parents[:1]]
            lines += [b"merge :%d" % mark for mark in parents[1:]]
            lines += [b'M 040000 %s ""' % header.split()[1], *edits, b""]
        lines.append(b"get-mark :%d\n" % marks[self.head])
        options = ("--quiet", "--force", "--date-format=raw-permissive")
        return self._trees.git.text("fast-import", *options, stdin=b"\n".join(lines))
