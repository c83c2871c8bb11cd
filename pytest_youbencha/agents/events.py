"""What the parsers of the CLIs' JSON-lines output share."""

from abc import abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from pytest_youbencha.agents.actions import STOPPED, UNREADABLE, ActionReader
from pytest_youbencha.agents.faults import api_fault, context_too_small, is_cut_off
from pytest_youbencha.agents.jsonvalue import Json
from pytest_youbencha.agents.process import OutputParser
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.usage import Tokens, Usage
from pytest_youbencha.results.transcript import (
    MAX_FINAL_MESSAGE_CHARS,
    AgentResult,
    Fault,
    Limit,
    Transcript,
    shorten,
)
from pytest_youbencha.sandbox.base import Exit
from pytest_youbencha.sandbox.processes.output import MAX_LINE_BYTES, Lines

_MAX_MODELS = 100


class EventParser(OutputParser):
    """A call counts only if the model replied and the CLI said that it had finished."""

    def __init__(self, prompt: str, actions: ActionReader) -> None:
        self.actions = actions
        self.warnings: list[str] = []
        self.transcript = Transcript()
        self.transcript.say("user", prompt)
        self.final_message = ""
        self.message_is_whole = True
        self.model: str | None = None
        self.provider: str | None = None
        self.replied = False
        self.finished = False
        self.limit_reached: Limit | None = None
        self.fault: Fault | None = None
        """The error that the CLI gave up on."""
        self.retrying: Fault | None = None
        """The last error of the API, until the model replies again."""
        self._stdout = Lines(self._on_line)
        self._stderr = Lines(lambda line: self.on_log(line.decode(errors="replace")))

    @abstractmethod
    def on_event(self, event: Json) -> None: ...

    def on_log(self, line: str) -> None:
        """A line of stderr, for a CLI that tells of its retries only there."""

    @abstractmethod
    def usage(self) -> Usage:
        """Called once the process has ended."""

    def failure(self, ended: Exit, stderr: str) -> Fault | None:
        """What went wrong, in a call that reached no limit and did not run out of time."""
        if self.fault:
            return self.fault
        if ended.code == 127:
            return Fault(Failure.AGENT_MISSING, f"it could not be started\n{stderr}".strip())
        if ended.code or not self.finished:
            # Once tools have run, stderr may quote them.
            if not self.replied and (told := api_fault(stderr)).kind is not Failure.CRASH:
                return told
            early = "" if self.finished else " before its output had a closing JSON event"
            return Fault(Failure.CRASH, f"it exited with {ended.code}{early}\n{stderr}".strip())
        if not self.replied:
            return Fault(Failure.CRASH, f"the model never replied\n{self.final_message}".strip())
        return None

    def heard(self) -> None:
        """The model replied, so its API works."""
        self.replied, self.retrying, self.fault = True, None, None

    def said(self, text: str, *, by_subagent: bool = False) -> None:
        self.heard()
        if text:
            self.transcript.say("assistant", text)
            if not by_subagent:
                self.conclude(text)

    def conclude(self, text: str) -> None:
        self.final_message = shorten(text, MAX_FINAL_MESSAGE_CHARS)
        self.message_is_whole = self.final_message == text

    def called(self, call_id: Json, name: str, arguments: Json) -> None:
        self.heard()
        self.transcript.call(call_id.text, name, arguments.value)

    def feed(self, chunk: bytes) -> None:
        self._stdout(chunk)

    def feed_stderr(self, chunk: bytes) -> None:
        self._stderr(chunk)

    def _on_line(self, line: bytes) -> None:
        if not line.startswith(b"{"):
            return
        if (event := Json.parse(line)).mapping:
            self.on_event(event)
            self.actions.on_event(event)
            return
        self.actions.recorder.gap(UNREADABLE)
        if len(line) >= MAX_LINE_BYTES:
            self.transcript.say("system", "[an event too long to read; the raw output has it]")

    def finish(self, ended: Exit, stderr: str) -> AgentResult:
        # It is too late for a last line to stop the program.
        with suppress(TrialError):
            self._stdout.flush()
        self._stderr.flush()
        usage = self.usage()
        if self.replied and usage.tokens == Tokens():
            # Some providers count nothing, and the CLI passes that on as zero.
            usage = replace(usage, by_model=None, reported_usd=None)
        # What is billed has replied, whatever the events show of it.
        self.replied |= bool(usage.premium_requests or (usage.tokens or Tokens()).output)
        if ended.timed_out:
            usage, fault = replace(usage, complete=False), self.retrying
        else:
            fault = None if self.limit_reached else self.failure(ended, stderr)
        if fault and fault.overflow and not self.replied:
            fault = context_too_small(fault)
        elif fault and self.replied and is_cut_off(fault):
            fault, self.limit_reached = None, "output"
        elif fault and fault.overflow:
            # The agent filled its own context, so the checks decide on what it left.
            fault = None
            if not ended.timed_out:
                self.limit_reached = "context"
        recorder = self.actions.finish()
        if ended.timed_out or not (self.finished or self.limit_reached):
            recorder.gap(STOPPED)
        return AgentResult(
            self.final_message,
            self.transcript.messages,
            usage,
            self.model,
            self.provider,
            limit_reached=self.limit_reached,
            fault=fault,
            message_is_whole=self.message_is_whole,
            recorder=recorder,
            warnings=self.warnings,
        )


def tokens_from_prompt(prompt: Json, output: Json, read: Json, written: Json) -> Tokens | None:
    """From a count of the prompt that includes what was read from the cache and written to it."""
    cache_read, cache_write = read.count or 0, written.count or 0
    if prompt.count is None or output.count is None or prompt.count < cache_read + cache_write:
        return None
    return Tokens(prompt.count - cache_read - cache_write, cache_read, cache_write, output.count)


def tokens_from_fresh(fresh: Json, output: Json, read: Json, written: Json) -> Tokens | None:
    if fresh.count is None or output.count is None:
        return None
    return Tokens(fresh.count, read.count or 0, written.count or 0, output.count)


class TokenCounter:
    """Adds up tokens by model. One count that cannot be read makes the sum unknown."""

    def __init__(self, counts: Iterable[tuple[str, Tokens | None]] = ()) -> None:
        self.by_model: dict[str, Tokens] | None = {}
        for model, tokens in counts:
            self.add(model, tokens)

    def add(self, model: str, tokens: Tokens | None) -> None:
        if tokens is None or self.by_model is None or len(self.by_model) > _MAX_MODELS:
            self.by_model = None
        else:
            self.by_model[model] = self.by_model.get(model, Tokens()) + tokens
