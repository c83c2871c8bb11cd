"""Lets commands make files and folders in the host's /tmp, and see none of those that are there.

A Landlock rule on /tmp would hold for all that lies in it. But a rule sticks to its file when that
is renamed. So each command is granted some spare files and folders, and when it makes a name in
/tmp, the harness moves a spare there.
"""

import errno
import os
import threading
from pathlib import Path

from pytest_youbencha.core.folders import remove
from pytest_youbencha.sandbox.backends.landlock.seccomp import Call
from pytest_youbencha.sandbox.backends.unmounted import TMP

_SPARE_FILES, _SPARE_FOLDERS = 192, 64
_UMASK = 0o022
_AT_REMOVEDIR = 0x200
_POSITIONS = {
    **dict.fromkeys(("open", "creat", "mkdir", "unlink", "rmdir", "rename"), (None, 0)),
    **dict.fromkeys(("openat", "mkdirat", "unlinkat", "renameat", "renameat2"), (0, 1)),
}
"""Of each call's folder and name. Its further arguments follow the name."""
CALLS = list(_POSITIONS)


class SharedTmp:
    def __init__(self, spares: Path) -> None:
        spares.mkdir()
        self._files = [spares / f"file-{number}" for number in range(_SPARE_FILES)]
        self._folders = [spares / f"folder-{number}" for number in range(_SPARE_FOLDERS)]
        for file in self._files:
            file.touch()
        for folder in self._folders:
            folder.mkdir()
        self._made: set[str] = set()
        self._lock = threading.Lock()

    def grants(self) -> list[Path]:
        """Return what a command that starts now must be able to write."""
        with self._lock:
            return [*self._files, *self._folders, *map(Path, self._made)]

    def owns(self, path: str) -> bool:
        return any(f"{path}/".startswith(f"{made}/") for made in tuple(self._made))

    def adopt(self, path: str) -> bool:
        """Count a socket that is about to be bound as the sandbox's, if it is new in /tmp."""
        with self._lock:
            if _is_free(path):
                self._made.add(path)
            return path in self._made

    def remove_all(self) -> None:
        for path in self._made:
            remove(Path(path))

    def answer(self, call: Call) -> None:
        """Carry out a call that makes, moves or removes a name in /tmp, and pass any other on."""
        folder, name = _POSITIONS[call.name]
        try:
            path = call.path(folder, name, follow=False)
        except OSError:
            call.go_on()
            return
        following = call.arguments[name + 1 :]
        with self._lock:
            if call.name.startswith("rename"):
                new = (None, 1) if folder is None else (2, 3)
                self._rename(call, path, call.path(*new, follow=False))
            elif call.name.startswith("open") and _is_free(path):
                self._create(call, path, call.integer(name + 1), following[1])
            elif call.name == "creat" and _is_free(path):
                self._create(call, path, os.O_WRONLY, following[0])
            elif call.name.startswith("mkdir") and _is_free(path):
                _take(self._folders).rename(path)
                self._made.add(path)
                os.chmod(path, following[0] & 0o777 & ~_UMASK)
                call.finish()
            elif call.name.startswith(("unlink", "rmdir")) and path in self._made:
                if call.name == "rmdir" or (folder is not None and following[0] & _AT_REMOVEDIR):
                    os.rmdir(path)
                else:
                    os.unlink(path)
                self._made.remove(path)
                call.finish()
            else:
                call.go_on()

    def _create(self, call: Call, path: str, flags: int, mode: int) -> None:
        spare = _take(self._files)
        # Unlike a rename, a link never replaces what another process has just made.
        os.link(spare, path)
        spare.unlink()
        self._made.add(path)
        fd = os.open(path, flags & (os.O_ACCMODE | os.O_APPEND) | os.O_NOFOLLOW)
        try:
            os.fchmod(fd, mode & 0o777 & ~_UMASK)
            call.finish_with(fd, flags)
        finally:
            os.close(fd)

    def _rename(self, call: Call, old: str, new: str) -> None:
        may_replace = call.name != "renameat2" or not call.integer(4)
        if old in self._made and (_is_free(new) or (new in self._made and may_replace)):
            os.rename(old, new)
            self._made.remove(old)
            self._made.add(new)
            call.finish()
        elif old in self._made or new in self._made or _is_free(new):
            # Programs then copy, as they do where /tmp is another file system.
            call.finish(errno.EXDEV)
        else:
            call.go_on()


def _is_free(path: str) -> bool:
    return os.path.dirname(path) == str(TMP) and not os.path.lexists(path)


def _take(spares: list[Path]) -> Path:
    if not spares:
        raise OSError(errno.EDQUOT, "no spare is left")
    return spares.pop()
