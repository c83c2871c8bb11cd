"""A CLI's own folder in HOME, and private stand-ins for it.

A call that needs other settings or another login gets a private folder, and a sandbox gets only
what is named.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_youbencha.core.folders import remove, write_atomically

_LINK_IN_HOME = 'mkdir -p "$HOME/${1%/*}" && ln -sfn "$2" "$HOME/$1" && shift 2 && exec "$@"'


@dataclass(frozen=True)
class CliFolder:
    name: str
    """Relative to HOME."""
    variable: str
    """Moves the folder."""
    login: str
    """The login file in it."""
    sessions: str | None = None
    """The folder in it whose files the parser reads."""
    moves_home: bool = False
    """`variable` names the folder's parent."""
    unshared: tuple[str, ...] = ()
    """Entries that a stand-in makes anew."""

    def path(self, env: Mapping[str, str]) -> Path:
        if moved := env.get(self.variable):
            return Path(moved, self.name if self.moves_home else "").absolute()
        return Path.home() / self.name

    def variable_for(self, home: Path) -> dict[str, str]:
        """Leads the CLI to its folder in a private HOME."""
        return {self.variable: str(home if self.moves_home else home / self.name)}

    def stand_in(
        self,
        real: Path,
        scratch: Path,
        files: Mapping[str, str],
        login: Path | None,
        only: Collection[str] | None,
    ) -> dict[str, str]:
        """Make a folder of `files` and of links to the user's other entries, or to `only` these.

        Returns the variable that leads the CLI there.
        """
        folder = self._write(scratch, files)
        links = {name: real / name for name in only or () if (real / name).exists()}
        if login:
            links[self.login] = login
        if self.sessions:
            links[self.sessions] = _kept_sessions(scratch)
        for name in links.keys() - files.keys():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).symlink_to(links[name])
        if only is None:
            mirror(real, folder, {*files, *links, *self.unshared})
        if self.moves_home:
            for name in (".env", ".agents") if only is None else (".env",):
                (folder.parent / name).symlink_to(real.parent / name)
        return self.variable_for(private_home(scratch))

    def for_sandbox(
        self, scratch: Path, files: Mapping[str, str], login: Path | None
    ) -> dict[str, Path]:
        """Return the files to copy into a fresh HOME."""
        folder = self._write(scratch, files)
        sources = ({self.login: login} if login else {}) | {name: folder / name for name in files}
        return {f"{self.name}/{name}": path for name, path in sources.items()}

    def keeping_sessions(self, scratch: Path, inside: str) -> list[str]:
        """Return the start of a command that keeps the session files when its HOME goes."""
        if not self.sessions:
            return []
        kept = f"{inside}/{_kept_sessions(scratch).name}"
        return ["sh", "-c", _LINK_IN_HOME, "sh", f"{self.name}/{self.sessions}", kept]

    def sessions_of_call(self, real: Path, scratch: Path) -> Path:
        """Once the call has been set up."""
        kept = scratch / "sessions"
        return kept if kept.exists() or not self.sessions else real / self.sessions

    def _write(self, scratch: Path, files: Mapping[str, str]) -> Path:
        folder = private_home(scratch) / self.name
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            write_atomically(folder / name, text)
        return folder


def private_home(scratch: Path) -> Path:
    """Return the folder for what may hold a secret. It is removed when the call ends."""
    (scratch / "home").mkdir(mode=0o700, exist_ok=True)
    return scratch / "home"


def write_private(scratch: Path, name: str, text: str) -> Path:
    path = private_home(scratch) / ".youbencha-call" / name
    write_atomically(path, text)
    return path


def clear_private_home(scratch: Path) -> None:
    remove(scratch / "home")


def mirror(real: Path, copy: Path, left_out: Collection[str]) -> None:
    """Fill `copy` with links to what `real` holds, but for the relative paths in `left_out`."""
    copy.mkdir(parents=True, exist_ok=True)
    for entry in real.iterdir() if real.is_dir() else ():
        if entry.name in left_out:
            continue
        start = f"{entry.name}/"
        if inner := [path.removeprefix(start) for path in left_out if path.startswith(start)]:
            mirror(entry, copy / entry.name, inner)
        else:
            (copy / entry.name).symlink_to(entry)


def _kept_sessions(scratch: Path) -> Path:
    (scratch / "sessions").mkdir(exist_ok=True)
    return scratch / "sessions"
