"""Copilot CLI's tool calls, as actions."""

import re
from dataclasses import replace

from pytest_youbencha.agents.actions import ActionReader, Tools, exit_code_of, tool_call
from pytest_youbencha.agents.jsonvalue import Json
from pytest_youbencha.trajectories.action import Action, Status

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
_SHELL_ID = re.compile(r"<[^<>]*shellId: ([^\s<>]+)[^<>]*>\s*\Z")


class CopilotActions(ActionReader):
    def __init__(self, prompt: str) -> None:
        super().__init__(prompt)
        self._delegating: dict[str, str] = {}
        """For each call that can start a sub-agent, who made it."""
        self._skills_asked_for: set[str] = set()
        self._running: dict[str, tuple[str, str]] = {}
        """The call and the caller of each command that is still running, by its shell's id."""

    def on_event(self, event: Json) -> None:
        data, subagent = event["data"], event["agentId"].text
        call_id = data["toolCallId"].text
        match event["type"].text:
            case "user.message" if subagent:
                self.recorder.say("user", data["content"].text, subagent=subagent)
            case "assistant.message":
                self.recorder.turn(data["apiCallId"].text or None, subagent=subagent)
                text, thought = data["content"].text, data["reasoningText"].text
                self.recorder.say("agent", text, reasoning=thought, subagent=subagent)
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
        self.recorder.add(action, call_id, subagent=subagent)

    def _on_result(self, data: Json, subagent: str) -> None:
        """After 30 seconds a command goes on by itself, and a later call tells how it ended."""
        call_id = data["toolCallId"].text
        output = data["result"]["content"].text or data["error"]["message"].text
        code = exit_code_of(data["shellExecution"]["exitCode"])
        self.recorder.settle(call_id, _status(data), output, exit_code=code, subagent=subagent)
        shell = _SHELL_ID.search(output[-1000:])
        if shell and code is None:
            self._running.setdefault(shell[1], (call_id, subagent))
        elif shell:
            self._on_exit(shell[1], code)

    def _on_exit(self, shell_id: str, code: int | None) -> None:
        if code is not None and shell_id in self._running:
            first_call, caller = self._running.pop(shell_id)
            self.recorder.exited(first_call, code, subagent=caller)


def _status(data: Json) -> Status:
    if data["success"]:
        return "ok"
    return "refused" if data["error"]["code"].text in ("denied", "rejected") else "failed"
