"""What the adapters of the agent CLIs share: finding the program, its login, and a judge's role."""

import os
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from pytest_youbencha.agents.base import AgentConfig, Job
from pytest_youbencha.agents.cli_folder import CliFolder
from pytest_youbencha.agents.credentials import Credentials, secrets_in
from pytest_youbencha.agents.definitions import find_definition
from pytest_youbencha.agents.install import Package
from pytest_youbencha.agents.jsonvalue import read_settings
from pytest_youbencha.agents.process import Launch, ProcessAgent
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError, Failure, shown, unknown
from pytest_youbencha.core.redaction import is_secret
from pytest_youbencha.core.settings import key_error
from pytest_youbencha.core.trial import Pin, Rates
from pytest_youbencha.results.prices import has_rates
from pytest_youbencha.results.transcript import AgentResult, Fault
from pytest_youbencha.sandbox.base import Access

MaxTurns = Annotated[int | None, Field(gt=0, description="Stop after this many model replies.")]
ProjectDoc = Annotated[
    Literal["default", "none"],
    Field(description="'none' runs without AGENTS.md, CLAUDE.md and the like."),
]

_HEADER_VALUE = re.compile(r"[: ]([^\s:,]{16,})(?=,|$)", re.MULTILINE)
_WITHOUT = {
    "max_turns": "this agent has no turn limit. Remove this key; 'timeout' limits any agent",
    "project_doc": "this agent cannot be told to ignore its instruction files. Remove this key, "
    "and delete those files in a pre-execution hook",
}


class CliConfig(AgentConfig):
    args: list[str] = Field(default_factory=list, description="Added to the CLI's command line.")

    @model_validator(mode="before")
    @classmethod
    def _refuse_what_it_lacks(cls, data: Any) -> Any:
        """Ignoring one of these would run another experiment than the one that was written."""
        for key, message in _WITHOUT.items():
            if isinstance(data, Mapping) and key in data and key not in cls.model_fields:
                raise key_error(key, message)
        return data


@dataclass(frozen=True)
class Call:
    """An adapter's part of a launch."""

    args: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    unset: Sequence[str] = ()
    settings: Mapping[str, str] = field(default_factory=dict)
    """Files of the CLI's folder, by name, with the text that they have for this call."""
    hosts: Sequence[str] = ()
    """Besides those of the model."""
    cwd: Path | None = None
    stdin: str | None = None


