"""The `environment` key of a suite, a BERBench Task and a BERBench Project."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pytest_youbencha.core.errors import unknown
from pytest_youbencha.core.settings import OneOrMany, StrictSettings, Timeout, key_error
from pytest_youbencha.core.trial import EnvironmentSpec, ServiceSpec
from pytest_youbencha.sandbox.network.hosts import HostRule


def _shell_code(text: str) -> str:
    if not text.strip():
        raise ValueError("this command is empty. Write one, or remove the entry")
    return text


def _in_checkout(text: str) -> str:
    path = PurePosixPath(text.strip().replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or not text.strip():
        raise ValueError(f"'{text}' must be a path inside the repository, from its root")
    return str(path)


def _python_version(text: str) -> str:
    if not re.fullmatch(r"3\.\d{1,2}", text.strip()):
        raise ValueError(f"'{text}' is not a version of Python 3. Write it like \"3.11\"")
    return text.strip()


def _variable_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", text, re.ASCII):
        raise ValueError(f"'{text}' cannot be the name of a variable")
    if text == "PATH":
        raise ValueError("PATH cannot be set here. Put programs into $ENVIRONMENT_DIR/bin")
    return text


def _host(text: str) -> str:
    """Unlike an agent, a build may reach a code forge."""
    return str(HostRule.parse(text))


_RepositoryPath = Annotated[str, AfterValidator(_in_checkout)]
_ShellCode = Annotated[str, AfterValidator(_shell_code)]
_Variables = dict[Annotated[str, AfterValidator(_variable_name)], str]

_KNOWN_SERVICES = ("postgres", "mysql", "mariadb", "redis")


class ServiceConfig(StrictSettings):
    start: _ShellCode = Field(description="Shell code that runs the server, as on $PORT.")
    ready: _ShellCode = Field(description="Shell code that succeeds once the server answers.")
    env: _Variables = Field({}, description="Variables that lead to it. They may use ${PORT}.")


def _service_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w-]*", text, re.ASCII):
        raise ValueError(f"'{text}' cannot be a service's name. Use letters, digits, - and _")
    return text


def _by_name(value: Any) -> Any:
    """Turn a name, or a list of names and mappings, into one mapping."""
    if isinstance(value, Mapping):
        return value
    services: dict[str, Any] = {}
    for entry in value if isinstance(value, list) else [value]:
        services |= entry if isinstance(entry, Mapping) else {str(entry): None}
    return services


def _known_or_described(services: dict[str, Any]) -> dict[str, Any]:
    by_name = [name for name, service in services.items() if service is None]
    for name in by_name:
        if name not in _KNOWN_SERVICES:
            raise ValueError(
                f"{unknown('service', name, _KNOWN_SERVICES)}\n"
                f"For any other, write {name}: {{start: CODE, ready: CODE}}"
            )
    if {"mysql", "mariadb"} <= set(by_name):
        raise ValueError("'mysql' and 'mariadb' are the same service. Remove one")
    return services


class _NamesOrKeys:
    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        entry = [{"enum": list(_KNOWN_SERVICES)}, handler(schema)]
        return {"anyOf": [*entry, {"type": "array", "items": {"anyOf": entry}}]}


_Services = Annotated[
    dict[Annotated[str, AfterValidator(_service_name)], ServiceConfig | None],
    BeforeValidator(_by_name),
    AfterValidator(_known_or_described),
    _NamesOrKeys(),
]


class EnvironmentConfig(StrictSettings):
    auto: bool = Field(False, description="Work out a recipe from the commit's own files.")
    setup: OneOrMany[_ShellCode] = Field(
        [], description="Shell code, run once in a checkout of the base commit."
    )
    build: OneOrMany[_ShellCode] = Field(
        [],
        description="Shell code, run in each tree before its tests, or `none`.",
    )
    services: _Services = Field(
        {}, description="Servers that the agent and each run of the tests get afresh."
    )
    inputs: OneOrMany[_RepositoryPath] = Field(
        [], description="The files that decide whether a built one can be used again."
    )
    python: Annotated[str, AfterValidator(_python_version)] | None = Field(
        None, description="Make .venv with this version of Python, such as 3.11."
    )
    folder: _RepositoryPath | None = Field(
        None, description="The package that `auto` is for, in a repository with several."
    )
    extras: OneOrMany[str] = Field(
        [], description="Python extras, groups and requirements files that `auto` installs too."
    )
    env: _Variables = Field(
        {}, description="Variables for the build, hooks, agent, judges and tests."
    )
    allow_hosts: OneOrMany[Annotated[str, AfterValidator(_host)]] = Field(
        [], description="What a build in a sandbox may reach besides package indexes."
    )
    timeout: Timeout = Field(1_800_000, description="For the build.")

    @model_validator(mode="after")
    def _has_something_to_build(self) -> Self:
        if self.folder and not self.auto:
            raise key_error("folder", "this is for 'auto: true'. In 'setup', write `cd` instead")
        if self.extras and not self.auto:
            raise key_error("extras", "this is for 'auto: true'. Install them in 'setup' instead")
        if not self._builds and self.model_fields_set - {"auto"}:
            raise ValueError("this builds nothing. Add 'auto: true', or commands under 'setup'")
        return self

    @property
    def _builds(self) -> bool:
        return bool(self.auto or self.setup or self.python or self.build or self.services)

    def spec(self) -> EnvironmentSpec | None:
        """None for `environment: none`."""
        if not self._builds:
            return None
        return EnvironmentSpec(
            auto=self.auto,
            setup=tuple(map(str, self.setup)),
            inputs=tuple(self.inputs),
            python=self.python,
            folder=self.folder,
            extras=tuple(map(str, self.extras)),
            env={str(name): str(value) for name, value in self.env.items()},
            allow_hosts=tuple(self.allow_hosts),
            timeout_s=self.timeout / 1000,
            # Any command takes the place of the automatic builds of Node packages.
            build=tuple("true" if code == "none" else str(code) for code in self.build),
            services=tuple(_service(name, keys) for name, keys in self.services.items()),
        )


def _service(name: str, keys: ServiceConfig | None) -> ServiceSpec:
    if keys is None:
        return ServiceSpec(str(name))
    return ServiceSpec(str(name), str(keys.start), str(keys.ready), dict(keys.env))


def _from_word(value: Any) -> Any:
    if isinstance(value, Mapping | EnvironmentConfig):
        return value
    if isinstance(value, str) and value.strip().lower() in ("auto", "none"):
        return {"auto": value.strip().lower() == "auto"}
    raise ValueError(
        "write 'auto', 'none', or keys such as 'setup'. An agent's variables go under its 'env'"
    )


class _WordOrKeys:
    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        return {"anyOf": [{"enum": ["auto", "none"]}, handler(schema)]}


EnvironmentKey = Annotated[EnvironmentConfig, BeforeValidator(_from_word), _WordOrKeys()]
"""The type of the key: `auto`, `none`, or a mapping."""
