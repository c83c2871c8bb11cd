"""The fields of every kind of document."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Discriminator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Tag,
    WithJsonSchema,
    model_validator,
)

from pytest_youbencha.core.durations import parse_duration
from pytest_youbencha.core.settings import ExistingFile, OneOrMany, Size, StrictSettings, key_error
from pytest_youbencha.core.trial import Rates
from pytest_youbencha.environments.config import EnvironmentKey
from pytest_youbencha.formats.berbench.reading import Document, find, read, user_folder
from pytest_youbencha.formats.suite_schema import MoreEvaluators, Variants
from pytest_youbencha.sandbox.network.hosts import check_allowed_host


def _seconds(value: Any) -> float:
    if not isinstance(value, str):
        raise ValueError("expected a duration such as 90s, 20m or 1h30m")
    if re.fullmatch(r"\d+(\.\d+)?", text := value.strip()):
        raise ValueError(f"{text} has no unit. Write {text}s for seconds, or {text}m for minutes")
    return parse_duration(text.removeprefix("+"))


def _commit(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{4,40}", text.strip()):
        raise ValueError(
            f"'{text}' is not a commit id. A branch or tag can move, so write the id that "
            f"`git rev-parse` prints for it"
        )
    return text.strip().lower()


def _name(text: str) -> str:
    if not re.fullmatch(r"[^\W_][\w.-]{0,63}", text):
        raise ValueError(f"'{text}' is not a name. Use letters, digits, '-', '_' and '.'")
    return text


def _variable_name(text: str) -> str:
    # The text is not repeated: it may be a secret that was pasted in.
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        raise ValueError("expected the name of a variable, without '$' and without its value")
    return text


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("this cannot be empty")
    return text.strip()


_ANY_SCALAR = WithJsonSchema({"type": ["string", "number", "boolean"]})

Text = Annotated[str, AfterValidator(_not_blank)]
Value = Annotated[Text, _ANY_SCALAR]
"""Compared as it was typed, so `off`, `50` and `1.10` need no quotes."""
Argument = Annotated[str, _ANY_SCALAR]
Name = Annotated[str, AfterValidator(_name)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
Commit = Annotated[str, AfterValidator(_commit), WithJsonSchema({"type": ["string", "number"]})]
Duration = Annotated[
    float, Field(gt=0), BeforeValidator(_seconds), WithJsonSchema({"type": "string"})
]
"""Seconds, written as a Go duration."""
Hosts = OneOrMany[Annotated[str, AfterValidator(check_allowed_host)]]
Commands = OneOrMany[Text]
Axis = Annotated[OneOrMany[Value], Field(min_length=1)]


PromptSource = Literal["issue", "pull_request", "auto"]
Provider = Literal["github", "gitlab"]


class Resources(StrictSettings):
    cpus: PositiveFloat | None = None
    memory: Size | None = None
    pids: PositiveInt | None = None


class Defaults(StrictSettings):
    attempts: PositiveInt | None = Field(None, description="For an evaluation that gives none.")
    concurrency: PositiveInt | None = Field(None, description="Workers, unless -n is given.")
    cell_timeout: Duration | None = Field(None, description="For the agent's steps, such as 20m.")
    resources: Resources = Field(default_factory=Resources)


class ProjectSource(StrictSettings):
    provider: Provider | None = None
    host: Text | None = Field(None, description="Such as github.com, or the URL of your server.")
    owner: Value | None = None
    repo: Value | None = None
    remote: Text | None = Field(None, description="Where commits that the clone lacks come from.")


class Harvest(StrictSettings):
    prompt_source: PromptSource = "auto"
    test_patterns: Annotated[OneOrMany[Text], Field(min_length=1)] | None = None
    noise_patterns: OneOrMany[Text] | None = None
    max_suite_time: Duration = Field(
        120.0, description="A slower suite is left out, and only the hidden tests' files run."
    )


class AgentNetwork(StrictSettings):
    allow_hosts: Hosts = Field([], description="Besides the agent's own API. Never a code forge.")


class ProjectVerify(StrictSettings):
    """How new tasks run the tests. Each task keeps a copy, so an edit here changes none of them."""

    command: Text = Field(description="Shell code. {tests} is written as its runner wants it.")
    all_tests: str = Field("", description="What {tests} stands for when the whole suite runs.")
    setup: Commands = Field([], description="Shell commands to run before it.")


class ProjectFile(Document):
    """A repository's settings."""

    kind: Literal["Project"]
    defaults: Defaults = Field(default_factory=Defaults)
    source: ProjectSource = Field(default_factory=ProjectSource)
    dockerfile: Text | None = Field(None, description="Relative to the repository's root.")
    environment: EnvironmentKey | None = Field(
        None, description="What the tasks need installed: auto, or a recipe."
    )
    verify: ProjectVerify | None = None
    results: Text | None = Field(None, description="The store: a folder outside the repository.")
    harvest: Harvest = Field(default_factory=Harvest)
    agent: AgentNetwork = Field(default_factory=AgentNetwork)
    evaluators: MoreEvaluators = None