class CliAgent(ProcessAgent):
    can_judge = True
    config: CliConfig

    executable: ClassVar[str]
    npm_package: ClassVar[str]
    credential_variables: ClassVar[tuple[str, ...]]
    """The one that wins comes first."""
    setting_variables: ClassVar[tuple[str, ...]] = ()
    """Patterns for the variables that say how to reach the model. They enter a sandbox."""
    folder: ClassVar[CliFolder]
    login_command: ClassVar[str]
    efforts: ClassVar[tuple[str, ...]] = ()
    """Given for a CLI that would ignore any other value."""

    _unversioned: Sequence[Path] = ()

    @abstractmethod
    def call(self, job: Job) -> Call: ...

    @abstractmethod
    def hosts(self) -> list[str]:
        """The hosts of the model's API and of the login."""

    def get_ready(self, folder: Path, deadline: Deadline, pin: Pin) -> None:
        if self.efforts and self.effort and self.effort not in self.efforts:
            raise ConfigError(unknown(f"{self.name} effort", self.effort, self.efforts))
        self.credentials()
        package = Package(self.npm_package, self.executable)
        if self.spec.version:
            self.program, self.version = package.in_cache(self.spec.version, deadline, pin)
        else:
            self.program, self.version = package.on_path(deadline, pin)
            self._unversioned = [] if self.version else [self.program]

    def identity_files(self) -> list[Path]:
        """A program that tells no version is known by its content."""
        return list(self._unversioned)

    @cached_property
    def model(self) -> str | None:
        return self.spec.model and self.variables.expand(self.spec.model)

    @cached_property
    def effort(self) -> str | None:
        return self.spec.effort and self.variables.expand(self.spec.effort)

    @property
    def environment(self) -> dict[str, str]:
        """What the CLI would see on the host. An empty variable counts as unset."""
        given = {**os.environ, **self.variables.expand_all(self.spec.env)}
        return {name: value for name, value in given.items() if value}

    @property
    def home(self) -> Path:
        """The user's own folder for this CLI."""
        return self.folder.path(self.environment)

    @property
    def default_login_file(self) -> Path:
        return self.home / self.folder.login

    def accepted_credentials(self) -> Sequence[str]:
        """The variables that apply to the provider in use."""
        return self.credential_variables

    def credentials(self) -> Credentials:
        names, file = self.accepted_credentials(), self.default_login_file
        return Credentials.choose(self.spec, names, file, self.environment)

    def login(self) -> str | None:
        """Which login it sees, never the secret. One in the system's keychain is not seen."""
        chosen = self.credentials()
        if chosen.variables:
            return f"${chosen.variables[0]}"
        return shown(chosen.file) if chosen.file and any(_tokens_in(chosen.file)) else None

    def secrets(self) -> list[str]:
        env, names = self.environment, (*self.credential_variables, *self.accepted_credentials())
        found = [env[name] for name in names if name in env]
        found += [env[name] for name in self._settings() if is_secret(name, env[name])]
        for headers in (env[name] for name in self._settings() if name.endswith("_HEADERS")):
            found += _HEADER_VALUE.findall(headers.replace("\\n", "\n"))
        for file in (self.default_login_file, self.credentials().file):
            found += _tokens_in(file) if file else []
        return found

    def can_be_priced(self, rates: Rates) -> bool:
        return has_rates(self.model, rates)

    def run(self, job: Job) -> AgentResult:
        if job.read_only and self.spec.agent_name:
            name = self.variables.expand(self.spec.agent_name)
            definition = find_definition(name, job.tree, self.definition_folders)
            self.model = self.model or definition.model
            job = replace(job, prompt=f"{definition.instructions}\n\n{job.prompt}")
        try:
            result = super().run(job)
        finally:
            self.folder.clear(job.scratch)
        result.model = result.model or self.model
        if result.fault and result.fault.kind is Failure.LOGIN:
            result.fault = Fault(Failure.LOGIN, f"{result.fault.message}\n{self._login_hint(job)}")
        return result

    def launch(self, job: Job) -> Launch:
        call = self.call(job)
        argv = [job.sandbox.inside(self.program), *call.args, *self.config.args]
        launch = Launch(argv, call.env, stdin=call.stdin, cwd=call.cwd)
        return (self._in_sandbox if job.sandbox.isolated else self._on_host)(launch, call, job)

    def _on_host(self, launch: Launch, call: Call, job: Job) -> Launch:
        env, login = dict(call.env), self.login_file()
        if call.settings or (login and login.resolve() != self.default_login_file.resolve()):
            env |= self.folder.stand_in(self.home, job.scratch, call.settings, login)
        unset = {*self.credentials().withheld, *call.unset} & (self.environment.keys() - env.keys())
        start = ["env", *(f"-u{name}" for name in sorted(unset))] if unset else []
        return replace(launch, argv=[*start, *launch.argv], env=env)

    def _in_sandbox(self, launch: Launch, call: Call, job: Job) -> Launch:
        start = self.folder.keeping_sessions(job.scratch, job.sandbox.inside(job.scratch))
        access = Access(
            programs=(self.program,),
            hosts=tuple(dict.fromkeys([*self.hosts(), *call.hosts])),
            variables=(*self.credentials().variables, *self._settings()),
            home_files=self.folder.for_sandbox(job.scratch, call.settings, self.login_file()),
        )
        return replace(launch, argv=[*start, *launch.argv], access=access)

    def login_file(self) -> Path | None:
        """The file to put where the CLI looks for its login."""
        return self.credentials().file

    def named_agent(self, job: Job) -> str | None:
        """For the CLI's own option. A judge gets the definition in its prompt."""
        name = self.spec.agent_name
        return self.variables.expand(name) if name and not job.read_only else None

    def _settings(self) -> list[str]:
        credentials = {*self.credential_variables, *self.accepted_credentials()}
        return [
            name
            for name in self.environment
            if name not in credentials and any(fnmatchcase(name, p) for p in self.setting_variables)
        ]

    def _login_hint(self, job: Job) -> str:
        if login := self.login():
            return f"The login in use is {login}."
        ways = f"Set {' or '.join(self.accepted_credentials())}, or run `{self.login_command}`."
        keychain = " A login in the system's keychain does not reach a sandbox."
        return ways + (keychain if job.sandbox.isolated else "")


def option(name: str, value: object) -> list[str]:
    """Two words, as the CLIs' manuals write it and as users' wrapper scripts look for it."""
    text = "" if value is None else str(value)
    if text.startswith("-"):
        return [f"{name}={text}"]
    return [name, text] if text else []


def folder_options(name: str, job: Job) -> list[str]:
    return [word for folder in job.writable for word in option(name, job.sandbox.inside(folder))]


def _tokens_in(file: Path) -> list[str]:
    return list(secrets_in(read_settings(file).value))
