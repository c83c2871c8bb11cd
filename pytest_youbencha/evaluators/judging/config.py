"""The keys of a judge, and the agent that they describe."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core.settings import ExistingFile, Fraction, Settings, Timeout, key_error
from pytest_youbencha.core.trial import AgentSpec
from pytest_youbencha.core.variables import Variables

BUILT_IN_AGENT = "agentic-judge"
MAX_SAMPLES = 25
_OF_A_COMMAND = ("command", "args", "env")
_AGENT_GOES = "write the judge's 'type', 'model' and 'config' beside 'assertions', with no 'agent'"
_THRESHOLD_GOES = "give an assertion its own under 'assertions': KEY: {text: ..., threshold: 0.9}"

_Text = Annotated[str, Field(min_length=1, pattern=r"\S")]


class Assertion(Settings):
    refuse_unknown = "key"

    text: _Text
    threshold: Fraction | None = None


class _Shapes:
    """For editors: the forms that `_by_key` and `_with_text` take."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        one = {"anyOf": [{"type": "string"}, handler(schema)["additionalProperties"]]}
        items = {"type": ["string", "object"]}
        return {
            "anyOf": [
                {"type": "object", "additionalProperties": one},
                {"type": "array", "items": items},
            ]
        }


def _with_text(value: Any) -> Any:
    return {"text": value} if isinstance(value, str) else value


def _by_key(value: Any) -> Any:
    """Give each item of a list a key: its own, as in `- key: text`, or else a number."""
    if not isinstance(value, list):
        return value
    keyed = {}
    for number, item in enumerate(value, 1):
        named = isinstance(item, Mapping) and len(item) == 1 and "text" not in item
        key, assertion = next(iter(item.items())) if named else (f"assertion_{number}", item)
        if key in keyed:
            raise ValueError(f"two assertions are called '{key}'. Rename one")
        keyed[key] = assertion
    return keyed


def _as_written(value: Any) -> Any:
    """Scalars stay text until the agent's own model says what they are."""
    if isinstance(value, Mapping):
        return {key: _as_written(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_written(item) for item in value]
    return str(value) if isinstance(value, str) else value


_Assertions = Annotated[
    dict[str, Annotated[Assertion, BeforeValidator(_with_text)]],
    BeforeValidator(_by_key),
    _Shapes(),
]


class JudgeConfig(Settings):
    lenient_variables = frozenset({"prompt", "assertions", "criteria"})
    unexpanded = frozenset({"config", *_OF_A_COMMAND})

    type: _Text | None = Field(None, description="The judge's agent. Default: the suite's.")
    model: _Text | None = None
    effort: _Text | None = None
    agent_name: _Text | None = Field(None, description="An agent that the project defines.")
    config: Annotated[dict[str, Any], BeforeValidator(_as_written)] = Field(
        {}, description="The agent's options, as under 'agent.config'."
    )
    command: _Text | None = Field(None, description="Short for config.command.")
    args: list[str] | None = Field(None, description="Short for config.args.")
    env: dict[str, str] | None = Field(None, description="Short for config.env.")

    prompt: str | None = Field(None, description="Further instructions.")
    prompt_file: ExistingFile | None = None
    assertions: _Assertions = Field({})
    criteria: _Assertions = Field({}, description="The older name of assertions.")
    reference: bool = Field(False, description="Show the judge the reference change too.")
    threshold: Fraction = Field(0.7, description="The score that every assertion must reach.")
    samples: Annotated[int, Field(ge=1, le=MAX_SAMPLES)] = 1
    timeout: Timeout = Field(300_000, description="For each call, in milliseconds.")

    @model_validator(mode="before")
    @classmethod
    def _explain_guesses(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            if "agent" in data:
                raise key_error("agent", _AGENT_GOES)
            for key in ("threshold", "thresholds"):
                if isinstance(data.get(key), Mapping):
                    raise key_error(key, _THRESHOLD_GOES)
        return data

    @model_validator(mode="after")
    def _has_one_job(self) -> Self:
        if self.prompt is not None and self.prompt_file:
            raise key_error("prompt_file", "give either prompt or prompt_file, not both")
        if self.assertions and self.criteria:
            raise key_error("criteria", "this is the older name of 'assertions'. Keep one")
        if not self.to_score:
            raise key_error(
                "assertions",
                "a judge with no assertions has nothing to score. Add one, such as "
                "task_completed: The task was completed.",
            )
        return self

    @property
    def to_score(self) -> dict[str, Assertion]:
        return self.assertions or self.criteria

    def threshold_of(self, key: str) -> float:
        own = self.to_score[key].threshold
        return self.threshold if own is None else own


def settled(
    config: dict[str, Any], agents: Sequence[AgentSpec], agent_class: Callable[[str], type[Agent]]
) -> dict[str, Any]:
    """Return the config with its `type`, and with all of the agent's options under `config`."""
    options = config.get("config", {}) | {k: config[k] for k in _OF_A_COMMAND if k in config}
    if "type" in config:
        agent = agent_class(Variables().expand(config["type"]))
    elif len(agents) == 1:
        agent = agent_class(agents[0].type)
        # A command is nothing without its program. A CLI's options were meant for the task.
        if not options and any(f.is_required() for f in agent.Config.model_fields.values()):
            options = dict(agents[0].config)
    else:
        why = "the suite compares several agents" if agents else "there is no agent to default to"
        raise ValueError(f"{why}, so the judge needs a 'type' of its own")
    _refuse_unsupported(agent, config)
    try:
        options = agent.Config.model_validate(options).plain()
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        key = problem.get("ctx", {}).get("key") or ".".join(map(str, problem["loc"]))
        raise ValueError(f"the {agent.name} judge's option '{key}': {problem['msg']}") from None
    rest = {key: value for key, value in config.items() if key not in _OF_A_COMMAND}
    return rest | {"type": agent.name, "config": options}


def _refuse_unsupported(agent: type[Agent], config: Mapping[str, Any]) -> None:
    if not agent.can_judge:
        raise ValueError(f"{agent.name} cannot judge. Set the judge's 'type', as to claude-code")
    if config.get("effort") and not agent.has_effort:
        raise ValueError(f"{agent.name} has no effort setting. Remove 'effort'")
    if config.get("agent_name", BUILT_IN_AGENT) != BUILT_IN_AGENT and not agent.definition_folders:
        raise ValueError(f"{agent.name} has no named agents. Use 'prompt_file' for instructions")
