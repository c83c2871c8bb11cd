"""What the adapters of the agent CLIs share: starting the program, on the host or in a sandbox."""

import re
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from pytest_youbencha.agents.base import AgentConfig, Job
from pytest_youbencha.agents.cli_folder import (
    clear_private_home,
    mirror,
    private_home,
    write_private,
)
from pytest_youbencha.agents.definitions import find_definition
from pytest_youbencha.agents.install import NpmPackage, version_in
from pytest_youbencha.agents.jsonvalue import read_document
from pytest_youbencha.agents.login import Login
from pytest_youbencha.agents.mcp import McpServers, StartCheck, servers_copied_in
from pytest_youbencha.agents.process import Launch, ProcessAgent
from pytest_youbencha.agents.subscription import Subscription
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import ConfigError, Failure, TrialError, unknown
from pytest_youbencha.core.folders import data_folder
from pytest_youbencha.core.redaction import is_secret
from pytest_youbencha.core.settings import key_error
from pytest_youbencha.core.trial import Pin, Rates, SandboxSpec
from pytest_youbencha.core.usage import Usage
from pytest_youbencha.core.words import some
from pytest_youbencha.results.prices import are_different_models, has_rates
from pytest_youbencha.results.transcript import AgentResult, Fault
from pytest_youbencha.sandbox.base import Access, Exit, discard
from pytest_youbencha.sandbox.network.hosts import HostRule, is_forge
from pytest_youbencha.sandbox.processes.environment import user_environment
from pytest_youbencha.sandbox.processes.output import Lines, tee
from pytest_youbencha.sandbox.processes.process import capture

MaxTurns = Annotated[int | None, Field(gt=0, description="Stop after this many model replies.")]
ProjectDoc = Annotated[
    Literal["default", "none"],
    Field(description="'none' runs without AGENTS.md, CLAUDE.md and the like."),
]

FIRST_REQUEST_REFUSED = "the model's context could not hold the first request"

_RENEWAL_SECONDS = 90
_MODEL_NOISE = re.compile(r"^.*/|\[.*\]$|[-@](\d{8}|\d{4}-\d\d-\d\d|latest)\b")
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
    shared: Sequence[str] | None = None
    """Without a sandbox, the only entries of the user's folder that it sees. None is all."""
    hidden: Sequence[str] = ()
    """Without a sandbox, paths in the user's HOME that it must not find."""
    home_files: Mapping[str, Path] = field(default_factory=dict)
    """Files outside the CLI's folder for a sandbox's HOME."""
    hosts: Sequence[str] = ()
    """Besides those of the model."""
    cwd: Path | None = None
    stdin: str | None = None


