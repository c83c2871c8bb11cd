"""How GitHub Copilot CLI is launched."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

from pytest_youbencha.agents.base import Job
from pytest_youbencha.agents.cli import (
    Call,
    CliAgent,
    CliConfig,
    ProjectDoc,
    folder_options,
    option,
)
from pytest_youbencha.agents.cli_folder import CliFolder
from pytest_youbencha.agents.copilot.events import USAGE_FILE, CopilotEvents
from pytest_youbencha.agents.credentials import host_of
from pytest_youbencha.agents.events import EventParser
from pytest_youbencha.agents.jsonvalue import read_settings
from pytest_youbencha.core.trial import Rates
from pytest_youbencha.results.prices import unit_rate
from pytest_youbencha.results.transcript import AgentResult

_FEWEST_CREDITS = 30
_GITHUB_TOKENS = ("COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN")
_PROVIDER_KEYS = ("COPILOT_PROVIDER_BEARER_TOKEN", "COPILOT_PROVIDER_API_KEY")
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

    executable = "copilot"
    npm_package = "@github/copilot"
    credential_variables = (*_GITHUB_TOKENS, *_PROVIDER_KEYS)
    setting_variables = (
        "COPILOT_PROVIDER_*",
        "COPILOT_MODEL",
        "COPILOT_OFFLINE",
        "COPILOT_GH_HOST",
        "GH_HOST",
    )
    folder = CliFolder(".copilot", "COPILOT_HOME", "config.json")
    login_command = "copilot login"

    @property
    def provider_url(self) -> str | None:
        """The user's own model provider. With one, GitHub is not needed."""
        return self.environment.get("COPILOT_PROVIDER_BASE_URL")

    def accepted_credentials(self) -> Sequence[str]:
        return _PROVIDER_KEYS if self.provider_url else _GITHUB_TOKENS

    def login_file(self) -> Path | None:
        return None if self.provider_url else super().login_file()

    def can_be_priced(self, rates: Rates) -> bool:
        units = (unit_rate(unit, self.model, rates) for unit in ("credit", "premium_request"))
        by_unit = not self.provider_url and any(rate is not None for rate in units)
        return by_unit or super().can_be_priced(rates)

    def hosts(self) -> list[str]:
        if self.provider_url:
            return [host_of(self.provider_url)]
        env = self.environment
        github = env.get("COPILOT_GH_HOST") or env.get("GH_HOST", "github.com")
        github = github.rpartition("://")[2].strip("/")
        models = "*.githubcopilot.com" if github == "github.com" else f"copilot-api.{github}"
        return [f"api.{github}:443", f"{models}:443"]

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
        if job.sandbox.isolated:
            # These run on GitHub's side, where the sandbox's proxy could not stop them.
            args += ["--disable-builtin-mcps", "--excluded-tools=web_search"]
            env |= {"COPILOT_OFFLINE": "true"} if self.provider_url else {}
        return Call([*args, "--allow-all"], env)

    def _trusting_nothing(self, job: Job) -> dict[str, str]:
        """Below a folder that the user trusts, Copilot starts the tree's hooks and servers."""
        files = {self.folder.login: self.login_file()}
        if not job.sandbox.isolated:
            files = {
                self.folder.login: self.login_file() or self.default_login_file,
                "settings.json": self.home / "settings.json",
            }
        return {"mcp-config.json": '{"mcpServers": {}}'} | {
            name: json.dumps(
                read_settings(file).mapping | {"trustedFolders": [], "trusted_folders": []}
            )
            for name, file in files.items()
            if file and file.exists()
        }

    def _credit_limit(self, job: Job) -> int | None:
        rate = unit_rate("credit", self.model, job.rates)
        if job.max_cost_usd is None or not rate or self.provider_url:
            return None
        return max(_FEWEST_CREDITS, math.floor(round(job.max_cost_usd / rate, 6)))

    def parser(self, job: Job) -> EventParser:
        return CopilotEvents(job.prompt, job.scratch, on_github=not self.provider_url)

    def run(self, job: Job) -> AgentResult:
        result = super().run(job)
        result.can_reach_forge = not self.provider_url
        return result
