"""What the adapters of the agent CLIs share: finding the program, its login, and a judge's role."""

import os
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from pytest_youbencha.agents.base import AgentConfig, Job
from pytest_youbencha.agents.credentials import Credentials, secrets_in
from pytest_youbencha.agents.definitions import find_definition
from pytest_youbencha.agents.install import Package
from pytest_youbencha.agents.jsonvalue import read_settings
from pytest_youbencha.agents.process import Launch, ProcessAgent
from pytest_youbencha.deadline import Deadline
from pytest_youbencha.errors import ConfigError, Failure, shown, unknown
from pytest_youbencha.redaction import is_secret
from pytest_youbencha.results.prices import has_rates
from pytest_youbencha.results.transcript import AgentResult, Fault
from pytest_youbencha.sandbox.base import Access
from pytest_youbencha.settings import key_error
from pytest_youbencha.trial import Pin, Rates

MaxTurns = Annotated[int | None, Field(gt=0, description="Stop after this many model replies.")]
ProjectDoc = Annotated[
    Literal["default", "none"],
    Field(description="'none' runs without AGENTS.md, CLAUDE.md and the like."),
]

_WITHOUT = {
    "max_turns": "this agent has no turn limit. Remove this key; 'timeout' limits any agent",
    "project_doc": "this agent cannot be told to ignore its instruction files. Remove this key, "
    "and delete those files in a pre-execution hook",
}
_LINK_IN_HOME = 'mkdir -p "$HOME/${1%/*}" && ln -sfn "$2" "$HOME/$1" && shift 2 && exec "$@"'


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
    home_files: Mapping[str, Path] = field(default_factory=dict)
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
    home_variable: ClassVar[str]
    home_name: ClassVar[str]
    """The CLI's folder, relative to HOME, unless `home_variable` moves it."""
    login_name: ClassVar[str]
    """The login file in that folder."""
    sessions_name: ClassVar[str | None] = None
    """A folder in it that the parser needs, to be kept when a sandbox's HOME is not."""
    login_command: ClassVar[str]
    efforts: ClassVar[tuple[str, ...]] = ()
    """Given for a CLI that would ignore any other value."""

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
        moved = self.environment.get(self.home_variable)
        return Path(moved).absolute() if moved else Path.home() / self.home_name

    def accepted_credentials(self) -> Sequence[str]:
        """The variables that apply to the provider in use."""
        return self.credential_variables

    def credentials(self) -> Credentials:
        names, file = self.accepted_credentials(), self.home / self.login_name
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
        for file in (self.home / self.login_name, self.credentials().file):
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
        result = super().run(job)
        result.model = result.model or self.model
        if result.fault and result.fault.kind is Failure.LOGIN:
            result.fault = Fault(Failure.LOGIN, f"{result.fault.message}\n{self._login_hint(job)}")
        return result

    def launch(self, job: Job) -> Launch:
        call, chosen = self.call(job), self.credentials()
        argv = [job.sandbox.inside(self.program), *call.args, *self.config.args]
        if not job.sandbox.isolated:
            unset = [name for name in (*chosen.withheld, *call.unset) if name in self.environment]
            options = [word for name in unset if name not in call.env for word in ("-u", name)]
            env = {**self._home_for_chosen_file(job), **call.env}
            return Launch(
                ["env", *options, *argv] if options else argv, env, stdin=call.stdin, cwd=call.cwd
            )
        if self.sessions_name:
            kept = job.sandbox.inside(self.sessions(job))
            argv = [
                "sh",
                "-c",
                _LINK_IN_HOME,
                "sh",
                f"{self.home_name}/{self.sessions_name}",
                kept,
                *argv,
            ]
        access = Access(
            programs=(self.program,),
            hosts=tuple(dict.fromkeys([*self.hosts(), *call.hosts])),
            variables=(*chosen.variables, *self._settings()),
            home_files={**self.login_files(), **call.home_files},
        )
        return Launch(argv, call.env, access, call.stdin, call.cwd)

    def login_files(self) -> dict[str, Path]:
        """What a sandbox's HOME needs of the login."""
        file = self.credentials().file
        return {f"{self.home_name}/{self.login_name}": file} if file else {}

    def sessions(self, job: Job) -> Path:
        """Where the CLI's session files are found on the host."""
        kept = job.scratch / "sessions"
        kept.mkdir(exist_ok=True)
        return kept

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

    @property
    def other_login_file(self) -> Path | None:
        """The login file that the user chose, unless it is the one that the CLI reads anyway."""
        file = self.credentials().file
        return file if file and file.resolve() != (self.home / self.login_name).resolve() else None

    def _home_for_chosen_file(self, job: Job) -> dict[str, str]:
        return self.use_login_file(file, job) if (file := self.other_login_file) else {}

    def use_login_file(self, file: Path, job: Job) -> dict[str, str]:
        """The variables that make the CLI on the host read this file."""
        home = job.scratch / "home"
        link_entries(self.home, home, leave_out=(self.login_name,))
        # A link, so that a token that the CLI refreshes is kept.
        (home / self.login_name).symlink_to(file)
        return {self.home_variable: str(home)}

    def _login_hint(self, job: Job) -> str:
        if login := self.login():
            return f"The login in use is {login}."
        ways = f"Set {' or '.join(self.accepted_credentials())}, or run `{self.login_command}`."
        keychain = " A login in the system's keychain does not reach a sandbox."
        return ways + (keychain if job.sandbox.isolated else "")


def option(name: str, value: object) -> list[str]:
    """Joined with `=`, so that a value that starts with a dash stays a value."""
    return [] if value is None or value == "" else [f"{name}={value}"]


def folder_options(name: str, job: Job) -> list[str]:
    return [f"{name}={job.sandbox.inside(folder)}" for folder in job.writable]


def link_entries(source: Path, target: Path, leave_out: Sequence[str]) -> None:
    """Make `target` stand in for the folder `source`, less some entries."""
    target.mkdir(parents=True, mode=0o700)
    for entry in source.iterdir() if source.is_dir() else ():
        if entry.name not in leave_out:
            (target / entry.name).symlink_to(entry)


def _tokens_in(file: Path) -> list[str]:
    return list(secrets_in(read_settings(file).value))
