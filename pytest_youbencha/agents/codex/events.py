"""Reads Codex's events and session files.

Its output has no turns, sub-agents, failed patches or skills that the prompt names, and its session
files have. So the record is made from those, and the output serves if they lack a command that it
showed.
"""

import re
import shlex
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from pytest_youbencha.agents.events import (
    UNREADABLE,
    EventParser,
    TokenCounter,
    Tools,
    exit_code_of,
    patched_files,
    text_of,
    tokens_from_prompt,
    tool_call,
)
from pytest_youbencha.agents.faults import api_fault
from pytest_youbencha.agents.jsonvalue import Json, read_lines
from pytest_youbencha.core.shell import unwrapped
from pytest_youbencha.core.usage import Tokens, Usage
from pytest_youbencha.trajectories.recorder import ActionRecorder
from pytest_youbencha.trajectories.trajectory import TURNS, Action, ActionStatus

_TOOLS: Tools = {
    "exec_command": ("command", "cmd"),
    "shell_command": ("command", "command"),
    "write_stdin": ("command", "chars"),
    "apply_patch": ("edit", "input"),
    "view_image": ("read", "path"),
    "spawn_agent": ("subagent", "agent_type"),
}
_STATUSES: dict[str, ActionStatus] = {"completed": "ok", "failed": "failed", "declined": "refused"}
_BY_COMMANDS = ("command", "read", "edit", "skill")
"""What may be missing when a command is."""
_SKILL = re.compile(r"<skill>\s*<name>(.+?)</name>")
_APPLIES_PATCH = re.compile(r"\s*apply_patch\b")
_REFUSED = re.compile(r"\b(?:rejected|blocked by policy|not allowed)\b", re.IGNORECASE)
_RAN = ("Chunk ID:", "Wall time:", "Exit code:", "Script completed", "Script running")
_SCRIPT_ARGUMENT = re.compile(
    r"""\b(?P<key>cmd|chars)["']?\s*:\s*(?P<value>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`)?"""
)
_NOT_ARGUMENTS = {"id", "type", "status", "aggregated_output", "exit_code", "result", "error"}
_CLOCK_SLACK_SECONDS = 3600


class CodexEvents(EventParser):
    def __init__(self, prompt: str, sessions: Path) -> None:
        super().__init__(prompt)
        self.recorder.gap("Codex left no whole session file", [TURNS, *_BY_COMMANDS])
        self._sessions = sessions
        self._since = time.time() - _CLOCK_SLACK_SECONDS
        self._thread = ""
        self._running: set[str] = set()
        self._commands = 0
        self._printed: Tokens | None = None
        self._delegated = False
        self._failed = False
        self._tier_dropped = False

    def on_event(self, event: Json) -> None:
        match event["type"].text:
            case "thread.started":
                self._thread = event["thread_id"].text
            case "item.started" | "item.completed":
                self._on_item(event["item"], done=event["type"].text == "item.completed")
            case "error":
                self.retrying = api_fault(event["message"].text)
            case "turn.failed":
                self.fault, self._failed = api_fault(event["error"]["message"].text), True
            case "turn.completed":
                self.heard()
                self.finished, self._printed = True, _counts(event["usage"])

    def _on_item(self, item: Json, *, done: bool) -> None:
        kind, item_id = item["type"].text, item["id"].text[:200]
        if kind == "error":
            self.transcript.say("system", item["message"].text)
            self._tier_dropped |= item["message"].text.startswith("Configured service tier")
        elif kind == "reasoning":
            self.heard()
        elif kind == "agent_message":
            self.heard()
            if done:
                self.recorder.turn()
                self.said(item["text"].text)
        else:
            self._delegated |= kind == "collab_tool_call"
            self._on_call(item, item_id, done=done)

    def _on_call(self, item: Json, item_id: str, *, done: bool) -> None:
        """Record a call. The log has every kind, in the words that Codex printed."""
        action = _of_item(item)
        if item_id not in self._running:
            self.heard()
            self._running.add(item_id)
            arguments = {k: v for k, v in item.mapping.items() if k not in _NOT_ARGUMENTS}
            self.transcript.call(item_id, item["type"].text, arguments)
            if action:
                self._commands += action.kind == "command"
                self.recorder.turn()
                self.recorder.add(replace(action, status="unfinished"), item_id)
        if done:
            self._running.discard(item_id)
            self.transcript.answer(item_id, _outcome(item))
            if action:
                _settle(self.recorder, item_id, action, "")

    def whole_record(self) -> ActionRecorder:
        recorder = ActionRecorder()
        recorder.say("user", self.prompt)
        whole = False
        for path in sorted(self._session_files()):
            records = read_lines(path, self._sessions)
            head = next(records, Json())["payload"]
            is_ours = head["id"].text == self._thread
            session = _Session(recorder, "" if is_ours else head["id"].text or path.stem)
            session.read(records, head["subagent_history_start_ordinal"].count or 0)
            whole |= is_ours and recorder.turns > 0 and session.commands >= self._commands
        return recorder if whole else self.recorder

    def usage(self) -> Usage:
        """Read the session files: the output lacks the model, sub-agents and failed turns."""
        counter, found = TokenCounter(), False
        for path in self._session_files():
            found, tier = True, self._tier_in(path)
            for record in read_lines(path, self._sessions, b'"token_usage_record"'):
                payload = record["payload"]
                if record["type"].text == "token_usage_record" and self._is_ours(payload):
                    model = payload["model"].text
                    counter.add(f"{model}-{tier}" if tier else model, _counts(payload["usage"]))
        recorded = Usage(counter.by_model, complete=self.finished or self._failed)
        if (
            counter.by_model
            and (recorded.tokens or Tokens()).total >= (self._printed or Tokens()).total
        ):
            return recorded
        if self._printed:
            return Usage({self.model or "": self._printed}, complete=not self._delegated)
        return recorded if found and not self.replied else Usage()

    def _tier_in(self, path: Path) -> str | None:
        """Return the session's service tier, whose tokens count under a name such as `m-flex`."""
        event = next(read_lines(path, self._sessions, b'"thread_settings_applied"'), Json())
        tier = event["payload"]["thread_settings"]["service_tier"].text
        return None if tier in ("", "default") or self._tier_dropped else tier

    def _is_ours(self, payload: Json) -> bool:
        return self._thread in (payload["session_id"].text, payload["id"].text)

    def _session_files(self) -> Iterator[Path]:
        """Yield the files of this thread and its sub-agents, and learn the model on the way."""
        for path in self._sessions.glob("*/*/*/rollout-*.jsonl") if self._thread else ():
            with suppress(OSError):
                if path.stat().st_mtime < self._since:
                    continue
                head = next(read_lines(path, self._sessions), Json())["payload"]
                if head["id"].text == self._thread:
                    context = next(read_lines(path, self._sessions, b'"turn_context"'), Json())
                    self.model = context["payload"]["model"].text or None
                    self.provider = head["model_provider"].text or None
                if self._is_ours(head):
                    yield path


