"""The tools that an evaluation may name: built in, then the user's files, then the project's."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from pydantic import ValidationError

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.agents.cli import CliAgent
from pytest_youbencha.core.errors import Place, shown, unknown
from pytest_youbencha.core.settings import resolve_path
from pytest_youbencha.formats.berbench import reading
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.documents import (
    CredentialHint,
    CredentialsFile,
    Effect,
    OptionEntry,
    ToolFile,
    WorkflowFile,
)
from pytest_youbencha.formats.berbench.reading import Parsed
from pytest_youbencha.formats.validation import YamlNode
from pytest_youbencha.registry import Registry


@dataclass(frozen=True)
class Model:
    id: str
    efforts: tuple[str, ...]


_BASIC = ("low", "medium", "high")
_FULL = (*_BASIC, "xhigh", "max")
_COPILOT = (
    *("claude-sonnet-5.5", "claude-sonnet-5", "claude-sonnet-4.6", "claude-haiku-5.5"),
    *("claude-fable-5.1", "claude-fable-5"),
    *("claude-opus-5.5", "claude-opus-5", "claude-opus-4.8", "claude-opus-4.8-fast"),
    *("gpt-6.1-sol", "gpt-6-sol", "gpt-6-luna", "gpt-6-astra"),
    *("gpt-5.6-sol", "gpt-5.6-terra", "gpt-5.6-luna"),
    *("gpt-5.5", "gpt-5.4", "gpt-5.4-mini", "gpt-5.3-codex", "gpt-5-mini"),
    *("gemini-4-argon", "gemini-3.8-flash", "gemini-3.7-flash"),
    *("grok-4.7", "grok-4.6", "grok-4.5", "kimi-k3", "mai-code-1.1-flash"),
)
"""Those that `copilot help config` lists in version 1.0.102."""
_EARLIER_COPILOT = (
    "claude-sonnet-4.5",
    "claude-sonnet-4",
    "claude-haiku-4.5",
    "gpt-5",
    "gpt-5.1",
    "gpt-5.1-codex",
    "gpt-5.1-codex-mini",
    "gemini-3-pro-preview",
)

MODELS = {
    "claude-code": {
        key: Model(f"claude-{key}", (*_BASIC, "max") if key.endswith("4-6") else _FULL)
        for key in ("sonnet-5", "opus-5", "opus-4-8", "opus-4-7", "opus-4-6", "sonnet-4-6")
    },
    "codex": {
        key: Model(key, (*_FULL, "ultra"))
        for key in ("gpt-5.6-sol", "gpt-5.6-terra", "gpt-5.6-luna")
    },
    "copilot-cli": {
        **{key: Model(key, _FULL) for key in _COPILOT},
        **{key: Model(key, _BASIC) for key in _EARLIER_COPILOT},
    },
}
"""By agent."""


_OTHER_NAMES = {"copilot": "copilot-cli"}


@dataclass(frozen=True)
class OptionValue:
    """One value of one option."""

    value: str
    effect: Effect | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    """Keys of the agent's own config."""


class Option(Protocol):
    @property
    def default(self) -> OptionValue | None: ...

    @property
    def choices(self) -> str: ...

    def setting(self, value: str) -> OptionValue | None:
        """Return what a value of the option sets. None for a value that it does not have."""


@dataclass(frozen=True)
class ListedOption:
    settings: Mapping[str, OptionValue]
    default: OptionValue | None

    @property
    def choices(self) -> str:
        return ", ".join(self.settings)

    def setting(self, value: str) -> OptionValue | None:
        return self.settings.get(value)


class MaxTurns:
    default = None
    choices = "any positive whole number"

    def setting(self, value: str) -> OptionValue | None:
        turns = int(value) if value.isascii() and value.isdigit() and len(value) < 10 else 0
        return OptionValue(str(turns), config={"max_turns": turns}) if turns else None


