"""Which login a CLI is given, and the secrets in it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pytest_youbencha.core.errors import ConfigError, Failure, TrialError, unknown
from pytest_youbencha.core.trial import AgentSpec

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


def secrets_in(value: Any, secret: bool = False) -> Iterator[str]:
    """The tokens in a login or settings file. Short values, such as `Bearer`, are not tokens."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            if not _NAMES_A_VARIABLE.match(name):
                yield from secrets_in(item, secret or bool(_SECRET_FIELD.search(name)))
    elif isinstance(value, str) and secret and len(value) >= _SHORTEST_TOKEN:
        yield value
        yield value.removeprefix("Bearer ")


def host_of(url: str) -> str:
    """A base URL as an entry of `Access.hosts`."""
    try:
        parts = urlsplit(url.strip())
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
    except (ValueError, KeyError):
        port = None
    if not port or not parts.hostname:
        shown = url.rpartition("@")[2]
        raise ConfigError(f"the agent's base URL '{shown}' is not like https://host/path")
    return f"[{parts.hostname}]:{port}" if ":" in parts.hostname else f"{parts.hostname}:{port}"