class _Session:
    """One session file. It has what the model asked for, and an item for what then ran.

    Newer models ask for one script, which can run many commands. Each has an item of its own.
    """

    def __init__(self, recorder: ActionRecorder, subagent: str) -> None:
        self.commands = 0
        self._recorder = recorder
        self._subagent = subagent
        self._at = ""
        self._replying = False
        self._open: dict[str, Action] = {}
        """The calls that no item has settled yet."""
        self._ran_in_script: set[str] = set()

    def read(self, records: Iterator[Json], first: int) -> None:
        """Read the records from `first` on. Those before it are a sub-agent's parent's."""
        for record in records:
            payload, self._at = record["payload"], record["timestamp"].text
            if not record.mapping:
                self._recorder.gap(UNREADABLE)
            elif (record["ordinal"].count or 0) < first:
                continue
            elif record["type"].text == "response_item":
                self._on_response(payload)
            elif payload["type"].text == "item_completed":
                self._on_item(payload["item"])

    def _on_response(self, payload: Json) -> None:
        kind, text = payload["type"].text, text_of(payload["content"])
        by_model = payload["role"].text == "assistant" or kind == "reasoning"
        by_model |= kind.endswith("_call")
        if by_model and not self._replying:
            self._recorder.turn(subagent=self._subagent)
        self._replying = by_model
        if kind.endswith("_call"):
            self._on_call(payload)
        elif kind.endswith("_call_output"):
            self._on_output(payload["call_id"].text, text_of(payload["output"]))
        elif by_model:
            said, thought = ("", text_of(payload["summary"])) if kind == "reasoning" else (text, "")
            self._recorder.say(
                "agent", said, reasoning=thought, subagent=self._subagent, at=self._at
            )
        elif payload["role"].text == "user" and (skill := _SKILL.match(text)):
            self._add(Action("skill", skill[1]))

    def _on_call(self, payload: Json) -> None:
        name, namespace = payload["name"].text or payload["type"].text, payload["namespace"].text
        arguments = payload["input"] or payload["action"] or Json.parse(payload["arguments"].text)
        action = tool_call(_TOOLS, name, arguments)
        if namespace.startswith("mcp__"):
            target = f"{namespace.removeprefix('mcp__').removesuffix('__')}/{name}"
            action = replace(action, kind="mcp", target=target)
        elif action.kind == "command":
            action = _of_command(replace(action, folder=arguments["workdir"].text))
        elif name == "web_search_call":
            action = replace(action, status="ok")
        self._open[payload["call_id"].text] = action
        self._add(action, payload["call_id"].text)

    def _on_output(self, call_id: str, output: str) -> None:
        action = self._open.get(call_id)
        if action is None:
            return
        status: ActionStatus = "ok"
        if output.startswith(("unsupported call", "Script failed")):
            status = "failed"
        elif action.kind in ("command", "edit", "mcp") and not output.startswith(_RAN):
            status = "refused" if _REFUSED.search(output) else "failed"
        if action.tool == "exec":
            self._after_script(str(action.arguments.get("input")), output, status)
        self._recorder.settle(call_id, status, output, subagent=self._subagent)
        # A command that is still running gets its item later.
        if action.tool != "exec_command" or status != "ok":
            del self._open[call_id]

    def _after_script(self, script: str, output: str, status: ActionStatus) -> None:
        """Add what gets no item: input to a running command, and the call that a script died of."""
        outcome: ActionStatus = "refused" if _REFUSED.search(output) else "failed"
        tried = None
        for found in _SCRIPT_ARGUMENT.finditer(script):
            quoted = found["value"] or ""
            text = Json.parse(quoted).text or quoted[1:-1]
            if found["key"] == "chars" and not quoted:
                self._recorder.gap("a script typed into a running command", _BY_COMMANDS)
            elif found["key"] == "chars" and text.strip():
                self._add(Action("command", text, tool="write_stdin"))
            elif found["key"] == "cmd" and text and text not in self._ran_in_script:
                tried = tried or _of_command(Action("command", text, tool="exec_command"))
        if not tried and (paths := patched_files(script)):
            tried = Action("edit", tool="apply_patch", edits=paths)
        if tried and status == "failed":
            self._add(replace(tried, status=outcome, output=output))
        self._ran_in_script.clear()

    def _on_item(self, item: Json) -> None:
        item_id, action = item["id"].text, _of_item(item)
        if item["type"].text == "UserMessage" and self._subagent:
            self._recorder.say(
                "user", text_of(item["content"]), subagent=self._subagent, at=self._at
            )
        if action is None:
            return
        self.commands += action.kind == "command"
        if self._open.pop(item_id, None):
            _settle(self._recorder, item_id, action, self._subagent)
        else:
            self._ran_in_script.add(action.target)
            self._add(action, item_id)
        if action.kind == "subagent":
            for started in (item["agent_thread_id"], *item["receiver_thread_ids"]):
                if started.text:
                    self._recorder.delegate(item_id, started.text, subagent=self._subagent)

    def _add(self, action: Action, call_id: str = "") -> None:
        self._recorder.add(action, call_id, subagent=self._subagent, at=self._at)


