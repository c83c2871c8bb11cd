"""Reads Copilot CLI's events, and the usage file that alone has its tokens."""

import re
from dataclasses import replace
from pathlib import Path

from pytest_youbencha.agents.events import (
    EventParser,
    TokenCounter,
    Tools,
    exit_code_of,
    tokens_from_prompt,
    tool_call,
)
from pytest_youbencha.agents.faults import api_fault
from pytest_youbencha.agents.jsonvalue import Json, read_document
from pytest_youbencha.core.usage import Tokens, Usage
from pytest_youbencha.results.transcript import Fault
from pytest_youbencha.sandbox.base import Exit
from pytest_youbencha.trajectories.trajectory import Action, ActionStatus

USAGE_FILE = "usage.json"
_TOOLS: Tools = {
    "bash": ("command", "command"),
    "write_bash": ("command", "input"),
    "powershell": ("command", "command"),
    "view": ("read", "path"),
    "grep": ("other", "paths"),
    "rg": ("other", "paths"),
    "create": ("edit", "path"),
    "edit": ("edit", "path"),
    "apply_patch": ("edit", "input"),
    "skill": ("skill", "skill"),
    "task": ("subagent", "agent_type"),
}
_UNPACKED = re.compile(r"(?m)^Package extraction took.*\n?")
"""Copilot says this in every fresh HOME, so in every sandbox."""
_SHELL_ID = re.compile(r"<[^<>]*shellId: ([^\s<>]+)[^<>]*>\s*\Z")


class CopilotEvents(EventParser):
    def __init__(self, prompt: str, scratch: Path, *, on_github: bool) -> None:
        super().__init__(prompt)
        self.provider = "github" if on_github else "custom"
        self._scratch = scratch
        self._on_github = on_github
        self._premium_requests: float | None = None
        self._delegating: dict[str, str] = {}
        """For each call that can start a sub-agent, who made it."""
        self._skills_asked_for: set[str] = set()
        self._running: dict[str, tuple[str, str]] = {}
        """The call and the caller of each command that is still running, by its shell's id."""

    def failure(self, ended: Exit, stderr: str) -> Fault | None:
        return super().failure(ended, _UNPACKED.sub("", stderr))

    def on_event(self, event: Json) -> None:
        data, subagent = event["data"], event["agentId"].text
        call_id = data["toolCallId"].text
        match event["type"].text:
            case "user.message" if subagent:
                self.recorder.say("user", data["content"].text, subagent=subagent)
            case "assistant.message":
                self.recorder.turn(data["apiCallId"].text or None, subagent=subagent)
                text, thought = data["content"].text, data["reasoningText"].text
                self.said(text, reasoning=thought, subagent=subagent)
                if not subagent:
                    self.model = data["model"].text or self.model
            case "tool.execution_start":
                self._on_call(data, subagent)
            case "tool.execution_complete":
                self._on_result(data, subagent)
            case "system.notification" if data["kind"]["type"].text == "shell_completed":
                ended = data["kind"]
                self._on_exit(ended["shellId"].text, exit_code_of(ended["exitCode"]))
            case "subagent.started":
                self.recorder.delegate(
                    call_id, subagent, subagent=self._delegating.pop(call_id, "")
                )
            case "skill.invoked" if data["name"].text not in self._skills_asked_for:
                # A named agent's skills are loaded with no call of the tool.
                action = Action("skill", data["name"].text, tool="skill")
                self.recorder.add(action, subagent=subagent)
            case "model.call_failure":
                self.retrying = api_fault(data["errorMessage"].text, data["statusCode"].count)
            case "session_limits_exhausted.requested":
                self.limit_reached = "cost"
            case "session.error" if not subagent:
                self._on_error(data)
            case "result":
                self.finished = True
                self._premium_requests = event["usage"]["premiumRequests"].amount

    def _on_call(self, data: Json, subagent: str) -> None:
        call_id, arguments = data["toolCallId"].text, data["arguments"]
        action = tool_call(_TOOLS, data["toolName"].text, arguments)
        if server := data["mcpConfigServerName"].text or data["mcpServerName"].text:
            action = replace(action, kind="mcp", target=f"{server}/{data['mcpToolName'].text}")
        elif action.tool in ("grep", "rg") and arguments["path"].text:
            action = replace(action, reads=(arguments["path"].text,))
        elif action.kind == "subagent":
            self._delegating[call_id] = subagent
        elif action.kind == "skill":
            self._skills_asked_for.add(action.target)
        self.heard()
        self.recorder.add(action, call_id, subagent=subagent)
        # The arguments of `apply_patch` are a plain text, which an action holds in a mapping.
        self.transcript.call(call_id, action.tool, arguments.value)

    def _on_result(self, data: Json, subagent: str) -> None:
        call_id = data["toolCallId"].text
        output = data["result"]["content"].text or data["error"]["message"].text
        code = exit_code_of(data["shellExecution"]["exitCode"])
        self.answered(call_id, _status(data), output, exit_code=code, subagent=subagent)
        # After 30 seconds a command goes on by itself, and a later call tells how it ended.
        shell = _SHELL_ID.search(output[-1000:])
        if shell and code is None:
            self._running.setdefault(shell[1], (call_id, subagent))
        elif shell:
            self._on_exit(shell[1], code)

    def _on_exit(self, shell_id: str, code: int | None) -> None:
        if code is not None and shell_id in self._running:
            first_call, caller = self._running.pop(shell_id)
            self.recorder.exited(first_call, code, subagent=caller)

    def _on_error(self, error: Json) -> None:
        category, message = error["errorType"].text, error["message"].text
        if category == "session_limits" or message.startswith("Session limit"):
            self.limit_reached = "cost"
        else:
            category = category.replace("authentication", "unauthorized")
            self.fault = api_fault(message, error["statusCode"].count, category)

    def usage(self) -> Usage:
        """Read the usage file. With another provider, GitHub's units in it are all zero."""
        report = read_document(self._scratch / USAGE_FILE, self._scratch)
        by_model = None
        if isinstance(report["modelMetrics"].value, dict):
            models = report["modelMetrics"].items()
            counts = [(model, _counts(used["usage"])) for model, used in models]
            by_model = TokenCounter(counts).by_model
        if not self._on_github:
            return Usage(by_model)
        nano_credits = report["totalNanoAiu"].amount
        counted = nano_credits and report["aiCreditsStatus"].text not in ("unavailable", "partial")
        requests = report["totalPremiumRequestCost"].amount
        return Usage(
            by_model,
            credits=nano_credits / 1e9 if nano_credits and counted else None,
            premium_requests=self._premium_requests if requests is None else requests,
        )


def _counts(used: Json) -> Tokens | None:
    cache = used["cacheReadTokens"], used["cacheWriteTokens"]
    return tokens_from_prompt(used["inputTokens"], used["outputTokens"], *cache)


def _status(data: Json) -> ActionStatus:
    if data["success"]:
        return "ok"
    return "refused" if data["error"]["code"].text in ("denied", "rejected") else "failed"
