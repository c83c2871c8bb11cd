"""Reads Claude Code's events."""

import re
from collections.abc import Callable
from dataclasses import replace
from posixpath import basename

from pytest_youbencha.agents.events import (
    EventParser,
    TokenCounter,
    Tools,
    text_of,
    tokens_from_fresh,
    tool_call,
)
from pytest_youbencha.agents.faults import api_fault
from pytest_youbencha.agents.jsonvalue import Json
from pytest_youbencha.core.usage import Tokens, Usage
from pytest_youbencha.core.words import some
from pytest_youbencha.trajectories.recorder import ActionRecorder
from pytest_youbencha.trajectories.trajectory import Action, ActionStatus

_TOOLS: Tools = {
    "Bash": ("command", "command"),
    "Monitor": ("command", "command"),
    "PowerShell": ("command", "command"),
    "Read": ("read", "file_path"),
    "Grep": ("other", "path"),
    "Edit": ("edit", "file_path"),
    "MultiEdit": ("edit", "file_path"),
    "Write": ("edit", "file_path"),
    "NotebookEdit": ("edit", "notebook_path"),
    "Skill": ("skill", "skill"),
    "Agent": ("subagent", "subagent_type"),
    "Task": ("subagent", "subagent_type"),
    "Workflow": ("subagent", "name"),
}
_EXIT_CODE = re.compile(r"Exit code (\d{1,9})\b")
_LATE_EXIT_CODE = re.compile(r"exit code (\d{1,9})\)?\Z")
_SLASH_COMMAND = re.compile(r"\s*/(\S+)")
_OPEN_MESSAGES = 1000
_REFUSALS_NAMED = 5


