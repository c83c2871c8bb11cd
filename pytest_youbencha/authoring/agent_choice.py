"""Chooses an agent for one job: the one that an option names, or one that is installed."""

import shutil
from collections.abc import Collection
from contextlib import suppress

from pytest_youbencha.agents.cli import CliAgent
from pytest_youbencha.agents.command import CommandAgent
from pytest_youbencha.core.errors import ConfigError, TrialError, unknown
from pytest_youbencha.core.trial import AgentSpec
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.tools import MODELS, load_catalogue
from pytest_youbencha.registry import Registry


def agent_named(choice: str, option: str, bench: Bench, registry: Registry) -> AgentSpec:
    """Return the agent for `AGENT`, `AGENT:MODEL` or `command:CODE`. The bench need not exist."""
    name, _, detail = choice.partition(":")
    if name == CommandAgent.name and detail:
        return AgentSpec(name, config={"command": detail})
    tools = load_catalogue(bench, registry).tools
    usable = {name: tool for name, tool in tools.items() if not tool.agent.costless}
    if name not in usable:
        raise ConfigError(unknown("agent", name, [*usable, "command:CODE"]), key=option)
    tool = usable[name]
    return AgentSpec(
        tool.name,
        model=tool.models[detail].id if detail in tool.models else detail or None,
        credential_env=tool.credential_env,
        credential_file=tool.credential_file,
    )


def installed_agents(registry: Registry, wanted: Collection[str] = ()) -> list[str]:
    """Return the CLIs on PATH. Those that know a wanted model, or show a login, are first."""
    clis = [kind for kind in registry.agents.values() if issubclass(kind, CliAgent)]

    def rank(kind: type[CliAgent]) -> tuple[bool, bool, bool, bool]:
        models = MODELS.get(kind.name, {})
        knows_model = not {*models, *(m.id for m in models.values())}.isdisjoint(wanted)
        has_login = False
        with suppress(TrialError):
            has_login = bool(kind(AgentSpec(kind.name)).login.source())
        # Many who have no Copilot have a GitHub token, which would pass for its login.
        is_copilot = kind.name == "copilot-cli"
        return not knows_model, not (models or wanted), is_copilot, not has_login

    installed = [kind for kind in clis if shutil.which(kind.package.executable)]
    return [kind.name for kind in sorted(installed, key=rank)]
