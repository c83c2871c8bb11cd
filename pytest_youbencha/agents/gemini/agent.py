"""How Google's Gemini CLI is launched."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pytest_youbencha.agents import instructions
from pytest_youbencha.agents.base import Job
from pytest_youbencha.agents.cli import (
    Call,
    CliAgent,
    CliConfig,
    MaxTurns,
    folder_options,
    option,
)
from pytest_youbencha.agents.events import EventParser
from pytest_youbencha.agents.gemini.events import GeminiEvents
from pytest_youbencha.agents.gemini.login import GeminiLogin
from pytest_youbencha.agents.install import NpmPackage
from pytest_youbencha.agents.jsonvalue import Json, is_plain_file, merged, read_settings
from pytest_youbencha.agents.mcp import START_SECONDS
from pytest_youbencha.core.folders import write_atomically

_UNATTENDED = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
}
_HEADLESS = {"NO_BROWSER": "true", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
_AS_JUDGE = {
    "hooksConfig": {"enabled": False},
    "advanced": {"ignoreLocalEnv": True},
    "context": {"fileFiltering": {"respectGitIgnore": False}},
}
_READING_TOOLS = ["read_file", "read_many_files", "list_directory", "glob", "grep_search"]
_WEB_TOOLS = ["google_web_search", "web_fetch"]
_LOGIN_FILES = (
    *("oauth_creds.json", "gemini-credentials.json", "google_accounts.json"),
    *("installation_id", ".env"),
)
_SERVER_STATUS = re.compile(r"✗ ([^\s:]+)(?: \(from .*?\))?: .* - ([\w ]+)$")


class GeminiConfig(CliConfig):
    max_turns: MaxTurns = None


class Gemini(CliAgent):
    name = "gemini-cli"
    Config = GeminiConfig
    config: GeminiConfig
    instruction_files = instructions.GEMINI
    mcp_files = (".gemini/settings.json",)

    package = NpmPackage("@google/gemini-cli", "gemini", oldest="0.39.1")
    login_kind = GeminiLogin
    login: GeminiLogin

    def before_launch(self, job: Job) -> None:
        """Ask for the MCP servers' status, since a run does not say which one failed."""
        required = self.required_servers(job)
        if not required:
            return
        settings = self._settings_for(job)
        servers = settings.get("mcpServers", {})
        if is_plain_file(file := job.tree / self.mcp_files[0], job.tree):
            servers |= read_settings(file)["mcpServers"].mapping
        # The list allows a server a few seconds, and the checkout's own entry cannot be overruled.
        # So it is made from another folder, with copies of the entries.
        timeout, tree = START_SECONDS * 1000, job.sandbox.inside(job.tree)
        settings["mcpServers"] = {
            name: {"cwd": tree, **Json(servers.get(name)).mapping, "timeout": timeout}
            for name in required
        }
        elsewhere = job.scratch / "mcp-list"
        elsewhere.mkdir()
        files, env = {"settings.json": json.dumps(settings)}, _HEADLESS | {"NO_COLOR": "1"}
        call = Call(["mcp", "list"], env, settings=files, shared=_LOGIN_FILES, cwd=elsewhere)
        self.ask(call, job)

    def failed_servers(self, line: str) -> Iterator[tuple[str, str]]:
        if found := _SERVER_STATUS.match(line.strip()):
            yield found[1], f"`gemini mcp list` gives its status as '{found[2]}'"

    def call(self, job: Job) -> Call:
        args = [
            *("--output-format", "stream-json", "--skip-trust"),
            *option("--model", self.model),
            *folder_options("--include-directories", job),
            *_policy(job),
        ]
        files = {"settings.json": json.dumps(self._settings_for(job))}
        if not job.read_only:
            shared = _LOGIN_FILES if self.variant else None
            return Call(
                [*args, "--approval-mode", "yolo"], _HEADLESS, settings=files, shared=shared
            )
        # It runs only in a folder that it trusts, and obeys that folder's hooks and settings.
        tree, elsewhere = job.sandbox.inside(job.tree), job.scratch / "judge"
        elsewhere.mkdir()
        args += [
            "--approval-mode",
            "default",
            "--extensions",
            "none",
            "--include-directories",
            tree,
        ]
        prompt = f"The project is in {tree}. Paths below start there.\n\n{job.prompt}"
        return Call(args, _HEADLESS, settings=files, cwd=elsewhere, stdin=prompt)

    def _settings_for(self, job: Job) -> dict[str, Any]:
        user = self.login.user_settings
        settings = user.mapping
        if job.sandbox.confines or job.read_only or self.variant:
            settings = {key: user[key].value for key in ("general", "model") if user[key]}
        if servers := self.mcp_servers.settings(job.sandbox):
            settings["mcpServers"] = servers
        return merged(
            settings,
            _UNATTENDED,
            _AS_JUDGE if job.read_only else {},
            {"security": {"auth": {"selectedType": kind}}}
            if (kind := self.login.auth_type)
            else {},
            {"model": {"maxSessionTurns": self.config.max_turns}} if self.config.max_turns else {},
        )

    def parser(self, job: Job) -> EventParser:
        return GeminiEvents(
            job.prompt, self.login.folder.sessions_of_call(self.login.home, job.scratch)
        )


def _policy(job: Job) -> list[str]:
    """Return the options for our tool policy. No approval mode is truly read-only."""
    if job.read_only:
        rules = [(_READING_TOOLS, "allow", 999), ("*", "deny", 998)]
    elif job.sandbox.confines:
        # The API runs these, so the sandbox's proxy could not stop them.
        rules = [(_WEB_TOOLS, "deny", 999)]
    else:
        return []
    path = job.scratch / "policy.toml"
    rule = '[[rule]]\ntoolName = {}\ndecision = "{}"\npriority = {}\n'
    write_atomically(path, "".join(rule.format(json.dumps(n), *rest) for n, *rest in rules))
    return option("--policy", job.sandbox.inside(path))
