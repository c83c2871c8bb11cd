"""The agents and evaluators that a file may name."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.errors import ConfigError, unknown
from pytest_youbencha.evaluators.base import Evaluator

_AGENTS = {
    "copilot": "Copilot",
    "claude": "ClaudeCode",
    "codex": "Codex",
    "gemini": "Gemini",
    "opencode": "Opencode",
    "command": "CommandAgent",
    "recorded": "Replay ReferenceAgent Noop",
}
_EVALUATORS = {
    "git_diff": "GitDiff",
    "expected_diff": "ExpectedDiff",
    "judge": "AgenticJudge",
    "response": "Response",
    "tests": "Tests",
}


def builtin_agents() -> list[type[Agent]]:
    return _classes("agents", _AGENTS)


def builtin_evaluators() -> list[type[Evaluator]]:
    return _classes("evaluators", _EVALUATORS)


def _classes(package: str, table: dict[str, str]) -> list[Any]:
    found = []
    for module, names in table.items():
        try:
            found += [
                getattr(import_module(f"pytest_youbencha.{package}.{module}"), n)
                for n in names.split()
            ]
        except ModuleNotFoundError:
            continue
    return found


@dataclass(frozen=True)
class Registry:
    agents: dict[str, type[Agent]] = field(default_factory=dict)
    evaluators: dict[str, type[Evaluator]] = field(default_factory=dict)

    @classmethod
    def of(cls, agents: Iterable[type[Agent]], evaluators: Iterable[type[Evaluator]]) -> "Registry":
        """Of two with one name, the later wins."""
        return cls({a.name: a for a in agents}, {e.name: e for e in evaluators})

    @classmethod
    def builtin(cls) -> "Registry":
        return cls.of(builtin_agents(), builtin_evaluators())

    def agent(self, name: str) -> type[Agent]:
        if name not in self.agents:
            raise ConfigError(unknown("agent type", name, self.agents))
        return self.agents[name]

    def evaluator(self, name: str) -> type[Evaluator]:
        """By its name, or by that name with a suffix that tells several of a kind apart."""
        if found := self.evaluators.get(name) or self.evaluators.get(name.partition(":")[0]):
            return found
        for evaluator in self.evaluators.values():
            if evaluator.takes_suffix and name.startswith(f"{evaluator.name}-"):
                return evaluator
        raise ConfigError(unknown("evaluator", name, self.evaluators))
