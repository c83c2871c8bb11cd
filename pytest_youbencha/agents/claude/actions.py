"""Claude Code's tool calls, as actions."""

import re
from dataclasses import replace

from pytest_youbencha.agents.actions import ActionReader, Tools, text_of, tool_call
from pytest_youbencha.agents.jsonvalue import Json
from pytest_youbencha.trajectories.action import Action, Status
from pytest_youbencha.trajectories.recorder import ActionRecorder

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


class ClaudeActions(ActionReader):
    """A sub-agent is known by the id of the call that started it."""

    def __init__(self, prompt: str) -> None:
        super().__init__(prompt, keeps_folder=True)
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
            case "system", "init" if not self._started:
                self._on_start(event)
            case "system", "task_notification" if event["task_id"].text in self._in_background:
                call_id, caller = self._in_background.pop(event["task_id"].text)
                if found := _LATE_EXIT_CODE.search(event["summary"].text):
                    self.recorder.exited(call_id, int(found[1]), subagent=caller)
            case "assistant", _:
                self._on_reply(event, subagent)
            case "user", _:
                for block in event["message"]["content"]:
                    if block["type"].text == "tool_result":
                        self._on_result(event, block, subagent)
                    elif block["text"]:
                        self.recorder.say("system", block["text"].text, subagent=subagent)
            case "result", _:
                for denial in event["permission_denials"]:
                    self.recorder.refuse(denial["tool_use_id"].text)

    def finish(self) -> ActionRecorder:
        if not self._started:
            self.recorder.gap("Claude Code printed only its result, and not its events")
        return self.recorder

    def _on_start(self, event: Json) -> None:
        """A prompt that begins `/NAME` loads that skill, and no event says so."""
        self._started = True
        named = _SLASH_COMMAND.match(self.prompt)
        if named and named[1] in (skill.text for skill in event["skills"]):
            self.recorder.add(Action("skill", named[1], tool="Skill"))

    def _on_reply(self, event: Json, subagent: str) -> None:
        message = event["message"]
        if event["error"] or message["model"].text == "<synthetic>":
            self.recorder.say("system", text_of(message["content"]), subagent=subagent)
            return
        self.recorder.turn(message["id"].text, subagent=subagent)
        for block in message["content"]:
            if block["type"].text == "tool_use":
                self._on_call(block, subagent)
            else:
                text, thought = block["text"].text, block["thinking"].text
                self.recorder.say("agent", text, reasoning=thought, subagent=subagent)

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
        self.recorder.add(action, call_id, subagent=subagent)

    def _on_result(self, event: Json, block: Json, subagent: str) -> None:
        call_id, output = block["tool_use_id"].text, text_of(block["content"])
        details = event["tool_use_result"]
        status: Status = "failed" if block["is_error"] else "ok"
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
        self.recorder.settle(call_id, status, output, exit_code=code, subagent=subagent)
