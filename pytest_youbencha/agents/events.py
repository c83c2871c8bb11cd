"""What the parsers of the CLIs' JSON-lines output share."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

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
from pytest_youbencha.trajectories.recorder import ActionRecorder
from pytest_youbencha.trajectories.trajectory import Action, ActionStatus, Kind

Tools = Mapping[str, tuple[Kind, str]]
"""For each tool of a CLI, its kind and the argument that holds its target.

The target of an `other` tool is a path that it searches in.
"""

STOPPED = "the agent was stopped before it had reported all that it did"
UNREADABLE = "an event was too long or too broken to read"

# In a script, a patch's lines end in a written `\n`.
_PATCHED = re.compile(r"\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)(?=\r?\n|\\n|$)")
_MAX_MODELS = 100


class EventParser(OutputParser):
    """Reads a CLI's JSON events into its actions, its log, its usage and its ending.

    A call counts only if the model replied and the CLI said that it had finished.
    """

    def __init__(self, prompt: str, *, keeps_folder: bool = False) -> None:
        self.prompt = prompt
        self.recorder = ActionRecorder(keeps_folder=keeps_folder)
        self.recorder.say("user", prompt)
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
        """Read a line of stderr, for a CLI that tells of its retries only there."""

    @abstractmethod
    def usage(self) -> Usage:
        """Return what the call used, once the process has ended."""

    def whole_record(self) -> ActionRecorder:
        """Return the actions, with what only the CLI's own files tell once it has ended."""
        return self.recorder

    def failure(self, ended: Exit, stderr: str) -> Fault | None:
        """Return what went wrong in a call that reached no limit and did not run out of time."""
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
        """Note that the model replied, so its API works."""
        self.replied, self.retrying, self.fault = True, None, None

    def said(self, text: str, *, reasoning: str = "", subagent: str = "") -> None:
        """Record a message of the model. The agent's own latest one is its final message."""
        self.heard()
        self.recorder.say("agent", text, reasoning=reasoning, subagent=subagent)
        if text:
            self.transcript.say("assistant", text)
            if not subagent:
                self.conclude(text)

    def conclude(self, text: str) -> None:
        self.final_message = shorten(text, MAX_FINAL_MESSAGE_CHARS)
        self.message_is_whole = self.final_message == text

    def called(self, action: Action, call_id: str, *, subagent: str = "") -> None:
        """Record a tool call, as an action and in the log."""
        self.heard()
        self.recorder.add(action, call_id, subagent=subagent)
        self.transcript.call(call_id, action.tool, action.arguments)

    def answered(
        self,
        call_id: str,
        status: ActionStatus,
        output: str,
        *,
        exit_code: int | None = None,
        subagent: str = "",
    ) -> None:
        """Record the outcome of a tool call."""
        self.recorder.settle(call_id, status, output, exit_code=exit_code, subagent=subagent)
        self.transcript.answer(call_id, output)

    def feed(self, chunk: bytes) -> None:
        self._stdout(chunk)

    def feed_stderr(self, chunk: bytes) -> None:
        self._stderr(chunk)

    def _on_line(self, line: bytes) -> None:
        if not line.startswith(b"{"):
            return
        if (event := Json.parse(line)).mapping:
            self.on_event(event)
            return
        self.recorder.gap(UNREADABLE)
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
        recorder = self.whole_record()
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


def tool_call(tools: Tools, name: str, arguments: Json) -> Action:
    """Return the action of a call that has no outcome yet."""
    given = arguments.mapping or ({"input": arguments.value} if arguments else {})
    action = Action("other", status="unfinished", tool=name, arguments=given)
    if name not in tools:
        return action
    kind, key = tools[name]
    target = arguments[key].text
    paths = tuple(filter(None, [target, *(item.text for item in arguments[key])]))
    if name == "apply_patch":
        return replace(action, kind="edit", edits=patched_files(arguments.text or target))
    if kind in ("other", "read"):
        return replace(action, kind=kind, reads=paths)
    return replace(action, kind=kind, target=target)


def patched_files(patch: str) -> tuple[str, ...]:
    """Return the paths in a patch of the form that OpenAI's models write."""
    return tuple(path.strip() for path in _PATCHED.findall(patch))


def text_of(content: Json) -> str:
    """Return the text of a value that is text, or a list of blocks of which some hold text."""
    return content.text or "\n".join(filter(None, (block["text"].text for block in content)))


def exit_code_of(value: Json) -> int | None:
    return value.value if type(value.value) is int and abs(value.value) < 1 << 32 else None


def tokens_from_prompt(prompt: Json, output: Json, read: Json, written: Json) -> Tokens | None:
    """Return the four counts, where `prompt` includes the cache's reads and writes."""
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