class CredentialHint(StrictSettings):
    env: VariableName | None = Field(None, description="One of the tool's credential variables.")
    file: Text | None = Field(None, description="The tool's login file.")

    @model_validator(mode="after")
    def _one_route(self) -> Self:
        if bool(self.env) == bool(self.file):
            raise ValueError("give either 'env' with a variable's name, or 'file' with a path")
        return self


def _not_a_secret(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError("a hint never holds the secret. Write 'env: NAME' or 'file: PATH' here")
    return value


_Hints = dict[str, Annotated[CredentialHint, BeforeValidator(_not_a_secret)]]


class CredentialsFile(Document):
    """Which variable or file holds each tool's login."""

    kind: Literal["Credentials"]
    credentials: _Hints = Field({}, description="By tool.")


class UserConfigFile(Document):
    """A user's defaults for every repository."""

    kind: Literal["UserConfig"]
    defaults: Defaults = Field(default_factory=Defaults)
    credentials: _Hints = Field({}, description="By tool.")


class TaskSource(StrictSettings):
    remote: Text | None = Field(None, description="A git URL, or a path from this file.")
    pull_request: Value | None = None
    base_commit: Commit | None = Field(
        None, description="Required unless remote is a plain folder."
    )
    fix_commit: Commit | None = None


class Verify(StrictSettings):
    command: Text = Field(description="Shell code that runs the tests.")
    setup: Commands = Field([], description="Shell commands to run before it.")
    tests_patch: ExistingFile | None = Field(None, description="The hidden tests.")
    protected_paths: OneOrMany[Text] | None = Field(
        None, description="The agent's edits here are dropped. Default: the existing tests."
    )
    network: bool = False
    allow_hosts: Hosts = Field([], description="Narrows 'network: true' to these hosts.")
    timeout: Duration | None = None
    junit: Text | None = Field(None, description="The junit file that it writes, if none is found.")
    agent_tests: Literal["leave_out", "run"] = Field(
        "leave_out", description="Whether the agent's own tests run beside the hidden tests."
    )

    @model_validator(mode="after")
    def _hosts_need_network(self) -> Self:
        if self.allow_hosts and not self.network:
            raise key_error("allow_hosts", "this needs 'network: true' beside it")
        return self


class Validation(StrictSettings):
    """Written by `yb task validate`."""

    at: Text
    fingerprint: Value
    base_failed: bool = False
    reference_passed: bool = False


class TaskFile(Document):
    """One old change for an agent to make again."""

    kind: Literal["Task"]
    source: TaskSource
    prompt: ExistingFile
    prompt_written_by: Text | None = Field(None, description="The model that wrote the prompt.")
    verify: Verify
    reference_patch: ExistingFile
    dockerfile: ExistingFile | None = Field(None, description="In place of the project's.")
    environment: EnvironmentKey | None = Field(None, description="In place of the project's.")
    evaluators: MoreEvaluators = None
    validation: Validation | None = None


class Axes(StrictSettings):
    tool_version: Axis | None = Field(None, description="A version of the CLI, or latest.")
    model: Axis | None = None
    effort: Axis | None = None
    options: dict[str, Axis] = Field({})


class Block(Axes):
    tool: Text
    pre: Commands = Field([], description="Shell commands that run before the agent.")
    steps: dict[str, Axes] = Field({}, description="For a workflow: the axes of each step.")


class EvaluationFile(Document):
    """The setups to compare on the validated tasks."""

    kind: Literal["Evaluation"]
    attempts: PositiveInt | None = None
    tasks: Axis | None = Field(
        None, description="Ids, in which * is any text. '!ID' leaves out. Default: every task."
    )
    tools: Annotated[OneOrMany[Block], Field(min_length=1)]
    variants: Variants = None
    evaluators: MoreEvaluators = None


class ModelEntry(StrictSettings):
    id: Value = Field(description="What the tool's CLI and API call the model.")
    effort: OneOrMany[Value] = Field([], description="The efforts that it accepts.")


class OptionNetwork(StrictSettings):
    allow: Hosts = Field([])


class Effect(StrictSettings):
    """What one value of an option does."""

    args: OneOrMany[Argument] = Field([])
    pre: Commands = Field([])
    post: Commands = Field([])
    env: dict[VariableName, Argument] = Field({})
    require_env: dict[VariableName, str | None] = Field({}, description="Each with a hint.")
    network: OptionNetwork = Field(default_factory=OptionNetwork)


_Values = Annotated[
    Annotated[dict[str, Effect], Field(min_length=1), Tag("as mapping")]
    | Annotated[list[Value], Field(min_length=1), Tag("as list")],
    Discriminator(lambda values: "as list" if isinstance(values, list) else "as mapping"),
]


class OptionEntry(StrictSettings):
    default: Value | None = Field(None, description="For an evaluation that does not list it.")
    values: _Values
    args: OneOrMany[Argument] = Field([], description="With a list of values: holds {value}.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if isinstance(self.values, dict) and self.args:
            raise key_error("args", "with a mapping of values, put 'args' under each value")
        if isinstance(self.values, list) and not any("{value}" in arg for arg in self.args):
            raise key_error("values", "a list of values needs 'args' that hold {value} beside it")
        if self.default is not None and self.default not in self.values:
            choices = ", ".join(self.values)
            raise key_error("default", f"'{self.default}' is not one of the values: {choices}")
        return self


_BUILT_IN_ONLY = {
    "installation": ("install", "installation", "version", "package", "binary", "image"),
    "invocation": ("invoke", "invocation", "command", "args", "env", "entrypoint"),
    "authentication": ("auth", "authentication", "credentials"),
    "network": ("network", "allow_hosts"),
    "artifacts": ("artifacts", "telemetry"),
}


class ToolFile(Document):
    """Adds models and options to a built-in tool."""

    kind: Literal["Tool"]
    tool: Name
    extends: Literal["builtin"]
    models: dict[str, ModelEntry] = Field({})
    options: dict[Name, OptionEntry] = Field({})

    @model_validator(mode="before")
    @classmethod
    def _stays_an_overlay(cls, data: Any) -> Any:
        for boundary, keys in _BUILT_IN_ONLY.items():
            if key := next((key for key in keys if key in data), None):
                raise key_error(
                    key,
                    f"an overlay cannot replace the tool's {boundary}. It may only add 'models' "
                    f"and 'options'",
                )
        return data


class WorkflowStep(StrictSettings):
    name: Name
    tool: Text
    model: Value | None = None
    effort: Value | None = None
    options: dict[str, Value] = Field({})
    timeout: Duration | None = Field(None, description="Lies inside the attempt's time limit.")
    prompt: Annotated[str, Field(min_length=1)] = Field(
        "{prompt}", description="May hold {prompt}, {workdir} and {handover}."
    )


class WorkflowFile(Document):
    """A tool made of steps that work on one tree in turn."""

    kind: Literal["Workflow"]
    tool: Name
    type: Literal["workflow"] = "workflow"
    steps: Annotated[list[WorkflowStep], Field(min_length=1)]


class ModelRates(StrictSettings):
    """USD per million tokens, and for Copilot per credit and per premium request."""

    input: NonNegativeFloat | None = None
    cache_read: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None
    output: NonNegativeFloat | None = None
    credit: NonNegativeFloat | None = None
    premium_request: NonNegativeFloat | None = None


class PricingFile(Document):
    """Rates that replace the built-in ones, rate by rate."""

    kind: Literal["Pricing"]
    models: dict[str, ModelRates] = Field({}, description="By the model's API id.")


KINDS: dict[str, type[BaseModel]] = {
    "Project": ProjectFile,
    "UserConfig": UserConfigFile,
    "Credentials": CredentialsFile,
    "Task": TaskFile,
    "Evaluation": EvaluationFile,
    "Pricing": PricingFile,
    "Tool": ToolFile,
    "Workflow": WorkflowFile,
}


def user_rates() -> Rates:
    """Return only the rates that the user gave, by the model's API id."""
    path = find(user_folder(), "pricing")
    models = read(path, PricingFile).values.models if path else {}
    return {model: rates.model_dump(exclude_none=True) for model, rates in models.items()}
