"""Gemini CLI's tool calls, as actions.

Its output has no turns, exit codes or sub-agents, and its session files have. So the record is made
from those, and the output serves if they lack a call that it showed.
"""

import re
from dataclasses import replace
from pathlib import Path

from pytest_youbencha.agents.actions import UNREADABLE, ActionReader, Tools, text_of, tool_call
from pytest_youbencha.agents.jsonvalue import Json, read_lines
from pytest_youbencha.trajectories.action import TURNS, Action, Status
from pytest_youbencha.trajectories.recorder import ActionRecorder

_TOOLS: Tools = {
    "run_shell_command": ("command", "command"),
    "read_file": ("read", "file_path"),
    "read_many_files": ("read", "include"),
    "grep_search": ("other", "dir_path"),
    "replace": ("edit", "file_path"),
    "write_file": ("edit", "file_path"),
    "activate_skill": ("skill", "name"),
    "invoke_agent": ("subagent", "agent_name"),
}
_MCP_TITLE = re.compile(r"(?P<tool>.+) \((?P<server>.+) MCP Server\)")
_ENDING = re.compile(
    r"(?:\nExit Code: (?P<code>\d{1,9}))?(?P<signal>\nSignal: .*)?(?:\nBackground PIDs: .*)?"
    r"\nProcess Group PGID: \d+\s*(?:</untrusted_context>)?\s*\Z"
)
_REFUSALS = ("Tool execution denied by policy", "Tool execution for")


class GeminiActions(ActionReader):
    def __init__(self, prompt: str, sessions: Path) -> None:
        super().__init__(prompt)
        self.recorder.gap("Gemini CLI left no whole session file", [TURNS])
        self._sessions = sessions
        self._session_id = ""
        self._calls = 0

    def on_event(self, event: Json) -> None:
        match event["type"].text:
            case "init":
                self._session_id = event["session_id"].text
            case "tool_use":
                self._calls += 1
                self.recorder.turn()
                action = _action(event["tool_name"].text, event["parameters"], title="")
                self.recorder.add(action, event["tool_id"].text)
            case "tool_result":
                error = event["error"]["message"].text
                status = _status(event["status"].text, error)
                self.recorder.settle(event["tool_id"].text, status, event["output"].text or error)

    def on_message(self, text: str) -> None:
        """The output has a message in pieces, and the parser joins them."""
        self.recorder.turn()
        self.recorder.say("agent", text)

    def finish(self) -> ActionRecorder:
        sessions = _Sessions(self.prompt, self._sessions)
        paths = sorted(self._sessions.glob("*/chats/**/*.jsonl")) if self._session_id else []
        heads = {path: next(read_lines(path, self._sessions), Json()) for path in paths}
        for path, head in heads.items():
            if head["sessionId"].text == self._session_id:
                sessions.read(path, "")
        if not sessions.recorder.turns or sessions.calls < self._calls:
            return self.recorder
        for path, head in heads.items():
            if head["kind"].text == "subagent":
                sessions.read(path, head["sessionId"].text or path.stem)
        return sessions.recorder


class _Sessions:
    """A reply is written again each time that one of its tool calls moves on."""

    def __init__(self, prompt: str, folder: Path) -> None:
        self.recorder = ActionRecorder()
        self.recorder.say("user", prompt)
        self.calls = 0
        self._folder = folder
        self._seen: set[int] = set()

    def read(self, path: Path, subagent: str) -> None:
        for record in read_lines(path, self._folder):
            reply_id, at = record["id"].text, record["timestamp"].text
            if not record.mapping:
                self.recorder.gap(UNREADABLE)
            elif record["type"].text == "gemini":
                if self._is_new(subagent, reply_id):
                    text = text_of(record["content"])
                    thought = "\n".join(one["description"].text for one in record["thoughts"])
                    self.recorder.turn(subagent=subagent)
                    self.recorder.say("agent", text, reasoning=thought, subagent=subagent, at=at)
                for call in record["toolCalls"]:
                    self._on_call(call, reply_id, subagent, at)
            elif (
                record["type"].text == "user" and subagent and (text := text_of(record["content"]))
            ):
                self.recorder.say("user", text, subagent=subagent, at=at)

    def _on_call(self, call: Json, reply_id: str, subagent: str, at: str) -> None:
        call_id, name = call["id"].text, call["name"].text
        if self._is_new(subagent, reply_id, call_id):
            self.calls += 1
            action = _action(name, call["args"], call["displayName"].text)
            self.recorder.add(action, call_id, subagent=subagent, at=at)
        if (started := call["agentId"].text) and self._is_new(subagent, reply_id, call_id, started):
            self.recorder.delegate(call_id, started, subagent=subagent)
        response = next(iter(call["result"]), Json())["functionResponse"]["response"]
        output = response["output"].text or response["error"].text
        has_ended = name == "run_shell_command" and not call["args"]["is_background"]
        code = _exit_code(output) if has_ended else None
        status = _status(call["status"].text, response["error"].text)
        self.recorder.settle(call_id, status, output, exit_code=code, subagent=subagent)

    def _is_new(self, *key: str) -> bool:
        new = hash(key) not in self._seen
        self._seen.add(hash(key))
        return new


def _action(name: str, arguments: Json, title: str) -> Action:
    action = tool_call(_TOOLS, name, arguments)
    if action.kind == "command":
        return replace(action, folder=arguments["dir_path"].text)
    if not name.startswith("mcp_"):
        return action
    found = _MCP_TITLE.fullmatch(title)
    target = f"{found['server']}/{found['tool']}" if found else name.removeprefix("mcp_")
    return replace(action, kind="mcp", target=target)


def _exit_code(output: str) -> int | None:
    """The last lines of the tool's answer name the code, unless that is 0."""
    ending = _ENDING.search(output[-2000:])
    if ending is None or (ending["signal"] and not ending["code"]):
        return None
    return int(ending["code"] or 0)


def _status(status: str, error: str) -> Status:
    if status == "success":
        return "ok"
    if status == "cancelled" or error.startswith(_REFUSALS):
        return "refused"
    return "failed" if status == "error" else "unfinished"
