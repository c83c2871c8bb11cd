"""How Claude Code is launched."""

import os
import re
from pathlib import Path
from typing import Literal

from pydantic import Field

from pytest_youbencha.agents.base import Job
from pytest_youbencha.agents.claude.events import ClaudeEvents
from pytest_youbencha.agents.cli import (
    Call,
    CliAgent,
    CliConfig,
    MaxTurns,
    ProjectDoc,
    folder_options,
    option,
)
from pytest_youbencha.agents.cli_folder import CliFolder
from pytest_youbencha.agents.credentials import host_of
from pytest_youbencha.agents.events import EventParser
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.core.settings import OneOrMany
from pytest_youbencha.core.trial import Rates

_WORKING_TOOLS = "Bash,Read,Edit,Write,NotebookEdit,Skill,WebFetch,WebSearch"
_AS_JUDGE = (
    *("--tools", "Read,Grep,Glob"),
    *("--permission-mode", "dontAsk"),
    *("--setting-sources", "user"),
    *("--settings", '{"disableAllHooks":true}'),
    "--strict-mcp-config",
    "--disable-slash-commands",
)
_OWN_MODEL = re.compile(r"claude|fable|opus|sonnet|haiku|^default$")


class ClaudeCodeConfig(CliConfig):
    lenient_variables = frozenset({"system_prompt", "append_system_prompt"})

    max_turns: MaxTurns = None
    project_doc: ProjectDoc = "default"
    system_prompt: str | None = Field(None, description="Replaces Claude Code's own.")
    append_system_prompt: str | None = Field(None, description="Follows Claude Code's own.")
    permission_mode: (
        Literal["acceptEdits", "auto", "bypassPermissions", "default", "dontAsk", "manual", "plan"]
        | None
    ) = None
    allowed_tools: OneOrMany[str] | None = Field(
        None, description="The tools that need no approval, such as 'Bash(git *)'."
    )


class ClaudeCode(CliAgent):
    name = "claude-code"
    Config = ClaudeCodeConfig
    config: ClaudeCodeConfig
    has_effort = True
    efforts = ("low", "medium", "high", "xhigh", "max")
    definition_folders = (".claude/agents", ".github/agents")

    executable = "claude"
    npm_package = "@anthropic-ai/claude-code"
    credential_variables = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN")
    setting_variables = (
        "ANTHROPIC_BASE_URL",
        "ANTHROPIC_CUSTOM_HEADERS",
        "ANTHROPIC_*MODEL",
        "ANTHROPIC_BEDROCK_*",
        "ANTHROPIC_FOUNDRY_*",
        "ANTHROPIC_VERTEX_*",
        "API_TIMEOUT_MS",
        "CLAUDE_CODE_DISABLE_*",
        "CLAUDE_CODE_MAX_*",
        "CLAUDE_CODE_SKIP_*_AUTH",
        "CLAUDE_CODE_USE_*",
    )
    folder = CliFolder(".claude", "CLAUDE_CONFIG_DIR", ".credentials.json")
    login_command = "claude auth login"

    def can_be_priced(self, rates: Rates) -> bool:
        return bool(_OWN_MODEL.search(self.model or "default")) or super().can_be_priced(rates)

    def hosts(self) -> list[str]:
        url = self.environment.get("ANTHROPIC_BASE_URL", "https://api.anthropic.com")
        return [host_of(url), *(["platform.claude.com:443"] if self.credentials().file else [])]

    def call(self, job: Job) -> Call:
        limit = None if job.max_cost_usd is None else f"{max(job.max_cost_usd, 1e-6):.6f}"
        args = [
            *("-p", "--output-format", "stream-json", "--verbose", "--no-session-persistence"),
            *option("--model", self.model),
            *option("--effort", self.effort),
            *option("--agent", self.named_agent(job)),
            *option("--max-turns", self.config.max_turns),
            *option("--max-budget-usd", limit),
            *_text_option("system-prompt", self.config.system_prompt, job),
            *_text_option("append-system-prompt", self.config.append_system_prompt, job),
            *folder_options("--add-dir", job),
            *(_AS_JUDGE if job.read_only else self._permissions(job)),
        ]
        env = {"DISABLE_AUTOUPDATER": "1"}
        if job.read_only or self.config.project_doc == "none":
            env["CLAUDE_CODE_DISABLE_CLAUDE_MDS"] = "1"
        if job.read_only:
            # The change is in the prompt, where `@/any/path` would pull that file in.
            env["CLAUDE_CODE_DISABLE_ATTACHMENTS"] = "1"
        if job.sandbox.isolated:
            env |= {"IS_SANDBOX": "1", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        return Call(args, env, unset=["CLAUDECODE"])

    def _permissions(self, job: Job) -> list[str]:
        mode, tools = self.config.permission_mode, self.config.allowed_tools
        if mode is None and tools is None and job.sandbox.isolated:
            mode = "bypassPermissions"
        # Claude Code refuses that mode to root outside a sandbox.
        if mode == "bypassPermissions" and os.geteuid() == 0 and not job.sandbox.isolated:
            mode, tools = None, [_WORKING_TOOLS, *(tools or ())]
        if tools is None and mode in (None, "acceptEdits"):
            tools = [_WORKING_TOOLS]
        return [
            *option("--permission-mode", mode or "acceptEdits"),
            *option("--allowedTools", ",".join(tools or ())),
            # The API runs the search, so the sandbox's proxy could not stop it.
            *(["--disallowedTools", "WebSearch"] if job.sandbox.isolated else []),
        ]

    def parser(self, job: Job) -> EventParser:
        return ClaudeEvents(job.prompt)


def _text_option(name: str, text: str | None, job: Job) -> list[str]:
    """Through a file, since an argument holds only 128 KB."""
    if not text:
        return []
    path: Path = job.scratch / f"{name}.md"
    write_atomically(path, text)
    return option(f"--{name}-file", job.sandbox.inside(path))
