"""Finds an agent CLI on PATH, or installs a version of it from npm into the cache."""

import json
import re
import shutil
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from pytest_youbencha.agents.jsonvalue import Json, read_settings
from pytest_youbencha.core.cache import Cache
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError, Failure, TrialError
from pytest_youbencha.core.folders import cache_folder, discard, publishing, remove
from pytest_youbencha.core.trial import Pin
from pytest_youbencha.sandbox.base import Exit
from pytest_youbencha.sandbox.processes.environment import user_environment
from pytest_youbencha.sandbox.processes.process import capture

_VERSION = re.compile(r"\d+\.\d+\.\d+(?:-[0-9A-Za-z]+(?:[.-][0-9A-Za-z]+)*)?")
_TAG_OR_PART = re.compile(r"[A-Za-z][A-Za-z0-9-]*|\d+(\.\d+)?")
_ASK_SECONDS = 120
_CANNOT_START = (126, 127)
_NO_UPDATES = {"COPILOT_AUTO_UPDATE": "false", "npm_config_update_notifier": "false"}
_PLACEHOLDER = re.compile(r"Exec format error|install script")
_started: dict[tuple[Path, int], str] = {}


@dataclass(frozen=True)
class NpmPackage:
    name: str
    """On npm."""
    executable: str
    oldest: str = "0.0.0"
    """An older version lacks an option that every call is given."""
    version_args: tuple[str, ...] = ()
    """With these after `--version`, it tells the version that a call will run."""
    has_install_script: bool = False
    """Its program is a placeholder until that script has run, and npm 12 must be told to run it."""

    @property
    def install_command(self) -> str:
        if self.has_install_script:
            return f"npm install -g --allow-scripts={self.name} {self.name}"
        return f"npm install -g {self.name}"

    def on_path(self, deadline: Deadline, pin: Pin) -> tuple[Path, str | None]:
        """Return the program on PATH and its version. A wrapper may tell none."""
        found = shutil.which(self.executable)
        if not found:
            raise _missing(
                f"'{self.executable}' is not on PATH. Install it: {self.install_command}"
            )
        program = Path(found).absolute()
        key = f"version of {program} on {socket.gethostname()}"
        packaged = self._packaged_version(program)
        if packaged:
            self.require_recent(packaged, f"Update it: {self.install_command}")
            pin(key, lambda: self._require_start(program, deadline))
            return program, packaged
        version = pin(key, lambda: self._told_version(program, deadline))
        # A script that stands in for the CLI may tell any version.
        if version and not _is_script(program):
            self.require_recent(version, f"Update it: {self.install_command}")
        return program, version or None

    def require_recent(self, version: str, remedy: str) -> None:
        if _numbers(version) < _numbers(self.oldest):
            raise _missing(
                f"{self.executable} {version} is too old: it must be {self.oldest} or newer. "
                f"{remedy}"
            )

    def in_cache(self, wanted: str, deadline: Deadline, pin: Pin) -> tuple[Path, str]:
        """Install a version if need be. A tag such as `latest` is looked up once a run."""
        version = re.sub(r"^v(?=\d)", "", wanted.strip())
        if _TAG_OR_PART.fullmatch(version):
            tag = version
            version = pin(f"npm {self.name}@{tag}", lambda: self._look_up(tag, deadline))
        if not _VERSION.fullmatch(version):
            raise ConfigError(f"'{wanted}' is not a version of {self.name}. Write 1.2.3 or latest")
        self.require_recent(version, "Name a newer tool_version")
        folder = Cache.CLIS.path / self.executable / version
        if not self._program_in(folder).exists():
            doing = f"installing {self.name}@{version}"
            with deadline.holding(folder.with_name(f"{version}.lock"), doing):
                self._install_once(version, folder, doing, deadline)
        return self._program_in(folder), version

    def _program_in(self, folder: Path) -> Path:
        return folder / "node_modules" / ".bin" / self.executable

    def _packaged_version(self, program: Path) -> str | None:
        """Return the version in the manifest, if the program is the one that npm installed."""
        for folder in program.resolve().parents[:3]:
            manifest = read_settings(folder / "package.json")
            if manifest["name"].text == self.name:
                return manifest["version"].text or None
        return None

    def _require_start(self, program: Path, deadline: Deadline) -> str:
        """Raise unless the program starts, and return what it said."""
        file = program.resolve()
        if (key := (file, file.stat().st_ctime_ns)) not in _started:
            ended, said = _ask_version(program, self.version_args, deadline)
            if not ended.ok:
                raise self._broken(program, said)
            _started[key] = said
        return _started[key]

    def _told_version(self, program: Path, deadline: Deadline) -> str:
        ended, said = _ask_version(program, self.version_args, deadline)
        if ended.code in _CANNOT_START or (not ended.ok and _PLACEHOLDER.search(said)):
            raise self._broken(program, said)
        return (ended.ok and version_in(said)) or ""

    def _broken(self, program: Path, said: str) -> TrialError:
        cause = f"`{program} --version` gave no version"
        if self.has_install_script and _PLACEHOLDER.search(said):
            return _missing(
                f"{cause}, because its install script has not run. With npm's ignore-scripts off, "
                f"install it again: {self.install_command}"
            )
        return _missing(f"{cause}. Install it again: {self.install_command}\n{_last_lines(said)}")

    def _look_up(self, tag: str, deadline: Deadline) -> str:
        doing = f"looking up {self.name}@{tag}"
        answer = Json.parse(
            _npm(["view", f"{self.name}@{tag}", "version", "--json"], doing, deadline)
        )
        versions = [v.text for v in (answer, *answer) if _VERSION.fullmatch(v.text)]
        if not versions:
            raise _missing(f"npm has no version '{tag}' of {self.name}")
        return max(versions, key=_numbers)

    def _install_once(self, version: str, folder: Path, doing: str, deadline: Deadline) -> None:
        if self._program_in(folder).exists():
            return
        discard(folder)
        # No other install is running, so these are what killed ones left.
        for stale in folder.parent.glob(f".{version}.*.tmp"):
            remove(stale)
        with publishing(folder) as draft:
            manifest = {"private": True, "allowScripts": {self.name: True}}
            (draft / "package.json").write_text(json.dumps(manifest))
            options = ["--prefix", str(draft), "--no-global", "--no-audit", "--no-fund"]
            _npm(
                ["install", *options, "--include=optional", f"{self.name}@{version}"],
                doing,
                deadline,
            )
            ended, said = _ask_version(self._program_in(draft), self.version_args, deadline)
            if not ended.ok:
                raise self._broken(self._program_in(draft), said)