class CliAgent(ProcessAgent):
    can_judge = True
    has_unknown_needs = False
    config: CliConfig

    package: ClassVar[NpmPackage]
    login_kind: ClassVar[type[Login]]
    efforts: ClassVar[tuple[str, ...]] = ()
    """Given for a CLI that would ignore any other value."""
    mcp_files: ClassVar[tuple[str, ...]] = ()
    """The files of a checkout in which the CLI finds MCP servers."""
    fail_fast: ClassVar[tuple[tuple[str, str], ...]] = ()
    """Variables that shorten the CLI's own retries, for a test of the connection."""

    mcp_servers = McpServers()
    _unversioned: Sequence[Path] = ()
    _start_check: StartCheck | None = None
    _keychain_login: Mapping[str, str] = MappingProxyType({})

    @abstractmethod
    def call(self, job: Job) -> Call: ...

    def failed_servers(self, line: str) -> Iterable[tuple[str, str]]:
        """Yield the MCP servers that a line of output says did not start, with the reason."""
        return ()

    def warnings(self, result: AgentResult) -> list[str]:
        """How the call differed from what the setup asked for."""
        if result.model and not result.fault and self._is_another_name(result.model):
            return [f"{self.name} was asked for {self.model}, but {result.model} answered."]
        return []

    def require_asked_model(self, served: str) -> None:
        """Raise if the CLI uses another model than the setup's, which would get its verdicts.

        A name that the price table lacks may be a gateway's own name for the same model.
        """
        if self._is_another_name(served) and are_different_models(self.model or "", served):
            cause = f"{self.name} uses {served} in place of {self.model}"
            raise TrialError(Failure.MODEL, f"{cause}. Name that model, or one that it serves")

    def _is_another_name(self, served: str) -> bool:
        asked = self.model or ""
        return _names_one_model(asked) and _plain(asked) != _plain(served)

    def why_outdated(self, output: Path, sandbox: SandboxSpec) -> str | None:
        """Recognize a call that release 1.1.0 scored although its first request was refused."""
        log = read_document(output.with_name("youbencha.log.json"), output.parent)
        replied = any(message["role"].text == "assistant" for message in log["messages"])
        if log["execution"]["status"].text == "success" and not replied:
            return FIRST_REQUEST_REFUSED if log["execution"]["exit_code"].value else None
        return None

    def get_ready(self, folder: Path, deadline: Deadline, pin: Pin) -> None:
        if self.efforts and self.effort and self.effort not in self.efforts:
            raise ConfigError(unknown(f"{self.name} effort", self.effort, self.efforts))
        self.login.credentials()
        self.mcp_servers = McpServers(self.variant, folder, self.variables)
        if self.spec.version:
            self.program, self.version = self.package.in_cache(self.spec.version, deadline, pin)
        else:
            self.program, self.version = self.package.on_path(deadline, pin)
            self._unversioned = [] if self.version else [self.program]

    def require_login(self, sandbox: SandboxSpec, deadline: Deadline) -> None:
        if sandbox.backend == "none":
            return
        if cause := self.login.why_not_in(sandbox):
            raise TrialError(Failure.LOGIN, cause)
        if not self._read_keychain(deadline):
            for subscription in self.login.subscriptions():
                subscription.require_usable()

    def _read_keychain(self, deadline: Deadline) -> dict[str, str]:
        def run_cli(args: Sequence[str]) -> None:
            # Two renewals at once would spend one refresh token twice.
            lock = data_folder() / "logins" / f"{self.name}.lock"
            with deadline.holding(lock, "waiting for the login to be renewed"):
                argv = [str(self.program), *args]
                capture(argv, Deadline(_RENEWAL_SECONDS), cwd=lock.parent, env=user_environment())

        return self.login.from_keychain(deadline, run_cli)

    def identity_files(self) -> list[Path]:
        """Return the program if it tells no version, so that its content stands for one."""
        return list(self._unversioned)

    @cached_property
    def login(self) -> Login:
        return self.login_kind(replace(self.spec, model=self.model), self.variables)

    @cached_property
    def model(self) -> str | None:
        return self.spec.model and self.variables.expand(self.spec.model)

    @cached_property
    def effort(self) -> str | None:
        return self.spec.effort and self.variables.expand(self.spec.effort)

    def named_agent(self, job: Job) -> str | None:
        """Return the name for the CLI's option. A judge gets the definition in its prompt."""
        name = self.spec.agent_name
        return self.variables.expand(name) if name and not job.read_only else None

    def required_servers(self, job: Job) -> list[str]:
        """Return the variant's MCP servers. Without one of them no trial counts."""
        copied = servers_copied_in(self.variant, self.mcp_files, job.tree) if self.variant else []
        return [*self.mcp_servers.names, *copied]

    def secrets(self) -> list[str]:
        from_keychain = [v for name, v in self._keychain_login.items() if is_secret(name, v)]
        return [*self.login.secrets(), *self.mcp_servers.secrets(), *from_keychain]

    def can_be_priced(self, rates: Rates) -> bool:
        return has_rates(self.model, rates)

    def run(self, job: Job) -> AgentResult:
        if job.read_only and self.spec.agent_name:
            name = self.variables.expand(self.spec.agent_name)
            definition = find_definition(name, job.tree, self.definition_folders)
            self.model = self.model or definition.model
            job = replace(job, prompt=f"{definition.instructions}\n\n{job.prompt}")
        denied_before = job.sandbox.refused_hosts()
        tokens: list[str] = []
        try:
            tokens = self._renew_login(job)
            if not job.read_only:
                self._start_check = StartCheck(self.required_servers(job), self.failed_servers)
            version = self._version_inside(job)
            self.before_launch(job)
            result = super().run(job)
            result.version = version
        except TrialError as error:
            # The agent has not started, so it has used nothing.
            result = AgentResult(usage=Usage({}), fault=Fault(error.kind, error.message))
        finally:
            clear_private_home(job.scratch)
        result.model = result.model or self.model
        result.fault = result.fault or self._model_fault(result)
        result.warnings += self.warnings(result)
        if self._start_check:
            self._start_check.add_failures_to(result)
        if result.fault and result.fault.kind is Failure.LOGIN:
            result.fault = self._login_fault(result.fault, tokens, job)
        if result.fault and result.fault.quota:
            # A CLI that waits for its quota until the time is over was not slow.
            result.timed_out = False
        _name_denied_hosts(result, job.sandbox.refused_hosts() - denied_before)
        return result

    def _model_fault(self, result: AgentResult) -> Fault | None:
        """Return a fault if the setup's model did none of the work."""
        used = [name for name, tokens in (result.usage.by_model or {}).items() if tokens.total]
        try:
            if result.model and all(map(self._is_another_name, used)):
                self.require_asked_model(result.model)
        except TrialError as error:
            return Fault(error.kind, error.message)
        return None

    def before_launch(self, job: Job) -> None:
        """Raise if the call could not count. Nothing has been paid yet."""

    def ask(self, call: Call, job: Job) -> tuple[Exit, str]:
        """Run one of the CLI's free commands where the agent will run, and return its stdout."""
        stdout = bytearray()
        watch = Lines(self._start_check or discard)
        launch = replace(self._launch_of(call, job), stdin="\n")
        command = self._command(launch, job, stdout=tee(stdout.extend, watch), stderr=watch)
        try:
            ended = job.sandbox.run(command, job.deadline)
        finally:
            clear_private_home(job.scratch)
        job.deadline.require(f"running `{self.package.executable} {' '.join(call.args)}`")
        return ended, stdout.decode(errors="replace")

    def launch(self, job: Job) -> Launch:
        call = self.call(job)
        launch = self._launch_of(replace(call, args=[*call.args, *self.config.args]), job)
        return replace(launch, on_line=self._start_check)

    def _launch_of(self, call: Call, job: Job) -> Launch:
        argv = [job.sandbox.inside(self.program), *call.args]
        launch = Launch(argv, call.env, stdin=call.stdin, cwd=call.cwd)
        if job.sandbox.confines:
            return self._in_sandbox(launch, call, job)
        return self._on_host(launch, call, job)

    def _version_inside(self, job: Job) -> str | None:
        """Return the version of the image's own CLI, where the host's cannot run."""
        if job.sandbox.runs_host_programs:
            return None
        package = self.package
        ended, said = self.ask(Call(["--version", *package.version_args]), job)
        remedy = f"Add this to the Dockerfile: RUN {package.install_command}"
        version = version_in(said) if ended.ok else None
        if not version:
            cause = f"the image has no {package.executable} that tells its version. {remedy}"
            raise TrialError(Failure.AGENT_MISSING, cause)
        package.require_recent(version, remedy)
        if self.spec.version and version != self.version:
            cause = f"the image has {package.executable} {version}. {remedy}@{self.version}"
            raise TrialError(Failure.AGENT_MISSING, cause)
        return version

    def _on_host(self, launch: Launch, call: Call, job: Job) -> Launch:
        login, env = self.login, dict(call.env)
        chosen, hidden = login.credentials(), set(call.hidden)
        is_elsewhere = chosen.file and chosen.file.resolve() != login.default_file.resolve()
        if call.settings or call.shared is not None or is_elsewhere:
            files = self._private_files(call)
            env |= login.folder.stand_in(login.home, job.scratch, files, chosen.file, call.shared)
            hidden.add(login.folder.name)
        elif call.hidden:
            env[login.folder.variable] = str(login.home)
        if call.hidden:
            mirror(Path.home(), private_home(job.scratch), hidden)
            env["HOME"] = str(private_home(job.scratch))
        unset = {*chosen.withheld, *call.unset} & (login.exported.keys() - env.keys())
        start = ["env", *(f"-u{name}" for name in sorted(unset))] if unset else []
        return replace(launch, argv=[*start, *launch.argv], env=env)

    def _in_sandbox(self, launch: Launch, call: Call, job: Job) -> Launch:
        login, inside = self.login, job.sandbox.inside
        chosen, key_files = login.credentials(), login.key_files()
        names = (*chosen.variables, *login.settings())
        values = login.environment
        env = {name: values[name] for name in names} | dict(self._keychain_login)
        env |= {name: inside(file) for name, file in key_files.items()}
        home_files = login.folder.for_sandbox(job.scratch, self._private_files(call), chosen.file)
        access = Access(
            readable=(*key_files.values(), *self.mcp_servers.files),
            programs=(self.program,),
            hosts=tuple(dict.fromkeys([*login.hosts(), *call.hosts, *self.mcp_servers.hosts])),
            variables=names,
            home_files={**home_files, **call.home_files},
        )
        start = login.folder.keeping_sessions(job.scratch, inside(job.scratch))
        return replace(launch, argv=[*start, *launch.argv], env=env | dict(call.env), access=access)

    def _private_files(self, call: Call) -> dict[str, str]:
        copy = self.login.private_copy()
        return ({self.login.folder.login: copy} if copy else {}) | dict(call.settings)

    def _renew_login(self, job: Job) -> list[str]:
        """Refresh the subscriptions, and return the access tokens that the call starts with."""
        if job.sandbox.confines:
            self._keychain_login = self._read_keychain(job.deadline)
            job.redactor.add(self.secrets())
        if self._keychain_login:
            return []
        has_own_file = not (job.sandbox.confines or self.spec.credential_file or self.variant)
        tokens = []
        for subscription in self.login.subscriptions():
            # Claude Code's own folder on macOS may hold an old file beside the keychain's login.
            if subscription.obstacle and not (job.sandbox.confines or self.spec.credential_file):
                continue
            subscription.require_usable()
            try:
                subscription.keep_fresh(partial(self._refresh, subscription), job.deadline)
                tokens.append(subscription.access_token)
            except TrialError as error:
                # With the user's own folder the CLI may know of another login, as in a terminal.
                if error.kind is not Failure.LOGIN or not has_own_file:
                    raise
            finally:
                job.redactor.add(self.secrets())
        return tokens

    def _refresh(self, subscription: Subscription, home: Path) -> str:
        login = self.login
        env = user_environment() | login.environment | login.folder.variable_for(home)
        for name in (*login.credential_variables, *login.accepted_variables()):
            env.pop(name, None)
        env |= {**subscription.renewal_env, "PWD": str(home)}
        argv = [str(self.program), *subscription.renewal_args]
        _, _, stderr = capture(argv, Deadline(_RENEWAL_SECONDS), cwd=home, env=env)
        return "\n".join(stderr.strip().splitlines()[-3:])

    def _login_fault(self, fault: Fault, tokens: list[str], job: Job) -> Fault:
        for subscription in self.login.subscriptions() if tokens else ():
            if subscription.seconds_left <= 0 or subscription.access_token not in tokens:
                cause = "it ran out, or was renewed elsewhere, while the agent worked"
                return Fault(Failure.TOKEN_EXPIRED, f"{cause}: {fault.message}")
        if self._keychain_login:
            with suppress(TrialError):
                if self._read_keychain(job.deadline) != self._keychain_login:
                    cause = "it was renewed elsewhere while the agent worked"
                    return Fault(Failure.TOKEN_EXPIRED, f"{cause}: {fault.message}")
            hint = "The login in use is the one that the CLI finds in your terminal."
        elif source := self.login.source():
            hint = f"The login in use is {source}."
        else:
            hint = f"{self.login.ways_to_log_in()}."
        return Fault(Failure.LOGIN, f"{fault.message}\n{hint}")