class ClaudeEvents(EventParser):
    """A sub-agent is known by the id of the call that started it."""

    def __init__(self, prompt: str, check_model: Callable[[str], None] | None = None) -> None:
        """`check_model` may raise to stop the call, once Claude Code has named its model."""
        super().__init__(prompt, keeps_folder=True)
        self._check_model = check_model
        self.provider = "anthropic"
        self._result = Json()
        self._category = ""
        self._closed = TokenCounter()
        self._open: dict[str, tuple[str, Tokens | None]] = {}
        self._started = False
        self._open_commands: dict[tuple[str, str], bool] = {}
        """For each command with no result yet, whether the result will tell how it ended."""
        self._in_background: dict[str, tuple[str, str]] = {}
        """The call and the caller of each command that is still running, by its task's id."""
        self._may_delegate: dict[str, str] = {}
        """For each call that can start a sub-agent, who made it."""

    def on_event(self, event: Json) -> None:
        subagent = event["parent_tool_use_id"].text
        if subagent in self._may_delegate:
            self.recorder.delegate(subagent, subagent, subagent=self._may_delegate.pop(subagent))
        match event["type"].text, event["subtype"].text:
            case "system", "init":
                self._on_init(event)
            case "system", "api_retry":
                self.retrying = api_fault(event["error"].text, event["error_status"].count)
            case "system", "task_notification" if event["task_id"].text in self._in_background:
                call_id, caller = self._in_background.pop(event["task_id"].text)
                if found := _LATE_EXIT_CODE.search(event["summary"].text):
                    self.recorder.exited(call_id, int(found[1]), subagent=caller)
            case "assistant", _:
                self._on_reply(event, subagent)
            case "user", _:
                for block in event["message"]["content"]:
                    if block["type"].text == "tool_result":
                        self._on_tool_result(event, block, subagent)
                    elif block["text"]:
                        self.recorder.say("system", block["text"].text, subagent=subagent)
            case "result", _:
                self._on_result(event)

    def whole_record(self) -> ActionRecorder:
        if not self._started:
            self.recorder.gap("Claude Code printed only its result, and not its events")
        return self.recorder

    def _on_init(self, event: Json) -> None:
        self.model, self.finished = event["model"].text or None, False
        if self.model and self._check_model:
            self._check_model(self.model)
        # A prompt that begins `/NAME` loads that skill, and no event says so.
        named = None if self._started else _SLASH_COMMAND.match(self.prompt)
        if named and named[1] in (skill.text for skill in event["skills"]):
            self.recorder.add(Action("skill", named[1], tool="Skill"))
        self._started = True

    def _on_reply(self, event: Json, subagent: str) -> None:
        message = event["message"]
        if event["error"] or message["model"].text == "<synthetic>":
            self._category, text = event["error"].text, text_of(message["content"])
            self.transcript.say("system", text)
            self.recorder.say("system", text, subagent=subagent)
            return
        self.heard()
        self.recorder.turn(message["id"].text, subagent=subagent)
        for block in message["content"]:
            if block["type"].text == "tool_use":
                self._on_call(block, subagent)
            else:
                self.said(block["text"].text, reasoning=block["thinking"].text, subagent=subagent)
        # A message comes again for each of its blocks, and the last count is the best.
        self._open[message["id"].text[:200]] = (message["model"].text, _counts(message["usage"]))
        if len(self._open) > _OPEN_MESSAGES:
            self._closed.add(*self._open.pop(next(iter(self._open))))

    def _on_call(self, block: Json, subagent: str) -> None:
        name, call_id = block["name"].text, block["id"].text
        action = tool_call(_TOOLS, name, block["input"])
        if name.startswith("mcp__"):
            target = name.removeprefix("mcp__").replace("__", "/", 1)
            action = replace(action, kind="mcp", target=target)
        elif action.kind == "command":
            waits = name != "Monitor" and not block["input"]["run_in_background"]
            self._open_commands[subagent, call_id] = waits
        elif action.kind in ("subagent", "skill"):
            self._may_delegate[call_id] = subagent
        if action.kind == "skill":
            action = replace(action, target=action.target.removeprefix("/"))
        self.called(action, call_id, subagent=subagent)

    def _on_tool_result(self, event: Json, block: Json, subagent: str) -> None:
        call_id, output = block["tool_use_id"].text, text_of(block["content"])
        details = event["tool_use_result"]
        status: ActionStatus = "failed" if block["is_error"] else "ok"
        code = None
        if self._open_commands.pop((subagent, call_id), False):
            if block["is_error"] and (found := _EXIT_CODE.match(output)):
                status, code = "ok", int(found[1])
            # A command can be moved to the background, and `grep` may exit with 1 and no error.
            elif not (details["backgroundTaskId"] or details["returnCodeInterpretation"]):
                code = None if block["is_error"] else 0
        if task_id := details["backgroundTaskId"].text:
            self._in_background[task_id] = call_id, subagent
        for about in event["tool_result_meta"]:
            if about["id"].text == call_id and about["non_execution_kind"]:
                status = "refused"
        if details["status"].text == "forked" and call_id in self._may_delegate:
            self.recorder.delegate(call_id, call_id, subagent=self._may_delegate.pop(call_id))
        self.answered(call_id, status, output, exit_code=code, subagent=subagent)

    def _on_result(self, event: Json) -> None:
        """Read a result. Background sub-agents lead to several, and each counts all before it."""
        self._result, self.finished = event, True
        subtype, text = event["subtype"].text, event["result"].text
        for denial in event["permission_denials"]:
            self.recorder.refuse(denial["tool_use_id"].text)
        if refused := [_refused_call(denial) for denial in event["permission_denials"]]:
            calls = some(list(dict.fromkeys(refused)), _REFUSALS_NAMED)
            self.warnings = [f"Claude Code's permissions refused {calls}"]
        if subtype == "error_max_turns":
            self.limit_reached = "turns"
        elif subtype == "error_max_budget_usd":
            self.limit_reached = "cost"
        elif event["is_error"] or subtype != "success":
            text = text or "\n".join(error.text for error in event["errors"]) or subtype
            category = f"{self._category} {event['terminal_reason'].text}".strip()
            self.fault = api_fault(text, event["api_error_status"].count, category)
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
        counter = TokenCounter(counts or [(self.model or "", _counts(result["usage"]))])
        # For a model that it does not know, Claude Code reports another model's price.
        guessed = any(used["costBasis"].text == "unknown" for _, used in models)
        return Usage(counter.by_model, None if guessed else result["total_cost_usd"].amount)


def _refused_call(denial: Json) -> str:
    """Name the tool and its file or program. The rest of a command may hold a secret."""
    given = denial["tool_input"]
    target = basename(given["file_path"].text) or given["command"].text.strip().partition(" ")[0]
    return f"{denial['tool_name'].text} {target}".strip()


def _counts(used: Json) -> Tokens | None:
    cache = used["cache_read_input_tokens"], used["cache_creation_input_tokens"]
    return tokens_from_fresh(used["input_tokens"], used["output_tokens"], *cache)


def _model_counts(used: Json) -> Tokens | None:
    cache = used["cacheReadInputTokens"], used["cacheCreationInputTokens"]
    return tokens_from_fresh(used["inputTokens"], used["outputTokens"], *cache)
