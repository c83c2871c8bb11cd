"""The user that commands are in bubblewrap: the same ids, and a HOME with nothing of theirs."""

import os
import pwd
import shutil
from pathlib import Path

from pytest_youbencha.sandbox import toolchains
from pytest_youbencha.sandbox.backends.box import OWN
from pytest_youbencha.sandbox.backends.bubblewrap.mounts import TMP

HOME = OWN / "home"


def variables() -> dict[str, str]:
    user = _user_name()
    own = {"HOME": str(HOME), "USER": user, "LOGNAME": user, "TMPDIR": str(TMP)}
    return toolchains.toolchain_variables() | own


def arguments(home: Path, shown: Path) -> list[str]:
    """Bubblewrap's, after furnishing `home` if no command has had it yet."""
    users = shown / "passwd"
    if not users.exists():
        _furnish(home)
        users.write_bytes(_users())
    # Java and ssh take the home folder from the list of users, not from HOME.
    listed = os.path.isfile("/etc/passwd") and not os.path.islink("/etc/passwd")
    return ["--bind", str(home), str(HOME), *(["--ro-bind", str(users), "/etc/passwd"] * listed)]


def _furnish(home: Path) -> None:
    for name in toolchains.VERSION_FILES:
        if os.path.isfile(Path.home() / name):
            shutil.copyfile(Path.home() / name, home / name)
    for site in toolchains.user_sites():
        own = home / site.relative_to(Path.home())
        own.mkdir(parents=True, exist_ok=True)
        (own / "host.pth").write_text(f"{site}\n")


def _user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return "developer"


def _users() -> bytes:
    """The first entry for an id wins."""
    own = f"{_user_name()}:x:{os.getuid()}:{os.getgid()}::{HOME}:/bin/sh\n".encode()
    return own + (Path("/etc/passwd").read_bytes() if os.path.isfile("/etc/passwd") else b"")