def option(name: str, value: object) -> list[str]:
    """Two words, as the CLIs' manuals write it and as users' wrapper scripts look for it."""
    text = "" if value is None else str(value)
    if text.startswith("-"):
        return [f"{name}={text}"]
    return [name, text] if text else []


def folder_options(name: str, job: Job) -> list[str]:
    return [word for folder in job.writable for word in option(name, job.sandbox.inside(folder))]


def private_file(name: str, text: str, job: Job) -> str:
    """Write a file that may hold a secret, and return the path at which the CLI finds it."""
    return job.sandbox.inside(write_private(job.scratch, name, text))


def _names_one_model(name: str) -> bool:
    """Whether a name is no alias, such as `sonnet`, that leaves the choice to the CLI."""
    return bool(re.search(r"\d", _plain(name))) and not name.startswith(("auto", "arn:"))


def _plain(model: str) -> str:
    return _MODEL_NOISE.sub("", model.lower()).replace(".", "-")


def _name_denied_hosts(result: AgentResult, denied: Collection[str]) -> None:
    """Add the refused hosts to a fault, since a CLI only says that it cannot connect."""
    denied = [host for host in denied if not is_forge(HostRule.parse(host))]
    if not denied:
        return
    note = f"The sandbox refused {some(denied)}. If the CLI needs that, add it to allow_hosts."
    replied = any(message["role"] == "assistant" for message in result.messages)
    if result.fault:
        result.fault = replace(result.fault, message=f"{result.fault.message}\n{note}")
    elif result.timed_out and not replied:
        result.fault = Fault(Failure.SERVER, f"the model never replied. {note}")
