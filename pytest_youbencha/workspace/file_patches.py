"""Makes and reads patches of a user's own files, and leaves those files as they are."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_youbencha.core.errors import ConfigError, Place, shown
from pytest_youbencha.core.folders import is_real_folder, remove
from pytest_youbencha.workspace.git import Git, GitError
from pytest_youbencha.workspace.patches import read_patch, readings
from pytest_youbencha.workspace.project_files import patched_paths


def patch_of(edits: Mapping[Path, bytes | None], root: Path) -> bytes:
    """Return a patch that `git apply` takes in `root`. None deletes a file, link or folder."""
    names = {path.relative_to(root): content for path, content in edits.items()}
    with _copied(root, names) as (git, folder):
        git.run("add", "--all", "--force")
        before = git.text("write-tree")
        for name, content in names.items():
            if content is None:
                remove(folder / name)
            else:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
        git.run("add", "--all", "--force")
        return git.run("diff", "--cached", "--binary", "--no-renames", before)


def edits_in(patch: Path, root: Path) -> dict[Path, bytes | None]:
    """Return what a patch would make of each file that it touches in `root`."""
    if not patch.is_file():
        raise ConfigError("there is no such file. Make one with `git diff`", Place(patch))
    # If `root` lay inside another repository, git would pass over every file of the patch there.
    with _copied(root, ()) as (_, empty):
        names = sorted(set(map(Path, patched_paths(empty, patch))))
    if not names or any(name.is_absolute() or ".." in name.parts for name in names):
        cause = f"is no patch of files in {shown(root)}. Make one with `git diff`"
        raise ConfigError(cause, Place(patch))
    with _copied(root, names) as (git, folder):
        for text, options in readings(read_patch(patch)):
            with suppress(GitError):
                git.run("apply", "--whitespace=nowarn", *options, stdin=text)
                break
        else:
            cause = f"does not apply to the files in {shown(root)}. Make it again from those"
            raise ConfigError(cause, Place(patch))
        edits: dict[Path, bytes | None] = {}
        for name in names:
            if (folder / name).is_symlink():
                raise ConfigError(f"it makes {name} a link, which cannot be tested", Place(patch))
            real = (root / name).parent.resolve() / name.name
            edits[real] = (folder / name).read_bytes() if (folder / name).is_file() else None
        return edits


@contextmanager
def _copied(root: Path, names: Iterable[Path]) -> Iterator[tuple[Git, Path]]:
    """Yield a new repository with those of the files that exist."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if is_real_folder(root / name):
                shutil.copytree(root / name, folder / name, symlinks=True, dirs_exist_ok=True)
            elif os.path.lexists(root / name):
                shutil.copy(root / name, folder / name, follow_symlinks=False)
        git = Git(None, folder)
        git.run("init", "--quiet")
        yield git, folder
