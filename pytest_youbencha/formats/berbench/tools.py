"""The tools that an evaluation may name: built in, then the user's files, then the project's."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.core.errors import Place, shown, unknown
from pytest_youbencha.core.settings import resolve_path
from pytest_youbencha.formats.berbench import reading
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.documents import (
    CredentialHint,
    CredentialsFile,
    Effect,
    ToolFile,
    WorkflowFile,
)
from pytest_youbencha.formats.berbench.models import MODELS, Model
from pytest_youbencha.formats.berbench.options import (
    Listed,
    Option,
    Setting,
    builtin_options,
    option_of,
)
from pytest_youbencha.formats.berbench.reading import Read
from pytest_youbencha.formats.entries import Spot
from pytest_youbencha.registry import Registry

_OTHER_NAMES = {"copilot": "copilot-cli"}


@dataclass
class Tool:
    """Its look-ups raise ValueError, saying how to add what is missing."""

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

    def setting(self, name: str, value: str) -> Setting:
        if (option := self.options.get(name)) and (setting := option.setting(value)):
            return setting
        add = self._add(f"options: {{{name}: {{values: {{{value}: {{args: [...]}}}}}}}}")
        if not option:
            raise ValueError(f"{unknown(f'{self.name} option', name, self.options)} {add}")
        choose = f"unknown {name} value '{value}'. Choose from: {option.choices}"
        raise ValueError(f"{choose}. {add}" if isinstance(option, Listed) else choose)

    def _add(self, entry: str) -> str:
        return (
            f"To add it, put '{entry}' in .ber/bench/tools/{self.name}.yaml (kind: Tool, "
            f"tool: {self.name}, extends: builtin)"
        )


@dataclass
class Catalogue:
    tools: dict[str, Tool]
    workflows: dict[str, Read[WorkflowFile]] = field(default_factory=dict)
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
        for values, spot in _tool_files(folder / "tools"):
            if isinstance(values, ToolFile):
                with spot["tool"].blamed():
                    tool = catalogue.tool(values.tool)
                _overlay(tool, values, spot, bench)
            else:
                _add_workflow(catalogue, Read(values, spot))
    for name, hint, spot in _credential_hints(bench):
        # The user's file serves every project, and this one may not have the tool.
        if name in tools:
            _apply_hint(tools[name], hint, spot)
        else:
            catalogue.warnings.append((spot.place, unknown("tool", name, tools)))
    return catalogue


def _needs_no_config(agent: type[Agent]) -> bool:
    try:
        agent.Config.model_validate({})
    except ValidationError:
        return False
    return True


def _tool_files(folder: Path) -> Iterator[tuple[ToolFile | WorkflowFile, Spot]]:
    seen: dict[str, Path] = {}
    for path in reading.yaml_files(folder):
        document: Read[ToolFile | WorkflowFile] = reading.read(path, ToolFile, WorkflowFile)
        name = document.values.tool
        if (other := seen.setdefault(_OTHER_NAMES.get(name, name), path)) != path:
            raise document.spot["tool"].error(f"{shown(other)} is for {name} too. Merge the files")
        yield document.values, document.spot


def _overlay(tool: Tool, overlay: ToolFile, spot: Spot, bench: Bench) -> None:
    tool.models |= {key: Model(m.id, tuple(m.effort)) for key, m in overlay.models.items()}
    for name, entry in overlay.options.items():
        tool.options[name] = option = option_of(entry)
        for value, setting in option.settings.items():
            assert setting.effect
            at = spot["options"][name]["values"][value]
            _keep_within_bounds(tool, setting.effect, at)
            bench.refuse_forge(setting.effect.network.allow, at["network"]["allow"])


def _keep_within_bounds(tool: Tool, effect: Effect, spot: Spot) -> None:
    if effect.args and "args" not in tool.agent.Config.model_fields:
        raise spot["args"].error(f"{tool.name} takes no arguments. Remove this key")
    for name in effect.env:
        if name in tool.credential_variables:
            raise spot["env"][name].error(
                "an overlay cannot replace the tool's authentication. Export the variable, and "
                "select it with a credential hint in ~/.config/ber/bench/config.yaml"
            )
        if name == "PATH":
            raise spot["env"][name].error(
                "an overlay cannot replace the tool's installation. Use 'tool_version' in the "
                "evaluation, or set PATH in the Dockerfile"
            )


def _add_workflow(catalogue: Catalogue, workflow: Read[WorkflowFile]) -> None:
    values, spot = workflow.values, workflow.spot
    if values.tool in catalogue.tools:
        raise spot["tool"].error(f"{values.tool} is built in. Give the workflow another name")
    names = [step.name.lower() for step in values.steps]
    for index, name in enumerate(names):
        if name in names[:index]:
            raise spot["steps"][index]["name"].error("an earlier step has this name. Change it")
    catalogue.workflows[values.tool] = workflow


def _credential_hints(bench: Bench) -> Iterator[tuple[str, CredentialHint, Spot]]:
    """Those of `credentials.yaml` come last, and win."""
    sources = [(bench.user.values.credentials, bench.user.spot)]
    if path := reading.find(reading.user_folder(), "credentials"):
        document = reading.read(path, CredentialsFile)
        sources.append((document.values.credentials, document.spot))
    for hints, spot in sources:
        yield from ((name, hint, spot["credentials"][name]) for name, hint in hints.items())


def _apply_hint(tool: Tool, hint: CredentialHint, spot: Spot) -> None:
    if hint.env and hint.env not in tool.credential_variables:
        known = ", ".join(tool.credential_variables) or "(none)"
        raise spot["env"].error(f"{tool.name} does not read this variable. Choose from: {known}")
    tool.credential_env = hint.env
    tool.credential_file = resolve_path(hint.file, spot.place.file.parent) if hint.file else None
