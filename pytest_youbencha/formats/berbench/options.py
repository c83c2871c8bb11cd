"""A tool's options: the built-in ones, and those that overlays add."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.formats.berbench.documents import Effect, OptionEntry


@dataclass(frozen=True)
class Setting:
    """One value of one option."""

    value: str
    effect: Effect | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    """Keys of the agent's own config."""


class Option(Protocol):
    @property
    def default(self) -> Setting | None: ...

    @property
    def choices(self) -> str: ...

    def setting(self, value: str) -> Setting | None:
        """None for a value that the option does not have."""


@dataclass(frozen=True)
class Listed:
    settings: Mapping[str, Setting]
    default: Setting | None

    @property
    def choices(self) -> str:
        return ", ".join(self.settings)

    def setting(self, value: str) -> Setting | None:
        return self.settings.get(value)


class MaxTurns:
    default = None
    choices = "any positive whole number"

    def setting(self, value: str) -> Setting | None:
        turns = int(value) if value.isascii() and value.isdigit() and len(value) < 10 else 0
        return Setting(str(turns), config={"max_turns": turns}) if turns else None


def builtin_options(agent: type[Agent]) -> dict[str, Option]:
    options: dict[str, Option] = {}
    if "max_turns" in agent.Config.model_fields:
        options["max_turns"] = MaxTurns()
    if "project_doc" in agent.Config.model_fields:
        with_doc, without = Setting("default"), Setting("none", config={"project_doc": "none"})
        # BERBench has called this option by both names.
        for name in ("project_doc", "agents_md"):
            options[name] = Listed({"default": with_doc, "none": without}, with_doc)
    return options


def option_of(entry: OptionEntry) -> Listed:
    if isinstance(entry.values, dict):
        effects = entry.values
    else:
        effects = {
            value: Effect(args=[arg.replace("{value}", value) for arg in entry.args])
            for value in entry.values
        }
    settings = {value: Setting(value, effect) for value, effect in effects.items()}
    return Listed(settings, None if entry.default is None else settings[entry.default])
