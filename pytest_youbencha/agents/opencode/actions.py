"""opencode's tool calls, as actions. Those of sub-agents are only in its database."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from pytest_youbencha.agents.actions import (
    UNREADABLE,
    ActionReader,
    Tools,
    exit_code_of,
    tool_call,
)
from pytest_youbencha.agents.jsonvalue import Json
from pytest_youbencha.sandbox.processes.output import MAX_LINE_BYTES
from pytest_youbencha.trajectories.action import ACTION_KINDS, Action, Status
from pytest_youbencha.trajectories.recorder import ActionRecorder

_TOOLS: Tools = {
    "bash": ("command", "command"),
    "read": ("read", "filePath"),
    "grep": ("other", "path"),
    "edit": ("edit", "filePath"),
    "multiedit": ("edit", "filePath"),
    "write": ("edit", "filePath"),
    "apply_patch": ("edit", "patchText"),
    "skill": ("skill", "name"),
    "task": ("subagent", "subagent_type"),
}
_OTHER_BUILT_IN = ("plan_enter", "plan_exit", "list_mcp_", "read_mcp_")
_REFUSALS = ("The user rejected permission", "The user has specified a rule")
_PARTS_OF_SUBAGENTS = f"""
SELECT part.session_id, part.message_id, json_extract(message.data, '$.role'), part.time_created,
    substr(part.data, 1, {MAX_LINE_BYTES})
FROM part JOIN session ON session.id = part.session_id JOIN message ON message.id = part.message_id
WHERE session.parent_id IS NOT NULL ORDER BY part.message_id, part.id
"""


class OpencodeActions(ActionReader):
    def __init__(
        self, prompt: str, query: Callable[[str], Iterator[Any]], servers: Iterable[str]
    ) -> None:
        """`servers` are the names of the MCP servers that it is known to have."""
        super().__init__(prompt)
        self._query = query
        self._servers = sorted(servers, key=len, reverse=True)
        self._delegated = False

    def on_event(self, event: Json) -> None:
        if event["part"]:
            self._on_part(event["part"], event["part"]["messageID"].text)

    def finish(self) -> ActionRecorder:
        try:
            rows = self._query(_PARTS_OF_SUBAGENTS) if self._delegated else iter(())
            for session, message, role, created_ms, data in rows:
                part, subagent, at = Json.parse(str(data)), str(session), _time(Json(created_ms))
                if not part.mapping:
                    self.recorder.gap(UNREADABLE, ACTION_KINDS)
                elif role == "user":
                    self.recorder.say("user", part["text"].text, subagent=subagent, at=at)
                else:
                    self._on_part(part, str(message), subagent, at)
        except sqlite3.Error as error:
            self.recorder.gap(f"opencode's database cannot be read: {error}", ACTION_KINDS)
        return self.recorder

    def _on_part(self, part: Json, message_id: str, subagent: str = "", at: str = "") -> None:
        self.recorder.turn(message_id, subagent=subagent)
        text = part["text"].text
        if part["tool"]:
            call_id, action = part["callID"].text, self._action(part["tool"].text, part["state"])
            self.recorder.add(action, call_id, subagent=subagent, at=at)
            started = part["state"]["metadata"]["sessionId"].text
            self._delegated |= action.kind == "subagent"
            if action.kind == "subagent" and started:
                self.recorder.delegate(call_id, started, subagent=subagent)
        elif part["type"].text == "reasoning":
            self.recorder.say("agent", "", reasoning=text, subagent=subagent, at=at)
        elif text:
            self.recorder.say("agent", text, subagent=subagent, at=at)

    def _action(self, name: str, state: Json) -> Action:
        action = replace(
            tool_call(_TOOLS, name, state["input"]),
            status=_status(name, state),
            exit_code=exit_code_of(state["metadata"]["exit"]),
            output=state["output"].text or state["error"].text,
            folder=state["input"]["workdir"].text if name == "bash" else "",
        )
        if name in _TOOLS or "_" not in name or name.startswith(_OTHER_BUILT_IN):
            return action
        # opencode joins a server's name and its tool's with `_`, which either may hold too.
        for server in self._servers:
            if name.startswith(f"{server}_"):
                return replace(action, kind="mcp", target=f"{server}/{name[len(server) + 1 :]}")
        target = name.replace("_", "/") if name.count("_") == 1 else name
        return replace(action, kind="mcp", target=target)


def _status(name: str, state: Json) -> Status:
    if name == "invalid":
        return "failed"
    if state["status"].text == "completed":
        return "ok"
    if state["status"].text != "error":
        return "unfinished"
    return "refused" if state["error"].text.startswith(_REFUSALS) else "failed"


def _time(milliseconds: Json) -> str:
    seconds = (milliseconds.count or 0) / 1000
    return datetime.fromtimestamp(seconds, UTC).isoformat() if 0 < seconds < 1e11 else ""
