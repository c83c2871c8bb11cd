"""Repositories for benchmarks: generated from a seed, or a real one by path."""

import os
import random
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.repos import git

_FILES_IN_A_FOLDER = 20
_FOLDERS_IN_A_FOLDER = 10
_WORDS = """
    self value result index count name path item error config return if for in not None True
    data text line file open read write check parse load save total first last other found
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Repository:
    path: Path
    base: str
    fix: str
    """A child of `base`, which serves as the reference."""

    @property
    def files(self) -> int:
        return git(self.path, "ls-tree", "-r", "-z", self.base).count("\0")

    @property
    def suite_keys(self) -> dict[str, object]:
        reference = {"expected_source": "commit", "expected": self.fix}
        return {"repo": str(self.path), "commit": self.base, **reference}

    def patch(self) -> bytes:
        return os.fsencode(git(self.path, "diff", "--binary", self.base, self.fix))


def source_text(rng: random.Random, size: int) -> str:
    """About `size` characters that compress and repeat much as code does."""
    lines, written = [], 0
    while written < size:
        words = rng.choices(_WORDS, k=rng.randint(2, 7))
        lines.append(f"{'    ' * rng.randrange(3)}{' '.join(words)}({rng.randrange(1000)})\n")
        written += len(lines[-1])
    return "".join(lines)


def edited(rng: random.Random, text: str, edits: int) -> str:
    """`text` with this many lines rewritten, spread from its start to its end."""
    lines = text.splitlines(keepends=True)
    for number in range(edits):
        lines[number * (len(lines) - 1) // max(1, edits - 1)] = source_text(rng, 1)
    return "".join(lines)


def generated(path: Path, files: int, size: int = 4000) -> Repository:
    """`files` files of `size` characters, and a fix that edits three of them."""
    rng = random.Random(files)
    pool = source_text(rng, 100 * size)
    base = {}
    for number in range(files):
        start = rng.randrange(len(pool) - size)
        base[_name(number)] = f"# file {number}\n{pool[start : start + size]}\n"
    fix = {name: edited(rng, base[name], 3) for name in rng.sample(sorted(base), min(3, files))}
    return committed(path, base, fix)


def committed(path: Path, base: dict[str, str], fix: dict[str, str]) -> Repository:
    """A bare repository of two commits, packed as a clone is."""
    path.mkdir(parents=True)
    git(path, "init", "-q", "--bare", "-b", "main")
    stream = b"".join(_commit(files) for files in (base, fix))
    git(path, "-c", "fastimport.unpackLimit=0", "fast-import", "--quiet", stdin=stream)
    return real(path)


def real(path: Path) -> Repository:
    """The newest commit that is no merge is taken as the fix."""
    fix = git(path, "rev-list", "--no-merges", "-n1", "HEAD").strip()
    return Repository(path.absolute(), git(path, "rev-parse", f"{fix}^").strip(), fix)


def read_tree(repository: Repository, commit: str, into: Path) -> None:
    """The least that it takes to write a commit's files."""
    into.mkdir(parents=True)
    dot_git = repository.path / ".git"
    env = {
        "PATH": os.environ["PATH"],
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_DIR": str(dot_git if dot_git.exists() else repository.path),
        "GIT_WORK_TREE": str(into),
        "GIT_INDEX_FILE": f"{into}.index",
    }
    subprocess.run(["git", "read-tree", "--reset", "-u", commit], cwd=into, env=env, check=True)


def _name(number: int) -> str:
    folder, parts = number // _FILES_IN_A_FOLDER, []
    while folder:
        folder, digit = divmod(folder, _FOLDERS_IN_A_FOLDER)
        parts.append(f"package{digit}/")
    return f"src/{''.join(reversed(parts))}module{number}.py"


def _commit(files: dict[str, str]) -> bytes:
    head = b"commit refs/heads/main\ncommitter test <test@localhost> 0 +0000\ndata 6\nChange\n"
    return head + b"".join(
        b"M 100644 inline %s\ndata %d\n%s\n" % (name.encode(), len(data), data)
        for name, data in ((name, text.encode()) for name, text in files.items())
    )
