"""Reads opencode's events, and the database that alone has its sub-agents and its models."""

import os
import re
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pytest_youbencha.agents.events import (
    UNREADABLE,
    EventParser,
    TokenCounter,
    Tools,
    exit_code_of,
    tokens_from_fresh,
    tool_call,
)
from pytest_youbencha.agents.faults import api_fault, context_too_small
from pytest_youbencha.agents.jsonvalue import Json, is_plain_file
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.usage import Tokens, Usage
from pytest_youbencha.results.transcript import AgentResult, Fault
from pytest_youbencha.sandbox.base import Exit
from pytest_youbencha.sandbox.processes.output import MAX_LINE_BYTES
from pytest_youbencha.trajectories.recorder import ActionRecorder
from pytest_youbencha.trajectories.trajectory import ACTION_KINDS, Action, ActionStatus

DATABASE = "opencode.db"
_LOGGED_ERROR = re.compile(
    r'level=ERROR .*?message=(failed|"stream error") .*?error="(.*?)(?<!\\)"'
)
_REPLIES = "SELECT data FROM message WHERE length(data) < 1000000 ORDER BY time_created, id"
_MAX_OVERFLOWS = 3
NO_RIPGREP = (
    "opencode's search tools need `rg`, which it cannot download here. Install ripgrep, as with "
    "`apt install ripgrep` or `brew install ripgrep`"
)
_MAX_QUERY_STEPS = 50_000_000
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


def find_ripgrep() -> str | None:
    """Return the `rg` on PATH, or else the one that opencode has downloaded for the user."""
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return shutil.which("rg") or shutil.which("rg", path=Path(cache, "opencode", "bin"))


class _Bill:
    """Adds up replies. opencode gives a cost of 0 for a model whose price it does not know."""

    def __init__(self) -> None:
        self._counter = TokenCounter()
        self._usd: float | None = 0.0

    def add(self, model: str, reply: Json) -> None:
        used, cost = reply["tokens"], reply["cost"].amount
        cache = used["cache"]["read"], used["cache"]["write"]
        tokens = tokens_from_fresh(used["input"], used["output"], *cache)
        tokens = tokens and tokens + Tokens(output=used["reasoning"].count or 0)
        self._counter.add(model, tokens)
        if tokens != Tokens():
            self._usd = self._usd + cost if cost and self._usd is not None else None

    @property
    def usage(self) -> Usage:
        return Usage(self._counter.by_model, self._usd or None)


