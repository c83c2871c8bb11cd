"""The `.git` that an agent gets: the base commit, and nothing that leads anywhere else."""

import hashlib
import json
import os
import uuid
import zlib
from pathlib import Path

from pytest_youbencha.folders import cache_folder, remove
from pytest_youbencha.workspace import git
from pytest_youbencha.workspace.git import Git

_CONFIG = (
    "\tbare = false\n\tlogallrefupdates = true\n"
    "[user]\n\tname = developer\n\temail = developer@localhost\n[commit]\n\tgpgsign = false\n"
)


def write_repository(
    git_dir: Path, source: Git, base: str, *, head: str, branch: str, history: int
) -> None:
    """`head` is `base`, or the commit on top of it that a start patch made."""
    ref = f"refs/heads/{branch or 'main'}"
    git.init(git_dir, head=f"ref: {ref}", config=_CONFIG)
    (git_dir / ref).parent.mkdir(parents=True, exist_ok=True)
    (git_dir / ref).write_text(f"{head}\n")
    commits, boundary = _ancestry(source, base, history)
    if boundary:
        (git_dir / "shallow").write_text("".join(f"{commit}\n" for commit in boundary))
    packs = git_dir / "objects/pack"
    cached = cache_folder() / "packs" / hashlib.sha256(" ".join(commits).encode()).hexdigest()[:24]
    if not _copy_if_sound(cached, packs):
        listed = "\n".join(commits).encode()
        objects = source.run("rev-list", "--objects", "--no-walk", "--stdin", stdin=listed)
        _pack(source, objects, packs)
        _keep(packs, cached)
    if head != base:
        _pack(source, source.run("rev-list", "--objects", head, f"^{base}"), packs)


def _ancestry(source: Git, base: str, history: int) -> tuple[list[str], list[str]]:
    """The commits within `history` generations of `base`, and those whose parents are cut off."""
    listing = source.text("rev-list", "--parents", *([] if history else ["-n1"]), base)
    parents = {line[:40]: line.split()[1:] for line in listing.splitlines()}
    kept, generation = {base}, {base}
    for _ in range(min(history, len(parents))):
        generation = {parent for commit in generation for parent in parents[commit]} - kept
        kept |= generation
    # A commit with no parents may be the edge of a shallow source, so it is marked as well.
    cut = [c for c in kept if not kept.issuperset(parents[c]) or _is_edge(source, c, parents[c])]
    return sorted(kept), sorted(cut)


def _is_edge(source: Git, commit: str, parents: list[str]) -> bool:
    assert source.git_dir
    shallow = source.git_dir / "shallow"
    return not parents and shallow.exists() and commit in shallow.read_text()


def _pack(source: Git, objects: bytes, into: Path) -> None:
    # Git builds a pack in its own objects folder, which may be on another file system.
    assert source.git_dir
    own = source.git_dir / "objects/pack/out"
    name = source.text(
        "pack-objects", "-q", "--window=0", "--compression=1", str(own), stdin=objects
    )
    for built in own.parent.glob(f"out-{name}.*"):
        _copy(built, into / f"pack-{name}{built.suffix}")
        built.unlink()


def _copy(source: Path, target: Path) -> int:
    """Copy, never link: the agent may write to its own files. Returns a checksum."""
    checksum = 0
    with source.open("rb") as reading, target.open("wb") as writing:
        while chunk := reading.read(1 << 20):
            checksum = zlib.crc32(chunk, checksum)
            writing.write(chunk)
    return checksum


def _copy_if_sound(cached: Path, into: Path) -> bool:
    try:
        checksums = json.loads((cached / "checksums.json").read_bytes())
        if checksums and all(_copy(cached / n, into / n) == c for n, c in checksums.items()):
            return True
    except (OSError, ValueError, AttributeError):
        if not cached.exists():
            return False
    remove(cached)
    for copied in list(into.iterdir()):
        copied.unlink()
    return False


def _keep(packs: Path, cached: Path) -> None:
    draft = cached.with_name(f".{uuid.uuid4().hex}")
    draft.mkdir(parents=True)
    try:
        checksums = {file.name: _copy(file, draft / file.name) for file in packs.iterdir()}
        (draft / "checksums.json").write_text(json.dumps(checksums))
        os.rename(draft, cached)
    except OSError:
        # Another worker was first, or the cache is full; this trial has its copy either way.
        remove(draft)
