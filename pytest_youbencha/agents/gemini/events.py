"""What Gemini CLI prints, and what only its session files tell."""

import re
from pathlib import Path

from pytest_youbencha.agents.events import EventParser, TokenCounter, tokens_from_prompt
from pytest_youbencha.agents.faults import api_fault
from pytest_youbencha.agents.gemini.actions import GeminiActions
from pytest_youbencha.agents.jsonvalue import Json, read_lines
from pytest_youbencha.core.errors import Failure
from pytest_youbencha.core.usage import Tokens, Usage
from pytest_youbencha.results.transcript import MAX_FINAL_MESSAGE_CHARS, AgentResult, Fault
from pytest_youbencha.sandbox.base import Exit

_RETRY = re.compile(r"Attempt \d+ failed")
_LOGGED_STATUS = re.compile(r"  code: (4\d\d),?")
_NOT_LOGGED_IN = 41
_HTTP_EXITS = range(400 - 256, 256)
"""It exits with the HTTP status, of which a process keeps the lowest byte."""


class GeminiEvents(EventParser):
    actions: GeminiActions

    def __init__(self, prompt: str, sessions: Path) -> None:
        super().__init__(prompt, GeminiActions(prompt, sessions))
        self.provider = "google"
        self._sessions = sessions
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
            case "tool_use":
                self.called(event["tool_id"], event["tool_name"].text, event["parameters"])
            case "tool_result":
                content = event["output"].text or event["error"]["message"].text
                self.transcript.answer(event["tool_id"].text, content or event["status"].text)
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
            self.said(text)
            self.actions.on_message(text)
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
        """A reply is written again each time that one of its tool calls moves on."""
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


def _counts(total: Json, prompt: Json, cached: Json) -> Tokens | None:
    """Its count of output leaves out thinking, which is billed as output too."""
    if total.count is None or prompt.count is None:
        return None
    return tokens_from_prompt(prompt, Json(total.count - prompt.count), cached, Json())