def builtin_options(agent: type[Agent]) -> dict[str, Option]:
    options: dict[str, Option] = {}
    if "max_turns" in agent.Config.model_fields:
        options["max_turns"] = MaxTurns()
    if "project_doc" in agent.Config.model_fields:
        with_doc, without = (
            OptionValue("default"),
            OptionValue("none", config={"project_doc": "none"}),
        )
        # BERBench has called this option by both names.
        for name in ("project_doc", "agents_md"):
            options[name] = ListedOption({"default": with_doc, "none": without}, with_doc)
    return options


def option_of(entry: OptionEntry) -> ListedOption:
    if isinstance(entry.values, dict):
        effects = entry.values
    else:
        effects = {
            value: Effect(args=[arg.replace("{value}", value) for arg in entry.args])
            for value in entry.values
        }
    settings = {value: OptionValue(value, effect) for value, effect in effects.items()}
    return ListedOption(settings, None if entry.default is None else settings[entry.default])


@dataclass
class Tool:
    """An agent with its models and options. A failed look-up raises a ValueError with advice."""

    agent: type[Agent]
    models: dict[str, Model]
    options: dict[str, Option]
    credential_env: str | None = None
    credential_file: Path | None = None

    @property
    def name(self) -> str:
        return self.agent.name

    @property
    def credential_variables(self) -> tuple[str, ...]:
        if issubclass(self.agent, CliAgent):
            return self.agent.login_kind.credential_variables
        return tuple(getattr(self.agent, "credential_variables", ()))

    @property
    def takes_model(self) -> bool:
        return self.agent.paid or bool(self.models)

    def model(self, key: str) -> Model:
        if key in self.models:
            return self.models[key]
        if not self.takes_model:
            raise ValueError(f"{self.name} takes no model. Remove this key")
        entry = f"models: {{{key}: {{id: API-ID, effort: [low, medium, high]}}}}"
        raise ValueError(f"{unknown(f'{self.name} model', key, self.models)} {self._add(entry)}")

    def check_effort(self, key: str | None, effort: str) -> None:
        if not self.agent.has_effort:
            raise ValueError(f"{self.name} has no effort setting. Remove this key")
        if key and effort not in (model := self.model(key)).efforts:
            efforts = ", ".join((*model.efforts, effort))
            entry = f"models: {{{key}: {{id: {model.id}, effort: [{efforts}]}}}}"
            raise ValueError(
                f"{unknown(f'{key} effort', effort, model.efforts)} {self._add(entry)}"
            )

    def setting(self, name: str, value: str) -> OptionValue:
        if (option := self.options.get(name)) and (setting := option.setting(value)):
            return setting
        add = self._add(f"options: {{{name}: {{values: {{{value}: {{args: [...]}}}}}}}}")
        if not option:
            raise ValueError(f"{unknown(f'{self.name} option', name, self.options)} {add}")
        choose = f"unknown {name} value '{value}'. Choose from: {option.choices}"
        raise ValueError(f"{choose}. {add}" if isinstance(option, ListedOption) else choose)

    def _add(self, entry: str) -> str:
        return (
            f"To add it, put '{entry}' in .ber/bench/tools/{self.name}.yaml (kind: Tool, "
            f"tool: {self.name}, extends: builtin)"
        )


@dataclass
class Catalogue:
    tools: dict[str, Tool]
    workflows: dict[str, Parsed[WorkflowFile]] = field(default_factory=dict)
    warnings: list[tuple[Place | None, str]] = field(default_factory=list)

    def tool(self, name: str) -> Tool:
        if name in self.tools:
            return self.tools[name]
        if name in self.workflows:
            raise ValueError(f"{name} is a workflow, and this takes a single tool")
        raise ValueError(
            f"{unknown('tool', name, [*self.tools, *self.workflows])} To add one, write a "
            f"Workflow in .ber/bench/tools/, or register an agent with pytest_youbencha_agents"
        )


