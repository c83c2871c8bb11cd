"""A CLI's own folder in HOME. The user's is never edited: a call that needs other settings or
another login gets a stand-in, and a sandbox gets only what is named."""

from collections.abc import Mapping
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

    def stand_in(
        self, real: Path, scratch: Path, settings: Mapping[str, str], login: Path | None
    ) -> dict[str, str]:
        """Links to the user's files, so that a token that the CLI refreshes is kept.

        Returns the variable that leads the CLI there.
        """
        folder = self._write(scratch, settings)
        links = {entry.name: entry for entry in real.iterdir()} if real.is_dir() else {}
        links |= {self.login: login} if login else {}
        links |= {self.sessions: _kept_sessions(scratch)} if self.sessions else {}
        for name in links.keys() - {*settings, *self.unshared}:
            (folder / name).symlink_to(links[name])
        if not self.moves_home:
            return {self.variable: str(folder)}
        for name in (".env", ".agents"):
            (folder.parent / name).symlink_to(real.parent / name)
        return {self.variable: str(folder.parent)}

    def for_sandbox(
        self, scratch: Path, settings: Mapping[str, str], login: Path | None
    ) -> dict[str, Path]:
        """The files to copy into a fresh HOME."""
        folder = self._write(scratch, settings)
        files = ({self.login: login} if login else {}) | {name: folder / name for name in settings}
        return {f"{self.name}/{name}": path for name, path in files.items()}

    def keeping_sessions(self, scratch: Path, inside: str) -> list[str]:
        """The start of a command that keeps the session files when the fresh HOME goes."""
        if not self.sessions:
            return []
        kept = f"{inside}/{_kept_sessions(scratch).name}"
        return ["sh", "-c", _LINK_IN_HOME, "sh", f"{self.name}/{self.sessions}", kept]

    def sessions_of_call(self, real: Path, scratch: Path) -> Path:
        """Once the call has been set up."""
        kept = scratch / "sessions"
        return kept if kept.exists() or not self.sessions else real / self.sessions

    def clear(self, scratch: Path) -> None:
        """Settings can hold secrets, and the run folder may be uploaded."""
        remove(scratch / "home")

    def _write(self, scratch: Path, settings: Mapping[str, str]) -> Path:
        (scratch / "home").mkdir(mode=0o700)
        folder = scratch / "home" / self.name
        folder.mkdir(parents=True)
        for name, text in settings.items():
            write_atomically(folder / name, text)
        return folder


def _kept_sessions(scratch: Path) -> Path:
    (scratch / "sessions").mkdir(exist_ok=True)
    return scratch / "sessions"
