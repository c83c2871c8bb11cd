"""Reads the value of an option that names an agent for one job, such as `--writer`."""

from pytest_youbencha.agents.command import CommandAgent
from pytest_youbencha.core.errors import ConfigError, unknown
from pytest_youbencha.core.trial import AgentSpec
from pytest_youbencha.formats.berbench.bench import Bench
from pytest_youbencha.formats.berbench.tools import load_catalogue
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
