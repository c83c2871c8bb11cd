"""A variant's MCP servers, made ready for any CLI, and the check that they started."""

import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_youbencha.agents.jsonvalue import Json, is_plain_file, read_text
from pytest_youbencha.agents.login import host_of, secrets_in
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.redaction import is_secret
from pytest_youbencha.core.trial import McpServer, Variant
from pytest_youbencha.core.variables import Variables
from pytest_youbencha.results.transcript import AgentResult, shorten
from pytest_youbencha.sandbox.base import Sandbox
from pytest_youbencha.sandbox.processes.program import Program, resolve_program
from pytest_youbencha.workspace.start import Overlay

START_SECONDS = 120
"""A server that `npx` or `uvx` must first download needs longer than the CLIs allow by default."""
_SECTIONS = ("mcpServers", "mcp_servers", "mcp")

FailedServers = Callable[[str], Iterable[tuple[str, str]]]
"""Reads one line of a CLI's output: the servers that it says did not start, each with why."""


class McpServers:
    """The servers of a variant, with variables filled in and scripts found."""

    def __init__(
        self,
        variant: Variant | None = None,
        folder: Path = Path(),
        variables: Variables | None = None,
    ) -> None:
        variables = variables or Variables()
        self._servers: list[McpServer] = []
        self._programs: dict[str, Program] = {}
        for server in variant.mcp_servers if variant else ():
            if server.command:
                program = resolve_program(server.command, server.args, folder, variables)
                self._programs[server.name] = program
            url, env, headers = variables.expand_all([server.url, server.env, server.headers])
            self._servers.append(replace(server, url=url, env=env, headers=headers))

    @property
    def names(self) -> list[str]:
        return [server.name for server in self._servers]

    @property
    def files(self) -> list[Path]:
        """The user's scripts that the servers run."""
        return [file for program in self._programs.values() for file in program.files]

    @property
    def hosts(self) -> list[str]:
        return [host_of(server.url) for server in self._servers if server.url]

    def secrets(self) -> Iterator[str]:
        for server in self._servers:
            yield from secrets_in(server.headers, secret=True)
            given = {**server.env, **server.headers}
            yield from (value for name, value in given.items() if is_secret(name, value))

    def settings(self, sandbox: Sandbox) -> dict[str, dict[str, Any]]:
        """Return the servers by name, in the shape of `mcpServers` in a `.mcp.json`."""
        settings: dict[str, dict[str, Any]] = {}
        for server in self._servers:
            if server.url:
                entry = {"type": "http", "url": server.url, "headers": server.headers}
            else:
                command, *args = self._programs[server.name].argv(sandbox)
                entry = {"type": "stdio", "command": command, "args": args, "env": server.env}
            settings[server.name] = entry
        return settings


def servers_copied_in(variant: Variant, files: Sequence[str], tree: Path | None) -> list[str]:
    """Return the servers that must start, of those in the settings files that a variant copies in.

    `files` are a CLI's settings files. They are read in `tree`, or else where they come from.
    """
    if variant.today_by_default and variant.former:
        # Nobody asked for today's servers, so a trial need not be able to reach them.
        variant = variant.former
    copied = Overlay(variant.copy_in).sources
    if tree:
        copied = {name: tree / name for name in copied if is_plain_file(tree / name, tree)}
    edited = " ".join(read_text(copied[name]) for name in variant.edited or () if name in copied)
    required = []
    for name in filter(copied.__contains__, files):
        for server in servers_in(copied[name]):
            # A server that both sides of an edit have matters only if the edit may be about it.
            if variant.edited is None or name in variant.edited or server in edited:
                required.append(server)
    return required


def servers_in(path: Path) -> list[str]:
    """Return the names of the servers in any CLI's settings file."""
    settings = Json.parse_settings(read_text(path))
    if path.suffix == ".toml":
        with suppress(tomllib.TOMLDecodeError):
            settings = Json(tomllib.loads(read_text(path)))
    return [name for section in _SECTIONS for name in settings[section].mapping]


class StartCheck:
    """Watches a CLI's output, and stops the call as soon as a required server has failed."""

    def __init__(self, required: Sequence[str], failed_servers: FailedServers) -> None:
        self._required = required
        self._failed_servers = failed_servers
        self._others: dict[str, str] = {}

    def __call__(self, line: bytes) -> None:
        for name, reason in self._failed_servers(line.decode(errors="replace")):
            cause = shorten(reason.strip(), 600)
            if name in self._required:
                raise TrialError(
                    Failure.MCP_SERVER,
                    f"{name}: {cause}\nCheck its command or URL. In a sandbox, a host that it "
                    f"needs must be in allow_hosts",
                )
            if len(self._others) < 100:
                self._others.setdefault(name, cause)

    def add_failures_to(self, result: AgentResult) -> None:
        """Tell of servers that are no part of the variant, such as those of the tested commit."""
        for name, why in self._others.items():
            result.warnings.append(f"The MCP server {name} did not start: {why}")
            if result.recorder:
                result.recorder.gap(f"the MCP server {name} did not start", [f"mcp {name}"])
