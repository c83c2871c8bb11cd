"""What opencode prints, and what only its database tells."""

import re
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_youbencha.agents.events import EventParser, TokenCounter, tokens_from_fresh
from pytest_youbencha.agents.faults import api_fault, context_too_small
from pytest_youbencha.agents.jsonvalue import Json, is_plain_file
from pytest_youbencha.agents.opencode.actions import OpencodeActions
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.usage import Tokens, Usage
from pytest_youbencha.results.transcript import AgentResult, Fault
from pytest_youbencha.sandbox.base import Exit

DATABASE = "opencode.db"
_LOGGED_ERROR = re.compile(
    r'level=ERROR .*?message=(failed|"stream error") .*?error="(.*?)(?<!\\)"'
)
_REPLIES = "SELECT data FROM message WHERE length(data) < 1000000 ORDER BY time_created, id"
_MAX_OVERFLOWS = 3
_NO_RIPGREP = (
    "opencode's search tools need `rg`, which it could not download. Install ripgrep, as with "
    "`apt install ripgrep` or `brew install ripgrep`"
)
_MAX_QUERY_STEPS = 50_000_000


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
        super().__init__(prompt, OpencodeActions(prompt, self._query, servers))
        self._scratch = scratch
        self._logged_in = logged_in
        self._printed = _Bill()
        self._delegated = False
        self._cause = ""
        self._overflows = 0
        """How often the context has overflowed since the last tool call."""
        self._is_cut_off = False

    def on_event(self, event: Json) -> None:
        part = event["part"]
        match event["type"].text:
            case "step_start":
                self.finished, self.retrying = False, None
            case "text" if not part["synthetic"]:
                self.said(part["text"].text)
            case "tool_use":
                state = part["state"]
                self.called(part["callID"], part["tool"].text, state["input"])
                self.transcript.answer(
                    part["callID"].text, state["output"].text or state["error"].text
                )
                self._delegated |= part["tool"].text == "task"
                self._overflows = 0
                if state["error"].text == "ripgrep execution failed" and not shutil.which("rg"):
                    raise TrialError(Failure.AGENT_MISSING, _NO_RIPGREP)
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
        """For a fault in its settings, the event says only to look in the log."""
        if not self.fault or not self._cause or self.replied:
            return super().failure(ended, stderr)
        if self._cause.startswith("ProviderModelNotFoundError") and not self._logged_in:
            return Fault(Failure.LOGIN, self._cause)
        return Fault(Failure.CONFIG if "not found" in self._cause else Failure.CRASH, self._cause)

    def usage(self) -> Usage:
        """Stdout names no model and leaves out subagents."""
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