def load_catalogue(bench: Bench, registry: Registry) -> Catalogue:
    tools = {
        name: Tool(agent, dict(MODELS.get(name, {})), builtin_options(agent))
        for name, agent in registry.agents.items()
        if _needs_no_config(agent)
    }
    tools |= {other: tools[name] for other, name in _OTHER_NAMES.items() if name in tools}
    catalogue = Catalogue(tools)
    for folder in (reading.user_folder(), bench.folder):
        for values, node in _tool_files(folder / "tools"):
            if isinstance(values, ToolFile):
                with node["tool"].locate_errors():
                    tool = catalogue.tool(values.tool)
                _overlay(tool, values, node, bench)
            else:
                _add_workflow(catalogue, Parsed(values, node))
    for name, hint, node in _credential_hints(bench):
        # The user's file serves every project, and this one may not have the tool.
        if name in tools:
            _apply_hint(tools[name], hint, node)
        else:
            catalogue.warnings.append((node.place, unknown("tool", name, tools)))
    return catalogue


def _needs_no_config(agent: type[Agent]) -> bool:
    try:
        agent.Config.model_validate({})
    except ValidationError:
        return False
    return True


def _tool_files(folder: Path) -> Iterator[tuple[ToolFile | WorkflowFile, YamlNode]]:
    seen: dict[str, Path] = {}
    for path in reading.yaml_files(folder):
        document: Parsed[ToolFile | WorkflowFile] = reading.read(path, ToolFile, WorkflowFile)
        name = document.values.tool
        if (other := seen.setdefault(_OTHER_NAMES.get(name, name), path)) != path:
            raise document.node["tool"].error(f"{shown(other)} is for {name} too. Merge the files")
        yield document.values, document.node


def _overlay(tool: Tool, overlay: ToolFile, node: YamlNode, bench: Bench) -> None:
    tool.models |= {key: Model(m.id, tuple(m.effort)) for key, m in overlay.models.items()}
    for name, entry in overlay.options.items():
        tool.options[name] = option = option_of(entry)
        for value, setting in option.settings.items():
            assert setting.effect
            at = node["options"][name]["values"][value]
            _keep_within_bounds(tool, setting.effect, at)
            bench.refuse_forge(setting.effect.network.allow, at["network"]["allow"])


def _keep_within_bounds(tool: Tool, effect: Effect, node: YamlNode) -> None:
    if effect.args and "args" not in tool.agent.Config.model_fields:
        raise node["args"].error(f"{tool.name} takes no arguments. Remove this key")
    for name in effect.env:
        if name in tool.credential_variables:
            raise node["env"][name].error(
                "an overlay cannot replace the tool's authentication. Export the variable, and "
                "select it with a credential hint in ~/.config/ber/bench/config.yaml"
            )
        if name == "PATH":
            raise node["env"][name].error(
                "an overlay cannot replace the tool's installation. Use 'tool_version' in the "
                "evaluation, or set PATH in the Dockerfile"
            )


def _add_workflow(catalogue: Catalogue, workflow: Parsed[WorkflowFile]) -> None:
    values, node = workflow.values, workflow.node
    if values.tool in catalogue.tools:
        raise node["tool"].error(f"{values.tool} is built in. Give the workflow another name")
    names = [step.name.lower() for step in values.steps]
    for index, name in enumerate(names):
        if name in names[:index]:
            raise node["steps"][index]["name"].error("an earlier step has this name. Change it")
    catalogue.workflows[values.tool] = workflow


def _credential_hints(bench: Bench) -> Iterator[tuple[str, CredentialHint, YamlNode]]:
    """Those of `credentials.yaml` come last, and win."""
    sources = [(bench.user.values.credentials, bench.user.node)]
    if path := reading.find(reading.user_folder(), "credentials"):
        document = reading.read(path, CredentialsFile)
        sources.append((document.values.credentials, document.node))
    for hints, node in sources:
        yield from ((name, hint, node["credentials"][name]) for name, hint in hints.items())


def _apply_hint(tool: Tool, hint: CredentialHint, node: YamlNode) -> None:
    if hint.env and hint.env not in tool.credential_variables:
        known = ", ".join(tool.credential_variables) or "(none)"
        raise node["env"].error(f"{tool.name} does not read this variable. Choose from: {known}")
    tool.credential_env = hint.env
    tool.credential_file = resolve_path(hint.file, node.place.file.parent) if hint.file else None
