"""How GitHub Copilot CLI is launched."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from threading import Event
from typing import Any

from pytest_youbencha.agents import instructions
from pytest_youbencha.agents.base import Job
from pytest_youbencha.agents.cli import (
    Call,
    CliAgent,
    CliConfig,
    ProjectDoc,
    folder_options,
    option,
    private_file,
)
from pytest_youbencha.agents.copilot.events import USAGE_FILE, CopilotEvents
from pytest_youbencha.agents.copilot.login import CopilotLogin
from pytest_youbencha.agents.events import EventParser
from pytest_youbencha.agents.install import NpmPackage
from pytest_youbencha.agents.jsonvalue import Json, read_settings
from pytest_youbencha.agents.mcp import START_SECONDS
from pytest_youbencha.agents.process import Launch
from pytest_youbencha.core.trial import Rates
from pytest_youbencha.results.prices import unit_rate
from pytest_youbencha.results.transcript import AgentResult

_FEWEST_CREDITS = 30
_CONNECTION_KEY = re.compile(
    r"token|logged.?in|^(model|effort.?level|context.?tier|proxy.*)$", re.I
)
_FIRST_TURN = re.compile(rb'"type": ?"(assistant|model|tool)\.')
_OWN_FOLDERS = (".agents", ".claude", ".github")
"""Copilot finds skills and agents in these folders of HOME too."""
_OWN_VARIABLES = ("COPILOT_CUSTOM_INSTRUCTIONS_DIRS", "COPILOT_SKILLS_DIRS")
_AS_JUDGE = ("--available-tools=view,grep,glob,rg", "--allow-all-tools", "--disable-builtin-mcps")
_UNTRUSTED = {
    "COPILOT_ALLOW_ALL": "false",
    "GITHUB_COPILOT_PROMPT_MODE_EXTENSIONS": "false",
    "GITHUB_COPILOT_PROMPT_MODE_REPO_HOOKS": "false",
    "GITHUB_COPILOT_PROMPT_MODE_WORKSPACE_MCP": "false",
}


class CopilotConfig(CliConfig):
    project_doc: ProjectDoc = "default"


class Copilot(CliAgent):
    name = "copilot-cli"
    Config = CopilotConfig
    config: CopilotConfig
    has_effort = True
    definition_folders = (".github/agents",)
    instruction_files = instructions.COPILOT
    mcp_files = (".mcp.json", ".github/mcp.json")

    package = NpmPackage("@github/copilot", "copilot", "1.0.80", version_args=("--no-auto-update",))
    login_kind = CopilotLogin
    login: CopilotLogin

    def can_be_priced(self, rates: Rates) -> bool:
        units = (unit_rate(unit, self.model, rates) for unit in ("credit", "premium_request"))
        by_unit = not self.login.provider_url and any(rate is not None for rate in units)
        return by_unit or super().can_be_priced(rates)

    def call(self, job: Job) -> Call:
        args = [
            *("--output-format", "json", "--no-ask-user", "--no-auto-update"),
            *("--usage-output-file", f"{job.sandbox.inside(job.scratch)}/{USAGE_FILE}"),
            *option("--model", self.model),
            *option("--reasoning-effort", self.effort),
            *option("--agent", self.named_agent(job)),
            *option("--max-ai-credits", self._credit_limit(job)),
            *folder_options("--add-dir", job),
        ]
        if job.read_only or self.config.project_doc == "none":
            args.append("--no-custom-instructions")
        if job.read_only:
            return Call([*args, *_AS_JUDGE], _UNTRUSTED, settings=self._trusting_nothing(job))
        # Exactly "true" also loads the checkout's skills, hooks and MCP servers.
        env = {"COPILOT_ALLOW_ALL": "true"}
        if job.sandbox.confines:
            # These run on GitHub's side, where the sandbox's proxy could not stop them.
            args += ["--disable-builtin-mcps", "--excluded-tools=web_search"]
            env |= {"COPILOT_OFFLINE": "true"} if self.login.provider_url else {}
        if servers := self.mcp_servers.settings(job.sandbox):
            extra = {"tools": ["*"], "timeout": START_SECONDS * 1000}
            config = {"mcpServers": {name: entry | extra for name, entry in servers.items()}}
            file = private_file("mcp.json", json.dumps(config), job)
            args += ["--additional-mcp-config", f"@{file}"]
        args.append("--allow-all")
        if not self.variant or job.sandbox.confines:
            return Call(args, env)
        files = {
            name: json.dumps({k: v for k, v in settings.items() if _CONNECTION_KEY.search(k)})
            for name, settings in self._user_files(job).items()
        }
        return Call(args, env, _OWN_VARIABLES, settings=files, shared=(), hidden=_OWN_FOLDERS)

    def launch(self, job: Job) -> Launch:
        """Close GitHub's API when the first turn begins, so that no command can read the forge.

        Copilot needs it to log in and to fetch its policies, and works on without it.
        """
        launch, has_begun = super().launch(job), Event()

        def watch(line: bytes) -> None:
            if not has_begun.is_set() and _FIRST_TURN.search(line):
                has_begun.set()
            if launch.on_line:
                launch.on_line(line)

        access = replace(launch.access, closes={self.login.github_api: has_begun})
        return replace(launch, access=access, on_line=watch)

    def _trusting_nothing(self, job: Job) -> dict[str, str]:
        """Below a folder that the user trusts, Copilot starts the tree's hooks and servers."""
        return {"mcp-config.json": '{"mcpServers": {}}'} | {
            name: json.dumps(settings | {"trustedFolders": [], "trusted_folders": []})
            for name, settings in self._user_files(job).items()
        }

    def _user_files(self, job: Job) -> dict[str, dict[str, Any]]:
        login = self.login
        files = {login.folder.login: login.credentials().file}
        if not job.sandbox.confines:
            files = {
                login.folder.login: login.credentials().file or login.default_file,
                "settings.json": login.home / "settings.json",
            }
        return {
            n: read_settings(file).mapping for n, file in files.items() if file and file.exists()
        }

    def _credit_limit(self, job: Job) -> int | None:
        rate = unit_rate("credit", self.model, job.rates)
        if job.max_cost_usd is None or not rate or self.login.provider_url:
            return None
        return max(_FEWEST_CREDITS, math.floor(round(job.max_cost_usd / rate, 6)))

    def parser(self, job: Job) -> EventParser:
        return CopilotEvents(job.prompt, job.scratch, on_github=not self.login.provider_url)

    def failed_servers(self, line: str) -> Iterator[tuple[str, str]]:
        event = Json.parse(line) if "session.mcp_server" in line else Json()
        data, ours = event["data"], self.mcp_servers.names
        if event["type"].text == "session.mcp_servers_loaded":
            servers = dict.fromkeys(ours, Json({"status": "not loaded"}))
            servers |= {server["name"].text: server for server in data["servers"]}
            for name, server in servers.items():
                status = server["status"].text
                if status != "connected" and (status != "disabled" or name in ours):
                    yield name, server["error"].text or f"Copilot gives its status as '{status}'"

    def run(self, job: Job) -> AgentResult:
        result = super().run(job)
        result.can_reach_forge = not self.login.provider_url
        return result
