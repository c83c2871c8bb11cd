"""Tidies up after a sandbox without mounts whose pytest was killed.

Such a sandbox has folders in /tmp, and one of them holds the tree while a command runs. Its record
lies in the cache, since a command could forge one in /tmp.
"""

import fcntl
import json
import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pytest_youbencha.core.cache import Cache
from pytest_youbencha.core.folders import is_real_folder, remove


@contextmanager
def recorded(name: str, folders: Collection[Path], tree: Path, workspace: Path) -> Iterator[None]:
    """Keep a locked record of a sandbox's folders, and of where it moves `tree` to."""
    path = Cache.SANDBOXES.path / name
    about = {"folders": list(map(str, folders)), "tree": str(tree), "workspace": str(workspace)}
    with ExitStack() as held:
        # A cache that cannot be written is reported when a trial starts.
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            record = held.enter_context(path.open("w"))
            held.callback(remove, path)
            fcntl.flock(record, fcntl.LOCK_EX)
            record.write(json.dumps(about | {"host": os.uname().nodename}))
            record.flush()
        yield


def tidy_up() -> None:
    """Put back the tree of each killed sandbox, and remove its folders."""
    for path in Cache.SANDBOXES.path.glob("*"):
        # A record is locked while its sandbox lives, and empty before that.
        with suppress(OSError, ValueError), path.open() as record:
            fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
            about = json.load(record)
            if about["host"] != os.uname().nodename:
                continue
            tree, workspace = Path(about["tree"]), Path(about["workspace"])
            if is_real_folder(workspace) and tree.parent.is_dir() and not is_real_folder(tree):
                move_tree(workspace, tree)
            for folder in about["folders"]:
                remove(Path(folder))
            path.unlink()


def move_tree(tree: Path, to: Path) -> None:
    """Rename a tree onto the link that leads to it, and leave a link in its place."""
    # A folder must be writable to get another parent, and the agent may have changed that.
    tree.chmod(tree.stat().st_mode | 0o700)
    to.unlink(missing_ok=True)
    tree.rename(to)
    tree.symlink_to(to)