def _ask_version(program: Path, args: Sequence[str], deadline: Deadline) -> tuple[Exit, str]:
    """Run `--version` in an empty folder, since a wrapper may ignore it and set to work."""
    with TemporaryDirectory() as empty:
        ended, out, err = capture(
            [str(program), "--version", *args],
            deadline.within(_ASK_SECONDS),
            cwd=Path(empty),
            env=user_environment() | _NO_UPDATES | {"PWD": empty},
        )
    deadline.require(f"asking {program} for its version")
    return ended, (out or err) if ended.ok else (err or out)


def version_in(text: str) -> str | None:
    # A stand-in may print its events whatever it is asked.
    found = _VERSION.search("\n".join(line for line in text.splitlines() if line[:1] != "{"))
    return found[0] if found else None


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _is_script(program: Path) -> bool:
    with program.open("rb") as file:
        return file.read(2) == b"#!"


def _npm(args: list[str], doing: str, deadline: Deadline) -> str:
    if not shutil.which("npm"):
        raise _missing(f"{doing} needs npm, which is not on PATH. Install Node.js")
    cache_folder().mkdir(parents=True, exist_ok=True)
    env = user_environment() | _NO_UPDATES
    ended, out, err = capture(["npm", *args], deadline, cwd=cache_folder(), env=env)
    deadline.require(doing)
    if not ended.ok:
        raise _missing(f"{doing} failed:\n{_last_lines(err)}")
    return out


def _last_lines(text: str) -> str:
    return "\n".join(text.strip().splitlines()[-10:])


def _missing(message: str) -> TrialError:
    return TrialError(Failure.AGENT_MISSING, message.strip())
