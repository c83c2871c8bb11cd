"""How a CLI is logged in for one setup: its credentials, their hosts and their secrets."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import urlsplit

from pytest_youbencha.agents.cli_folder import CliFolder
from pytest_youbencha.agents.jsonvalue import read_settings, read_text
from pytest_youbencha.agents.subscription import Subscription
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError, Failure, TrialError, shown, unknown
from pytest_youbencha.core.redaction import is_secret
from pytest_youbencha.core.trial import AgentSpec, SandboxSpec
from pytest_youbencha.core.variables import Variables

_HEADER_VALUE = re.compile(r"[: ]([^\s:,]{16,})(?=,|$)", re.MULTILINE)
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export +)?(\w+) *= *(?:"([^"]*)"|'([^']*)'|([^\s#]*))""", re.MULTILINE
)

RunCli = Callable[[Sequence[str]], object]
"""Runs the CLI on the host with these arguments, as the user would."""
_SECRET_FIELD = re.compile(
    r"token|key|secret|password|^(access|refresh|authorization)$|headers$", re.IGNORECASE
)
_NAMES_A_VARIABLE = re.compile(r"env_|keyring|keyb", re.IGNORECASE)
_SHORTEST_TOKEN = 16


@dataclass(frozen=True)
class Credentials:
    variables: tuple[str, ...] = ()
    """Those that are set and meant to be used, the one that wins first."""
    file: Path | None = None
    withheld: tuple[str, ...] = ()
    """Variables that would win over the login that the user chose."""

    @classmethod
    def choose(
        cls, spec: AgentSpec, names: Sequence[str], default_file: Path, env: Mapping[str, str]
    ) -> "Credentials":
        present = tuple(name for name in names if env.get(name))
        if chosen := spec.credential_env:
            if chosen not in names:
                raise ConfigError(unknown(f"{spec.type} credential variable", chosen, names))
            if chosen not in present:
                raise TrialError(
                    Failure.LOGIN, f"{chosen} was chosen for {spec.type} but is not set"
                )
            return cls((chosen,), withheld=tuple(name for name in present if name != chosen))
        if spec.credential_file:
            file = spec.credential_file.expanduser().absolute()
            if not file.is_file():
                raise TrialError(
                    Failure.LOGIN, f"{file} was chosen for {spec.type} but is not there"
                )
            return cls(file=file, withheld=present)
        return cls(present, default_file if not present and default_file.is_file() else None)


class Login(ABC):
    """It reads the variables and files that the CLI would read in the user's own terminal."""

    credential_variables: ClassVar[tuple[str, ...]]
    """The one that wins comes first."""
    setting_variables: ClassVar[tuple[str, ...]] = ()
    """Patterns for the variables that say how to reach the model. They enter a sandbox."""
    folder: ClassVar[CliFolder]
    command: ClassVar[str]
    """What a user runs to log in."""

    def __init__(self, spec: AgentSpec, variables: Variables) -> None:
        self.spec = spec
        self._variables = variables

    @abstractmethod
    def hosts(self) -> list[str]:
        """Return the hosts that the CLI sends this login to."""

    @property
    def exported(self) -> dict[str, str]:
        """The variables that the CLI is started with. An empty one counts as unset."""
        given = {**os.environ, **self._variables.expand_all(self.spec.env)}
        return {name: value for name, value in given.items() if value}

    @property
    def environment(self) -> dict[str, str]:
        """The exported variables, with those that the CLI takes from the user's files."""
        return self.exported

    @property
    def home(self) -> Path:
        """The user's own folder for this CLI."""
        return self.folder.path(self.exported)

    @property
    def default_file(self) -> Path:
        return self.home / self.folder.login

    def accepted_variables(self) -> Sequence[str]:
        """Return the credential variables that apply to the provider in use."""
        return self.credential_variables

    def credentials(self) -> Credentials:
        names = self.accepted_variables()
        return Credentials.choose(self.spec, names, self.default_file, self.environment)

    def subscriptions(self) -> list[Subscription]:
        """Return the logins in use whose refresh token works only once."""
        return []

    def private_copy(self) -> str | None:
        """Return what a private folder gets in place of the login file: no refresh token."""
        return None

    def key_files(self) -> dict[str, Path]:
        """Return a cloud's key files, by the variable that names each."""
        return {}

    def from_keychain(self, deadline: Deadline, run_cli: RunCli) -> dict[str, str]:
        """Return the variables that bring into a sandbox a login that only the host can read.

        Raises `Failure.LOGIN` if there is such a login and it cannot be brought in.
        """
        return {}

    def why_not_in(self, sandbox: SandboxSpec) -> str | None:
        """Say why a login that may work in the terminal cannot enter, and what to do."""
        return None

    def is_passed_in(self, name: str, sandbox: SandboxSpec) -> bool:
        """Whether a variable is set, and the user has asked that it enter the sandbox."""
        named = (*sandbox.pass_env, *self.spec.env, *self.spec.required_env)
        return name in named and name in self.exported

    def settings(self) -> list[str]:
        """Return the names of the setting variables that are set."""
        credentials = {*self.credential_variables, *self.accepted_variables()}
        return [
            name
            for name in self.environment
            if name not in credentials and any(fnmatchcase(name, p) for p in self.setting_variables)
        ]

    def source(self) -> str | None:
        """Say where the login comes from, never the secret. The keychain is not seen."""
        chosen = self.credentials()
        if chosen.variables:
            return f"${chosen.variables[0]}"
        for file in (*self.key_files().values(), chosen.file):
            if file and tokens_in(file):
                return shown(file)
        return None

    def account(self) -> str | None:
        """Who is logged in, where the CLI's files say so."""
        return None

    def secrets(self) -> list[str]:
        env, names = self.environment, (*self.credential_variables, *self.accepted_variables())
        found = [given[name] for given in (self.exported, env) for name in names if name in given]
        for name in self.settings():
            if is_secret(name, env[name]):
                found.append(env[name])
            if name.endswith("_HEADERS"):
                found += _HEADER_VALUE.findall(env[name].replace("\\n", "\n"))
        for file in (self.default_file, self.credentials().file, *self.key_files().values()):
            if file:
                found += tokens_in(file)
        return list(dict.fromkeys(found))

    def ways_to_log_in(self) -> str:
        return f"Set {' or '.join(self.accepted_variables())}, or run `{self.command}`"


def tokens_in(file: Path) -> list[str]:
    return list(secrets_in(read_settings(file).value))


def read_dotenv(path: Path) -> dict[str, str]:
    """Read the variables of a `.env` file that a CLI loads by itself."""
    pairs = _ASSIGNMENT.findall(read_text(path))
    return {name: "".join(value) for name, *value in pairs if any(value)}


def secrets_in(value: Any, secret: bool = False) -> Iterator[str]:
    """Yield the tokens in a login or settings file. A short value such as `Bearer` is none."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            if not _NAMES_A_VARIABLE.match(name):
                yield from secrets_in(item, secret or bool(_SECRET_FIELD.search(name)))
    elif isinstance(value, str) and secret and len(value) >= _SHORTEST_TOKEN:
        yield value
        yield value.removeprefix("Bearer ")


def host_of(url: str) -> str:
    """Return a base URL as an entry of `Access.hosts`."""
    try:
        parts = urlsplit(url.strip())
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
    except (ValueError, KeyError):
        port = None
    if not port or not parts.hostname:
        shown = url.rpartition("@")[2]
        raise ConfigError(f"the agent's base URL '{shown}' is not like https://host/path")
    return f"[{parts.hostname}]:{port}" if ":" in parts.hostname else f"{parts.hostname}:{port}"
