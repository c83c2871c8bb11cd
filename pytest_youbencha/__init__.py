"""Run a coding agent on a repository and score the change, as pytest tests.

The names below are the extension API. They load on first use, because pytest imports this
package in every run. PYTEST_DONT_REWRITE
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "2.0.0"

if TYPE_CHECKING:
    from pytest_youbencha.agents.base import Agent, AgentConfig, Job
    from pytest_youbencha.agents.process import Launch, OutputParser, ProcessAgent
    from pytest_youbencha.core.settings import Settings
    from pytest_youbencha.core.usage import Tokens, Usage
    from pytest_youbencha.evaluators.base import Evaluator, Subject
    from pytest_youbencha.results.check import Check, Score
    from pytest_youbencha.results.transcript import AgentResult
    from pytest_youbencha.trajectories.recorder import ActionRecorder
    from pytest_youbencha.trajectories.trajectory import Action, Message, Trajectory

__all__ = [
    "Action",
    "ActionRecorder",
    "Agent",
    "AgentConfig",
    "AgentResult",
    "Check",
    "Evaluator",
    "Job",
    "Launch",
    "Message",
    "OutputParser",
    "ProcessAgent",
    "Score",
    "Settings",
    "Subject",
    "Tokens",
    "Trajectory",
    "Usage",
]

_HOMES = {
    "agents.base": ("Agent", "AgentConfig", "Job"),
    "agents.process": ("Launch", "OutputParser", "ProcessAgent"),
    "evaluators.base": ("Evaluator", "Subject"),
    "trajectories.recorder": ("ActionRecorder",),
    "trajectories.trajectory": ("Action", "Message", "Trajectory"),
    "results.check": ("Check", "Score"),
    "results.transcript": ("AgentResult",),
    "core.usage": ("Tokens", "Usage"),
    "core.settings": ("Settings",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
