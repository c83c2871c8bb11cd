"""The agents, evaluators and hooks that a file may name."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from pytest_youbencha.agents.base import Agent
from pytest_youbencha.agents.claude import ClaudeCode
from pytest_youbencha.agents.codex import Codex
from pytest_youbencha.agents.command import CommandAgent
from pytest_youbencha.agents.copilot import Copilot
from pytest_youbencha.agents.gemini import Gemini
from pytest_youbencha.agents.opencode import Opencode
from pytest_youbencha.agents.recorded import Noop, ReferenceAgent, Replay
from pytest_youbencha.core.errors import ConfigError, unknown
from pytest_youbencha.core.trial import Trial
from pytest_youbencha.evaluators.actions import Actions
from pytest_youbencha.evaluators.base import Evaluator
from pytest_youbencha.evaluators.expected_diff import ExpectedDiff
from pytest_youbencha.evaluators.git_diff import GitDiff
from pytest_youbencha.evaluators.judge import AgenticJudge
from pytest_youbencha.evaluators.response import Response
from pytest_youbencha.evaluators.tests import OwnTests, Tests
from pytest_youbencha.hooks.base import Hook
from pytest_youbencha.hooks.database import Database
from pytest_youbencha.hooks.script import Script
from pytest_youbencha.hooks.webhook import Webhook

PRE_EXECUTION: dict[str, type[Hook]] = {"script": Script}
POST_EVALUATION: dict[str, type[Hook]] = {
    "script": Script,
    "database": Database,
    "webhook": Webhook,
}


def builtin_agents() -> list[type[Agent]]:
    paid: list[type[Agent]] = [Copilot, ClaudeCode, Codex, Gemini, Opencode]
    return [*paid, CommandAgent, Replay, ReferenceAgent, Noop]


def builtin_evaluators() -> list[type[Evaluator]]:
    return [GitDiff, ExpectedDiff, AgenticJudge, Response, Tests, OwnTests, Actions]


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

    def agents_of(self, trial: Trial) -> list[type[Agent]]:
        """Every agent that the trial would call, judges included."""
        names = [] if trial.rescore else [step.agent.type for step in trial.setup.steps]
        for check in trial.task.checks:
            names += self.evaluator(check.evaluator).agents_used(check.config)
        return [self.agents[name] for name in names if name in self.agents]
