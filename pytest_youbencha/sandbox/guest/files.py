"""File work that must happen inside, where a planted link cannot lead to the host."""

from __future__ import annotations

import os


def place(files: dict[bytes, bytes]) -> None:
    for path, content in files.items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        take_away(path)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)


def take_away(path: bytes) -> None:
    try:
        os.unlink(path)
    except OSError:
        return


def let_git_trust_everyone() -> None:
    """The checkout is the host user's, and older gits take this setting from files only."""
    try:
        with open("/etc/gitconfig", "ab") as settings:
            settings.write(b"\n[safe]\n\tdirectory = *\n")
    except OSError:
        return


def hand_back(folder: str, owner: tuple[int, int]) -> None:
    """Give the host's user what a container's root made, or they could not read or delete it."""
    _give(folder, owner)
    for parent, folders, files in os.walk(folder):
        for name in folders + files:
            _give(os.path.join(parent, name), owner)


def _give(path: str, owner: tuple[int, int]) -> None:
    try:
        if os.lstat(path).st_uid != owner[0]:
            os.lchown(path, *owner)
    except OSError:
        return
