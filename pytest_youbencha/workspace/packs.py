"""The objects of a base commit and its `history`, packed once and then copied from the cache."""

import hashlib
import json
import os
import tempfile
import uuid
import zlib
from contextlib import suppress
from pathlib import Path

from pytest_youbencha.core.folders import cache_folder, remove
from pytest_youbencha.workspace.run_folder import remove_unused
from pytest_youbencha.workspace.trees import Trees

_CHECKSUMS = "checksums.json"


def add_base(git_dir: Path, trees: Trees, base: str, history: int) -> None:
    """Give a new repository `base` and `history` generations of its ancestors."""
    edges = trees.objects.parent / "shallow"
    shallow = edges.read_text().split() if edges.exists() else []
    key = hashlib.sha256(f"{base} {history} {history and shallow}".encode()).hexdigest()
    cached = cache_folder() / "packs" / key[:24]
    if not _copy_if_sound(cached, git_dir):
        commits, cut = _ancestry(trees, base, history, shallow)
        if cut:
            (git_dir / "shallow").write_text("".join(f"{commit}\n" for commit in cut))
        add_objects(git_dir, trees, "--no-walk", *commits)
        _keep(git_dir, cached)
    # The change can then be taken whatever happens to the source while the agent works.
    with suppress(OSError):
        for file in sorted((cached / "objects/pack").iterdir(), reverse=True):
            os.link(file, trees.objects / "pack" / file.name)


def add_objects(git_dir: Path, trees: Trees, option: str, *revisions: str) -> None:
    listed = "\n".join(revisions).encode()
    objects = trees.git.run("rev-list", "--objects", option, "--stdin", stdin=listed)
    # Git builds a pack in its own objects folder, which may be on another file system.
    with tempfile.TemporaryDirectory(dir=trees.objects.parent) as near:
        quickly = ("-q", "--window=0", "--compression=1")
        trees.git.run("pack-objects", *quickly, f"{near}/pack", stdin=objects)
        for built in Path(near).iterdir():
            _copy(built, git_dir / "objects/pack" / built.name)


def _ancestry(
    trees: Trees, base: str, history: int, shallow: list[str]
) -> tuple[list[str], list[str]]:
    """The commits within `history` generations of `base`, and those whose parents are cut off."""
    listing = trees.git.text("rev-list", "--parents", *([] if history else ["-n1"]), base)
    parents = {line[:40]: line.split()[1:] for line in listing.splitlines()}
    kept, generation = {base}, {base}
    for _ in range(min(history, len(parents))):
        generation = {parent for commit in generation for parent in parents[commit]} - kept
        kept |= generation
    # Git lists no parents for the edge of a shallow source, though it names some.
    cut = [commit for commit in kept if commit in shallow or not kept.issuperset(parents[commit])]
    return sorted(kept), sorted(cut)


def _copy(source: Path, target: Path) -> int:
    """Copy, never link: the agent may write to its own files. Returns a checksum."""
    checksum = 0
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as reading, target.open("wb") as writing:
        while chunk := reading.read(1 << 16):
            checksum = zlib.crc32(chunk, checksum)
            writing.write(chunk)
    return checksum


def _copy_if_sound(cached: Path, git_dir: Path) -> bool:
    if not cached.exists():
        return False
    with suppress(OSError, ValueError, AttributeError):
        checksums = json.loads((cached / _CHECKSUMS).read_bytes())
        if checksums and all(_copy(cached / n, git_dir / n) == c for n, c in checksums.items()):
            os.utime(cached)
            return True
    for copied in _files(git_dir):
        (git_dir / copied).unlink()
    # Another worker may be clearing it too.
    with suppress(OSError):
        remove(cached)
    return False


def _keep(git_dir: Path, cached: Path) -> None:
    remove_unused(cached.parent)
    draft = cached.with_name(f".{uuid.uuid4().hex}")
    try:
        checksums = {name: _copy(git_dir / name, draft / name) for name in _files(git_dir)}
        (draft / _CHECKSUMS).write_text(json.dumps(checksums))
        os.rename(draft, cached)
    except OSError:
        # Another worker was first, or the cache is full; this trial has its copy either way.
        remove(draft)


def _files(git_dir: Path) -> list[str]:
    found = (*git_dir.glob("objects/pack/*"), *git_dir.glob("shallow"))
    return [str(file.relative_to(git_dir)) for file in found]
