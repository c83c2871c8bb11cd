"""Claude Code."""

import os
import re
from pathlib import Path
from typing import Literal

from pydantic import Field

from pytest_youbencha.agents.base import Job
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
from pytest_youbencha.agents.events import EventParser, Tally, tokens_from_fresh
from pytest_youbencha.agents.faults import api_fault
from pytest_youbencha.agents.jsonvalue import Json
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.core.settings import OneOrMany
from pytest_youbencha.core.trial import Rates
from pytest_youbencha.results.usage import Tokens, Usage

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
_OPEN_MESSAGES = 1000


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


class ClaudeEvents(EventParser):
    def __init__(self, prompt: str) -> None:
        super().__init__(prompt)
        self.provider = "anthropic"
        self._result = Json()
        self._category = ""
        self._closed = Tally()
        self._open: dict[str, tuple[str, Tokens | None]] = {}

    def on_event(self, event: Json) -> None:
        match event["type"].text, event["subtype"].text:
            case "system", "init":
                self.model, self.finished = event["model"].text or None, False
            case "system", "api_retry":
                self.retrying = api_fault(event["error"].text, event["error_status"].count)
            case "assistant", _:
                self._on_reply(event)
            case "user", _:
                for block in event["message"]["content"]:
                    if block["type"].text == "tool_result":
                        self.transcript.answer(block["tool_use_id"].text, _text(block["content"]))
            case "result", _:
                self._on_result(event)

    def _on_reply(self, event: Json) -> None:
        message = event["message"]
        if event["error"] or message["model"].text == "<synthetic>":
            self._category = event["error"].text
            self.transcript.say("system", _text(message["content"]))
            return
        self.heard()
        for block in message["content"]:
            if block["type"].text == "tool_use":
                self.called(block["id"], block["name"].text, block["input"])
            else:
                self.said(block["text"].text, by_subagent=bool(event["parent_tool_use_id"]))
        # A message comes again for each of its blocks, and the last count is the best.
        self._open[message["id"].text[:200]] = (message["model"].text, _counts(message["usage"]))
        if len(self._open) > _OPEN_MESSAGES:
            self._closed.add(*self._open.pop(next(iter(self._open))))

    def _on_result(self, event: Json) -> None:
        """Background subagents lead to several results. Each counts all that came before."""
        self._result, self.finished = event, True
        subtype, text = event["subtype"].text, event["result"].text
        if subtype == "error_max_turns":
            self.limit_reached = "turns"
        elif subtype == "error_max_budget_usd":
            self.limit_reached = "cost"
        elif event["is_error"] or subtype != "success":
            text = text or "\n".join(error.text for error in event["errors"]) or subtype
            self.fault = api_fault(text, event["api_error_status"].count, self._category)
        elif text and not self.replied and event["usage"]["output_tokens"].count != 0:
            # With `--output-format json` the result is all there is. A command's answer counts 0.
            self.said(text)
        elif text:
            self.conclude(text)

    def usage(self) -> Usage:
        result = self._result
        if not self.finished:
            for model, tokens in self._open.values():
                self._closed.add(model, tokens)
            return Usage(self._closed.by_model or None, complete=False)
        models = result["modelUsage"].items()
        counts = [(model, _model_counts(used)) for model, used in models]
        tally = Tally(counts or [(self.model or "", _counts(result["usage"]))])
        # For a model that it does not know, Claude Code reports another model's price.
        guessed = any(used["costBasis"].text == "unknown" for _, used in models)
        return Usage(tally.by_model, None if guessed else result["total_cost_usd"].amount)


def _text(content: Json) -> str:
    return content.text or "\n".join(block["text"].text for block in content)


def _counts(used: Json) -> Tokens | None:
    cache = used["cache_read_input_tokens"], used["cache_creation_input_tokens"]
    return tokens_from_fresh(used["input_tokens"], used["output_tokens"], *cache)


def _model_counts(used: Json) -> Tokens | None:
    cache = used["cacheReadInputTokens"], used["cacheCreationInputTokens"]
    return tokens_from_fresh(used["inputTokens"], used["outputTokens"], *cache)
