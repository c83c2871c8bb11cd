"""The keys of a youBencha suite."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SkipValidation,
    StringConstraints,
    WithJsonSchema,
    model_validator,
)

from pytest_youbencha.core.settings import (
    ExistingFile,
    Fraction,
    OneOrMany,
    Settings,
    Size,
    StrictSettings,
    Timeout,
    key_error,
)
from pytest_youbencha.core.trial import SandboxChoice, slug
from pytest_youbencha.environments.config import EnvironmentKey
from pytest_youbencha.sandbox.network.hosts import check_allowed_host
from pytest_youbencha.workspace.change import check_glob

_ACTIVE_MARKERS = """
    allow_hosts anyio asyncio benchmark block_network dependency depends disable_socket django_db
    enable_socket filterwarnings flaky forked freeze_time limit_leaks limit_memory no_cover order
    parametrize random_order repeat run skip skipif timeout trio tryfirst trylast usefixtures vcr
    xdist_group xfail and or not youbencha
"""


def valid_tag(tag: str) -> str:
    if tag in _ACTIVE_MARKERS.split():
        raise ValueError(f"'{tag}' means something to pytest or a plugin. Choose another tag")
    if "," in tag:
        raise ValueError(f"several tags are a list. Write tags: [{tag}]")
    if not re.fullmatch(r"[^\W_][\w.+-]*", tag):
        raise ValueError(f"-m could not select '{tag}'. Use letters, digits, '-', '_' and '.'")
    return tag


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError(f"'{name}' is not the name of a variable. Write it without '$'")
    return name


def _variant_name(name: str) -> str:
    if slug(name) != name.lower() or not 0 < len(name.encode(errors="replace")) <= 40:
        raise ValueError("a variant's name has up to 40 letters, digits, '-', '_' and '.'")
    return name


def _server_name(name: str) -> str:
    # Each CLI puts the name into those of the server's tools, which model APIs restrict.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,31}", name):
        raise ValueError("a server's name has up to 32 ASCII letters, digits, '-' and '_'")
    return name


def checkout_path(text: str) -> str:
    path = PurePosixPath(text.replace("\\", "/"))
    if path.is_absolute() or not path.parts or {"..", ".git"} & set(path.parts):
        raise ValueError(f"'{text}' must be a path inside the project, such as AGENTS.md")
    return str(path)


def _shorthand(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Axis = Annotated[OneOrMany[_Text], Field(min_length=1)]
_Config = Annotated[SkipValidation[Any], WithJsonSchema({"type": ["object", "null"]})]
"""Validated later, against the model of the agent, evaluator or hook that it is for."""


class Prompt(Settings):
    """The keys under `agent.config` that every agent has."""

    prompt: str | None = Field(None, description="The task.")
    prompt_file: ExistingFile | None = Field(None, description="A file that holds the task.")

    @model_validator(mode="after")
    def _not_both(self) -> Self:
        if self.prompt is not None and self.prompt_file:
            raise key_error("prompt_file", "give either prompt or prompt_file, not both")
        return self


class AgentEntry(Settings):
    type: _Text = Field(description="Such as copilot-cli, claude-code, codex or command.")
    model: _Axis | None = Field(None, description="As the agent's CLI names it. A list: a matrix.")
    effort: _Axis | None = Field(None, description="Such as low or high. A list: a matrix.")
    agent_name: _Text | None = Field(None, description="An agent that the project defines.")
    config: _Config = Field(None, description="The prompt, and the options of this type.")


class EvaluatorEntry(Settings):
    defines_a_check = True

    name: _Text | None = Field(None, description="Such as git-diff, tests or agentic-judge.")
    file: ExistingFile | None = Field(None, description="A file that defines the evaluator.")
    description: str | None = None
    config: _Config = Field(None, description="The options of this evaluator.")

    @model_validator(mode="after")
    def _name_or_file(self) -> Self:
        if self.name and self.file:
            raise key_error("file", "give either name or file, not both")
        if not self.name and not self.file:
            raise key_error("name", "an evaluator needs a name, or the file that defines it")
        if self.file and self.config is not None:
            raise key_error("config", "this would be ignored. Put it in the evaluator's file")
        return self


class EvaluatorFile(Settings):
    """An evaluator in a file of its own."""

    defines_a_check = True

    name: _Text
    description: str | None = None
    config: _Config = None


class HookEntry(Settings):
    name: _Text = Field(description="script; after evaluation also database or webhook.")
    description: str | None = None
    required: bool = Field(False, description="After evaluation: a failure is an error.")
    config: _Config = None


class SandboxEntry(StrictSettings):
    type: SandboxChoice
    dockerfile: ExistingFile | None = Field(None, description="The image of a container.")
    cpus: PositiveFloat | None = Field(None, description="How many cores it may use.")
    memory: Size | None = Field(None, description="Such as 4GiB.")
    pids: PositiveInt | None = Field(None, description="How many processes it may have.")


class CopyEntry(StrictSettings):
    source: _Text = Field(alias="from", description="Relative to the suite file.")
    to: _Text = Field(description="Relative to the checkout.")


class McpServerEntry(StrictSettings):
    type: Literal["stdio", "http"] | None = Field(None, description="Follows from the other keys.")
    command: _Text | None = Field(None, description="A program that the agent's CLI starts.")
    args: OneOrMany[str] = Field([])
    env: dict[Annotated[str, AfterValidator(_variable_name)], str] = Field({})
    url: _Text | None = Field(None, description="A streamable HTTP endpoint.")
    headers: dict[str, str] = Field({})

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either 'command' with a program, or 'url' with an address")
        needed, others = ("url", ["headers"]) if self.command else ("command", ["args", "env"])
        for key in others:
            if getattr(self, key):
                raise key_error(key, f"this is for a server with '{needed}'. Remove it")
        if self.type and (self.type == "stdio") != bool(self.command):
            raise key_error("type", f"a server of type {self.type} needs '{needed}'")
        if self.url and not self.url.startswith(("http://", "https://", "${")):
            raise key_error("url", "this must begin with http:// or https://")
        return self


class VariantEntry(StrictSettings):
    description: str | None = None
    copy_in: OneOrMany[SkipValidation[str | CopyEntry]] = Field(
        [], description="Files and folders that replace the checkout's."
    )
    remove: OneOrMany[Annotated[_Text, AfterValidator(check_glob)]] = Field(
        [], description="What leaves the checkout first: patterns as in .gitignore."
    )
    mcp_servers: dict[Annotated[str, AfterValidator(_server_name)], McpServerEntry] = Field({})


VariantsByName = dict[Annotated[str, AfterValidator(_variant_name)], VariantEntry | None]
Variants = Annotated[
    SkipValidation[VariantsByName | None],
    Field(description="Sets of instruction files and MCP servers. The first is the control."),
]
"""Whatever file it stands in, `entries.read_variants` validates it."""


class VariantsKey(Settings):
    variants: VariantsByName = Field({})


Evaluators = Annotated[list[Annotated[EvaluatorEntry, _shorthand("name")]], Field(min_length=1)]


MoreEvaluators = Annotated[
    SkipValidation[list[EvaluatorEntry] | None],
    Field(description="Further checks, beside the hidden tests."),
]
"""In a BERBench document. `entries.read_more_checks` validates it."""


class EvaluatorsKey(Settings):
    evaluators: list[Annotated[EvaluatorEntry, _shorthand("name")]] = Field([])


class SuiteFile(Settings):
    """A youBencha suite: a repository, an agent, and the checks of its change."""

    name: str | None = Field(None, description="Default: the name of the folder or file.")
    description: str = ""
    tags: OneOrMany[Annotated[str, AfterValidator(valid_tag)]] = Field(
        [], description="pytest markers."
    )

    repo: _Text = Field(description="An HTTP(S) URL, or a repository, bundle or folder.")
    branch: _Text | None = Field(None, description="Default: the repository's own.")
    commit: _Text | None = Field(None, description="Wins over the branch.")
    history: NonNegativeInt = Field(0, description="How many ancestors the agent's git log shows.")
    start_patch: ExistingFile | None = Field(None, description="Committed on top of the base.")
    copy_in: OneOrMany[SkipValidation[str | CopyEntry]] = Field(
        [], description="Today's files and folders that replace the checkout's."
    )
    environment: EnvironmentKey | None = Field(
        None, description="What the task needs installed: auto, or a recipe."
    )
    expected_source: Literal["branch", "commit", "patch"] | None = Field(
        None, description="What 'expected' names."
    )
    expected: _Text | None = Field(None, description="The reference: a branch, commit or patch.")

    agent: Annotated[OneOrMany[AgentEntry], Field(min_length=1)] = Field(
        description="The agent under test. A list: a matrix."
    )
    variants: Variants = None
    attempts: PositiveInt | None = Field(None, description="How often each setup runs.")
    timeout: Timeout | None = Field(None, description="For the whole trial, in milliseconds.")
    sandbox: Annotated[SandboxEntry, _shorthand("type")] | None = Field(
        None, description="Default: auto. With none, the agent is not confined."
    )
    allow_hosts: OneOrMany[Annotated[str, AfterValidator(check_allowed_host)]] = Field(
        [], description="Further hosts that a sandbox may reach."
    )
    pass_env: OneOrMany[Annotated[str, AfterValidator(_variable_name)]] = Field(
        [], description="Variables that enter a sandbox."
    )
    workspace_dir: _Text | None = Field(None, description="Where run folders are made.")
    workspace_name: _Text | None = Field(None, description="Replaces 'run' in the folder's name.")

    pre_execution: list[HookEntry] = Field([], description="Scripts to run before the agent.")
    evaluators: Evaluators = Field(description="The checks of the agent's change.")
    min_pass_rate: Fraction | None = Field(None, description="A gate on the task's attempts.")
    post_evaluation: list[HookEntry] = Field([], description="Hooks that get the results.")

    @model_validator(mode="after")
    def _reference_is_whole(self) -> Self:
        if self.expected and not self.expected_source:
            raise key_error("expected", "add 'expected_source: branch', 'commit' or 'patch'")
        if self.expected_source and not self.expected:
            raise key_error("expected_source", f"add 'expected' with the {self.expected_source}")
        return self


class EvalFile(Settings):
    """For `yb eval -c`: a folder to score with no agent."""

    name: str | None = None
    description: str = ""
    directory: _Text = Field(description="The folder to score.")
    base: _Text | None = Field(None, description="A git revision or a folder. Default: HEAD.")
    expected_directory: _Text | None = Field(None, description="The reference.")
    evaluators: Evaluators
    post_evaluation: list[HookEntry] = Field([])
    output_dir: _Text | None = None
