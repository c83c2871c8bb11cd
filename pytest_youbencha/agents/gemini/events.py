"""Reads Gemini CLI's events and session files.

Its output has no turns, exit codes or sub-agents, and its session files have. So the record is made
from those, and the output serves if they lack a call that it showed.
"""

import re
from dataclasses import replace
from pathlib import Path

from pytest_youbencha.agents.events import (
    UNREADABLE,
    EventParser,
    TokenCounter,
    Tools,
    text_of,
    tokens_from_prompt,
    tool_call,
)
from pytest_youbencha.agents.faults import api_fault
from pytest_youbencha.agents.jsonvalue import Json, read_lines
from pytest_youbencha.core.errors import Failure
from pytest_youbencha.core.usage import Tokens, Usage
from pytest_youbencha.results.transcript import MAX_FINAL_MESSAGE_CHARS, AgentResult, Fault
from pytest_youbencha.sandbox.base import Exit
from pytest_youbencha.trajectories.recorder import ActionRecorder
from pytest_youbencha.trajectories.trajectory import TURNS, Action, ActionStatus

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
_RETRY = re.compile(r"Attempt \d+ failed")
_LOGGED_STATUS = re.compile(r"  code: (4\d\d),?")
_NOT_LOGGED_IN = 41
_HTTP_EXITS = range(400 - 256, 256)
"""It exits with the HTTP status, of which a process keeps the lowest byte."""


class GeminiEvents(EventParser):
    def __init__(self, prompt: str, sessions: Path) -> None:
        super().__init__(prompt)
        self.recorder.gap("Gemini CLI left no whole session file", [TURNS])
        self.provider = "google"
        self._sessions = sessions
        self._session_id = ""
        self._calls = 0
        self._pieces: list[str] = []
        self._length = 0
        self._result = Json()
        self._complaint = ""
        self._status: int | None = None

    def on_event(self, event: Json) -> None:
        if event["type"].text == "message" and event["role"].text == "assistant":
            self._add_piece(event["content"].text)
            return
        self._end_message()
        match event["type"].text:
            case "init":
                self.model = event["model"].text or None
                self._session_id = event["session_id"].text
            case "tool_use":
                self._calls += 1
                self.recorder.turn()
                action = _action(event["tool_name"].text, event["parameters"], title="")
                self.called(action, event["tool_id"].text)
            case "tool_result":
                call_id, status = event["tool_id"].text, event["status"].text
                error = event["error"]["message"].text
                output = event["output"].text or error
                self.recorder.settle(call_id, _status(status, error), output)
                self.transcript.answer(call_id, output or status)
            case "error":
                self._complaint = event["message"].text
                self.transcript.say("system", self._complaint)
            case "result":
                self._on_result(event)

    def _add_piece(self, text: str) -> None:
        self.heard()
        if text:
            self._pieces.append(text)
            self._length += len(text)
        # Between words if it can be, so that no secret is cut in two.
        if self._length > MAX_FINAL_MESSAGE_CHARS * (1 if text[-1:].isspace() else 2):
            self._end_message()

    def _end_message(self) -> None:
        if self._pieces:
            retrying, text = self.retrying, "".join(self._pieces)
            self.recorder.turn()
            self.said(text)
            self._pieces, self._length, self.retrying = [], 0, retrying

    def _on_result(self, event: Json) -> None:
        self._result, self.finished = event, True
        # The first event names the model that was asked for, which may be `auto` or be replaced.
        output = {
            name: used["output_tokens"].count or 0
            for name, used in event["stats"]["models"].items()
        }
        if any(output.values()):
            self.model = max(output, key=output.__getitem__)
        if event["error"]["type"].text == "FatalTurnLimitedError":
            self.limit_reached = "turns"
        elif event["status"].text != "success":
            self.fault = api_fault(event["error"]["message"].text or self._complaint)

    def on_log(self, line: str) -> None:
        if _RETRY.match(line):
            self.retrying = api_fault(line)
        elif found := _LOGGED_STATUS.fullmatch(line):
            self._status = int(found[1])

    def finish(self, ended: Exit, stderr: str) -> AgentResult:
        self.feed(b"\n")
        self._end_message()
        return super().finish(ended, stderr)

    def failure(self, ended: Exit, stderr: str) -> Fault | None:
        if ended.code == _NOT_LOGGED_IN:
            lines = [line for line in stderr.splitlines() if not line.startswith("YOLO mode")]
            return Fault(Failure.LOGIN, "\n".join(lines[-3:]))
        if self.fault:
            status = ended.code + 256 if ended.code in _HTTP_EXITS else self._status
            return api_fault(self.fault.message, status)
        return super().failure(ended, stderr)

    def whole_record(self) -> ActionRecorder:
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

    def usage(self) -> Usage:
        if not self.finished:
            return Usage(self._recorded(), complete=False)
        stats = self._result["stats"]
        return Usage(
            TokenCounter(
                (model, _counts(used["total_tokens"], used["input_tokens"], used["cached"]))
                for model, used in stats["models"].items() or [("", stats)]
            ).by_model
        )

    def _recorded(self) -> dict[str, Tokens] | None:
        """Add up the session files, which repeat a reply whenever one of its calls moves on."""
        counter = TokenCounter()
        for path in self._sessions.glob("*/chats/**/*.jsonl"):
            last = None
            for reply in read_lines(path, self._sessions, b'"tokens":{'):
                if (used := reply["tokens"]) and reply["id"].text != last:
                    last = reply["id"].text
                    counter.add(
                        reply["model"].text, _counts(used["total"], used["input"], used["cached"])
                    )
        return counter.by_model or None


class _Sessions:
    """Reads session files, which repeat a reply whenever one of its calls moves on."""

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
    """Return the code that the last lines of the tool's answer name. They leave out 0."""
    ending = _ENDING.search(output[-2000:])
    if ending is None or (ending["signal"] and not ending["code"]):
        return None
    return int(ending["code"] or 0)


def _status(status: str, error: str) -> ActionStatus:
    if status == "success":
        return "ok"
    if status == "cancelled" or error.startswith(_REFUSALS):
        return "refused"
    return "failed" if status == "error" else "unfinished"


def _counts(total: Json, prompt: Json, cached: Json) -> Tokens | None:
    """Work the output out from the total, since its own count leaves out billed thinking."""
    if total.count is None or prompt.count is None:
        return None
    return tokens_from_prompt(prompt, Json(total.count - prompt.count), cached, Json())