class OpencodeEvents(EventParser):
    def __init__(
        self, prompt: str, scratch: Path, *, logged_in: bool, servers: Iterable[str] = ()
    ) -> None:
        """`servers` are the names of the MCP servers that it is known to have."""
        super().__init__(prompt)
        self._scratch = scratch
        self._logged_in = logged_in
        self._servers = sorted(servers, key=len, reverse=True)
        self._printed = _Bill()
        self._delegated = False
        self._cause = ""
        self._overflows = 0
        """How often the context has overflowed since the last tool call."""
        self._is_cut_off = False

    def on_event(self, event: Json) -> None:
        part = event["part"]
        if part and not part["synthetic"]:
            self.recorder.turn(part["messageID"].text)
        match event["type"].text:
            case "step_start":
                self.finished, self.retrying = False, None
            case "text" if part["synthetic"]:
                self.recorder.say("system", part["text"].text)
            case "text":
                self.said(part["text"].text)
            case "reasoning":
                self.recorder.say("agent", "", reasoning=part["text"].text)
            case "tool_use":
                self._on_call(part)
            case "step_finish":
                self.replied = self.finished = True
                self._is_cut_off = part["reason"].text == "length"
                self._printed.add("", part)
            case "error":
                name, data = event["error"]["name"].text, event["error"]["data"]
                # Without its log, a missing key shows only as an "unexpected server error".
                keyless = name == "UnknownError" and not (self._logged_in or self.replied)
                category = "unauthorized" if keyless or name == "ProviderAuthError" else name
                self.fault = api_fault(data["message"].text, data["statusCode"].count, category)
                if self.fault.overflow:
                    self._on_overflow(self.fault)

    def _on_call(self, part: Json) -> None:
        call_id, action = part["callID"].text, self._action(part)
        self.called(action, call_id)
        self.transcript.answer(call_id, action.output)
        self._note_subagent(part, action, "")
        self._overflows = 0
        if action.output == "ripgrep execution failed" and not find_ripgrep():
            raise TrialError(Failure.AGENT_MISSING, NO_RIPGREP)

    def _note_subagent(self, part: Json, action: Action, caller: str) -> None:
        if action.kind == "subagent":
            self._delegated = True
            if started := part["state"]["metadata"]["sessionId"].text:
                self.recorder.delegate(part["callID"].text, started, subagent=caller)

    def _action(self, part: Json) -> Action:
        name, state = part["tool"].text, part["state"]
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

    def _on_overflow(self, refusal: Fault) -> None:
        """Stop opencode where it would compact the conversation and try again without end."""
        if not self.replied:
            fault = context_too_small(refusal)
            raise TrialError(fault.kind, fault.message)
        self._overflows += 1
        if self._overflows == _MAX_OVERFLOWS:
            self.limit_reached = "context"
            raise TrialError(Failure.LIMIT, refusal.message)

    def finish(self, ended: Exit, stderr: str) -> AgentResult:
        result = super().finish(ended, stderr)
        if self._is_cut_off and not (result.fault or ended.timed_out):
            result.limit_reached = "output"
        return result

    def on_log(self, line: str) -> None:
        if found := _LOGGED_ERROR.search(line[:4000]):
            if found[1] == "failed":
                self._cause = found[2]
            else:
                self.retrying = api_fault(found[2])

    def failure(self, ended: Exit, stderr: str) -> Fault | None:
        """Take a fault in its settings from the log, since the event says only to look there."""
        if not self.fault or not self._cause or self.replied:
            return super().failure(ended, stderr)
        if self._cause.startswith("ProviderModelNotFoundError") and not self._logged_in:
            return Fault(Failure.LOGIN, self._cause)
        return Fault(Failure.CONFIG if "not found" in self._cause else Failure.CRASH, self._cause)

    def whole_record(self) -> ActionRecorder:
        try:
            rows = self._query(_PARTS_OF_SUBAGENTS) if self._delegated else iter(())
            for session, message, role, created_ms, data in rows:
                part, subagent, at = Json.parse(str(data)), str(session), _time(Json(created_ms))
                if not part.mapping:
                    self.recorder.gap(UNREADABLE, ACTION_KINDS)
                elif role == "user":
                    self.recorder.say("user", part["text"].text, subagent=subagent, at=at)
                else:
                    self.recorder.turn(str(message), subagent=subagent)
                    self._on_subagents_part(part, subagent, at)
        except sqlite3.Error as error:
            self.recorder.gap(f"opencode's database cannot be read: {error}", ACTION_KINDS)
        return self.recorder

    def _on_subagents_part(self, part: Json, subagent: str, at: str) -> None:
        text = part["text"].text
        if part["tool"]:
            action = self._action(part)
            self.recorder.add(action, part["callID"].text, subagent=subagent, at=at)
            self._note_subagent(part, action, subagent)
        elif part["type"].text == "reasoning":
            self.recorder.say("agent", "", reasoning=text, subagent=subagent, at=at)
        elif text:
            self.recorder.say("agent", text, subagent=subagent, at=at)

    def usage(self) -> Usage:
        """Read the database, since the output names no model and leaves out sub-agents."""
        recorded, found = _Bill(), False
        with suppress(sqlite3.Error):
            for reply in self._recorded_replies():
                self.model = self.model or reply["modelID"].text or None
                self.provider = self.provider or reply["providerID"].text or None
                recorded.add(f"{reply['providerID'].text}/{reply['modelID'].text}", reply)
                found = True
        printed, ended = self._printed.usage, self.finished or self.fault is not None
        if found and _total(recorded.usage) >= _total(printed):
            return replace(recorded.usage, complete=ended)
        if printed.by_model == {} and (self.replied or not self.fault):
            return Usage()
        return replace(printed, complete=ended and not self._delegated)

    def _recorded_replies(self) -> Iterator[Json]:
        messages = (Json.parse(str(data)) for (data,) in self._query(_REPLIES))
        return (message for message in messages if message["role"].text == "assistant")

    def _query(self, query: str) -> Iterator[Any]:
        path = self._scratch / DATABASE
        if is_plain_file(path, self._scratch):
            with closing(
                sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
            ) as database:
                # The agent could write here, so the query must not be able to run for ever.
                database.set_progress_handler(lambda: 1, _MAX_QUERY_STEPS)
                yield from database.execute(query)


def _total(usage: Usage) -> int:
    return (usage.tokens or Tokens()).total


def _status(name: str, state: Json) -> ActionStatus:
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
