"""What an agent said and did, in one shape for every agent."""

import json
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from pytest_youbencha.core.errors import Failure
from pytest_youbencha.core.usage import Spend, Usage
from pytest_youbencha.trajectories.recorder import ActionRecorder

MAX_MESSAGE_CHARS = 64_000
MAX_FINAL_MESSAGE_CHARS = 1_000_000
MAX_TRANSCRIPT_CHARS = 4_000_000
_OVERHEAD_CHARS = 200
_NAME_CHARS = 200

Limit = Literal["turns", "cost", "context", "output"]
Role = Literal["system", "user", "assistant", "tool"]


def now() -> str:
    return iso_time(datetime.now(UTC))


def iso_time(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def shorten(text: str, limit: int) -> str:
    """Keep both ends of a long text, and say how much lay between."""
    if len(text) <= limit:
        return text
    # Cut between words, so that no half of a secret is left where redaction cannot see it.
    head, tail = text[: limit // 2], text[-(limit // 2) :]
    head = head[: max(head.rfind(" "), head.rfind("\n"), len(head) - 512, 0)]
    tail = tail[min((i for i in map(tail.find, " \n") if 0 <= i < 512), default=512) :]
    return f"{head}\n[{len(text) - len(head) - len(tail)} characters left out]\n{tail}"


class Transcript:
    """Messages as in `youbencha.log.json`. A long run keeps its start and its end."""

    def __init__(self) -> None:
        self._start: list[dict[str, Any]] = []
        self._end: deque[tuple[int, dict[str, Any]]] = deque()
        self._start_size = self._end_size = self._dropped = 0

    def say(self, role: Role, content: str) -> None:
        self._add(role, content)

    def call(self, call_id: str, name: str, arguments: Any) -> None:
        text = json.dumps(arguments, ensure_ascii=False).encode(errors="replace").decode()
        if len(text) > MAX_MESSAGE_CHARS:
            text = json.dumps({"shortened": shorten(text, MAX_MESSAGE_CHARS)})
        function = {"name": name[:_NAME_CHARS], "arguments": text}
        calls = [{"id": call_id[:_NAME_CHARS], "type": "function", "function": function}]
        self._add("assistant", "", len(text), tool_calls=calls)

    def answer(self, call_id: str, content: str) -> None:
        self._add("tool", content, tool_call_id=call_id[:_NAME_CHARS])

    def _add(self, role: Role, content: str, extra: int = 0, **more: Any) -> None:
        content = shorten(content, MAX_MESSAGE_CHARS)
        message = {"role": role, "content": content, "timestamp": now(), **more}
        size = len(content) + extra + _OVERHEAD_CHARS
        if self._start_size < MAX_TRANSCRIPT_CHARS // 2:
            self._start.append(message)
            self._start_size += size
            return
        self._end.append((size, message))
        self._end_size += size
        while self._end_size > MAX_TRANSCRIPT_CHARS // 2:
            self._end_size -= self._end.popleft()[0]
            self._dropped += 1

    @property
    def messages(self) -> list[dict[str, Any]]:
        gap = []
        if self._dropped:
            note = f"[{self._dropped} messages left out; the raw output has them]"
            gap = [{"role": "system", "content": note, "timestamp": self._end[0][1]["timestamp"]}]
        return [*self._start, *gap, *(message for _, message in self._end)]


@dataclass(frozen=True)
class Fault:
    """Why an agent call does not count: not the agent's work, but its surroundings."""

    kind: Failure
    message: str
    quota: bool = False
    """The `LIMIT` is the account's quota or credit, not a limit on this one trial."""
    overflow: bool = False
    """The conversation outgrew the model's context. A call that ends so has reached a limit."""


@dataclass
class AgentResult:
    """One call of an agent. An adapter fills in the first group, and the runner the rest."""

    final_message: str = ""
    messages: list[dict[str, Any]] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    model: str | None = None
    provider: str | None = None
    exit_code: int = 0
    timed_out: bool = False
    limit_reached: Limit | None = None
    fault: Fault | None = None
    message_is_whole: bool = True
    """False when `final_message` was cut for its length, or was read back redacted."""
    recorder: ActionRecorder | None = field(default=None, kw_only=True, repr=False, compare=False)
    """What the agent did. Without one, no rule about its actions has a verdict."""

    version: str | None = None
    started_at: str = ""
    completed_at: str = ""
    duration_ms: int = 0
    spend: Spend = field(default_factory=Spend)
    """With the tries that failed before this one."""
    earlier_faults: list[Fault] = field(default_factory=list)
    can_reach_forge: bool = False
    warnings: list[str] = field(default_factory=list)
    """How the call differed from what the setup asked for, such as a tool that was refused."""