def _of_command(action: Action) -> Action:
    """Return what a command really is: Codex itself applies one that starts `apply_patch`."""
    if _APPLIES_PATCH.match(action.target):
        edits = patched_files(action.target)
        return replace(action, kind="edit", target="", tool="apply_patch", edits=edits)
    # With no input, `write_stdin` only waits for more output.
    return action if action.target else replace(action, kind="other")


def _of_item(item: Json) -> Action | None:
    """Return the action of an item, which the output and the session files spell differently."""
    status = _STATUSES.get(item["status"].text, "unfinished")
    match item["type"].text:
        case "command_execution" | "CommandExecution":
            code, command = exit_code_of(item["exit_code"]), _code_of(item["command"])
            return Action(
                "command",
                command,
                status="ok" if code is not None and status == "failed" else status,
                exit_code=code if code is not None and code >= 0 else None,
                output=item["aggregated_output"].text,
                tool="exec_command",
                arguments={"cmd": command},
                folder=unquote(item["cwd"].text.removeprefix("file://")),
            )
        case "file_change" | "FileChange":
            changes = item["changes"]
            paths = [*changes.mapping, *(change["path"].text for change in changes)]
            paths += [change["move_path"].text for _, change in changes.items()]
            return Action(
                "edit",
                status=status,
                output=item["stdout"].text + item["stderr"].text,
                tool="apply_patch",
                arguments={"changes": changes.value},
                edits=tuple(filter(None, paths)),
            )
        case "mcp_tool_call" | "McpToolCall":
            return Action(
                "mcp",
                f"{item['server'].text}/{item['tool'].text}",
                status=status,
                output=text_of(item["result"]["content"]) or item["error"]["message"].text,
                tool=item["tool"].text,
                arguments=item["arguments"].mapping,
            )
        case "collab_tool_call" | "CollabAgentToolCall" if item["tool"].text == "spawn_agent":
            return Action("subagent", status=status, tool="spawn_agent")
        case "SubAgentActivity" if item["kind"].text == "started":
            return Action("subagent", tool="spawn_agent")
    return None


def _code_of(command: Json) -> str:
    try:
        return unwrapped(shlex.split(command.text) or [word.text for word in command])
    except ValueError:
        return command.text


def _settle(recorder: ActionRecorder, call_id: str, action: Action, subagent: str) -> None:
    code = action.exit_code
    recorder.settle(call_id, action.status, action.output, exit_code=code, subagent=subagent)


def _outcome(item: Json) -> str:
    blocks = "\n".join(block["text"].text for block in item["result"]["content"])
    output = item["aggregated_output"].text or blocks or item["error"]["message"].text
    code = item["exit_code"].count
    return f"{output}\n[exit code {code}]".lstrip() if code else output or item["status"].text


def _counts(used: Json) -> Tokens | None:
    cache = used["cached_input_tokens"], used["cache_write_input_tokens"]
    return tokens_from_prompt(used["input_tokens"], used["output_tokens"], *cache)
