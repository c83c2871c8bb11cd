"""What Codex prints, and what only its session files tell."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pytest_youbencha.agents.codex.actions import CodexActions
from pytest_youbencha.agents.events import EventParser, TokenCounter, tokens_from_prompt
from pytest_youbencha.agents.faults import api_fault
from pytest_youbencha.agents.jsonvalue import Json, read_lines
from pytest_youbencha.core.usage import Tokens, Usage

_NOT_ARGUMENTS = {"id", "type", "status", "aggregated_output", "exit_code", "result", "error"}
_CLOCK_SLACK_SECONDS = 3600


class CodexEvents(EventParser):
    def __init__(self, prompt: str, sessions: Path) -> None:
        super().__init__(prompt, CodexActions(prompt, sessions, self._session_files))
        self._sessions = sessions
        self._since = time.time() - _CLOCK_SLACK_SECONDS
        self._thread = ""
        self._running: set[str] = set()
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
            self.said(item["text"].text if done else "")
        else:
            self._delegated |= kind == "collab_tool_call"
            if item_id not in self._running:
                arguments = {k: v for k, v in item.mapping.items() if k not in _NOT_ARGUMENTS}
                self.called(item["id"], kind, Json(arguments))
                self._running.add(item_id)
            if done:
                self._running.discard(item_id)
                self.transcript.answer(item_id, _outcome(item))

    def usage(self) -> Usage:
        """Stdout names no model, leaves out subagents, and counts nothing after a failure."""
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
        """A service tier has its own prices, so its tokens count under a name such as `m-flex`."""
        event = next(read_lines(path, self._sessions, b'"thread_settings_applied"'), Json())
        tier = event["payload"]["thread_settings"]["service_tier"].text
        return None if tier in ("", "default") or self._tier_dropped else tier

    def _is_ours(self, payload: Json) -> bool:
        return self._thread in (payload["session_id"].text, payload["id"].text)

    def _session_files(self) -> Iterator[Path]:
        """Those of this thread and its subagents. Learns the model on the way."""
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


def _outcome(item: Json) -> str:
    blocks = "\n".join(block["text"].text for block in item["result"]["content"])
    output = item["aggregated_output"].text or blocks or item["error"]["message"].text
    code = item["exit_code"].count
    return f"{output}\n[exit code {code}]".lstrip() if code else output or item["status"].text


def _counts(used: Json) -> Tokens | None:
    cache = used["cached_input_tokens"], used["cache_write_input_tokens"]
    return tokens_from_prompt(used["input_tokens"], used["output_tokens"], *cache)
