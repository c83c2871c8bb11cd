"""What an agent was asked, what it did step by step, and what it said at the end."""

import json
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from pytest_youbencha.core.folders import is_real_file
from pytest_youbencha.results.transcript import shorten
from pytest_youbencha.trajectories import trajectory
from pytest_youbencha.trajectories.trajectory import ACTION_KINDS, Action, Message

_LOG = "youbencha.log.json"
_MAX_ARTIFACT_BYTES = 64 << 20
_MARKUP_OF_AN_EVENT = 100
_LEAST_OF_A_TEXT = 200
_OPEN_UP_TO_LINES = 12
_DAMAGED = (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError)
_LABELS = {
    "user": "Asked",
    "agent": "Said",
    "system": "Note",
    "reasoning": "Thought",
    "output": "Output",
    "command": "Ran",
    "read": "Read",
    "edit": "Edited",
    "skill": "Skill",
    "mcp": "MCP",
    "subagent": "Sub-agent",
    "other": "Called",
}


@dataclass(frozen=True)
class Event:
    kind: str
    """Who spoke, or the kind of action: a key of `_LABELS`."""
    subject: str = ""
    """The command, path or tool. A message has none."""
    text: str = ""
    """The message, or the output."""
    ending: str = ""
    """How it went wrong: `exit 1`, `refused`."""
    nested: bool = False
    """A sub-agent did it."""

    @property
    def label(self) -> str:
        return _LABELS.get(self.kind, self.kind)

    @property
    def tone(self) -> str:
        return "failed" if self.ending else ""

    @property
    def starts_open(self) -> bool:
        return self.kind == "command" and self.text.count("\n") < _OPEN_UP_TO_LINES

    def within(self, room: int) -> "Event":
        return replace(self, subject=shorten(self.subject, room), text=shorten(self.text, room))


@dataclass(frozen=True)
class Timeline:
    """A long one keeps its start and its end."""

    prompt: str
    start: Sequence[Event]
    left_out: int
    end: Sequence[Event]
    final_message: str
    path: Path
    """The file that has all of it."""
    note: str = ""


def read_artifact(path: Path) -> bytes | None:
    """Return the start of a file that may be missing, huge, or from another machine."""
    with suppress(OSError):
        if is_real_file(path):
            with path.open("rb") as file:
                return file.read(min(path.stat().st_size, _MAX_ARTIFACT_BYTES))
    return None


def timeline_of(folder: Path, room: int) -> Timeline | None:
    """Read it from a trial's artifacts, and keep about `room` characters.

    A trial of release 1.0.0, or of an agent that records no actions, has only its transcript.
    """
    with suppress(*_DAMAGED):
        if timeline := _of_trajectory(folder, room):
            return timeline
    with suppress(*_DAMAGED):
        log = json.loads(read_artifact(folder / _LOG) or b"")
        events = _from_transcript(log["messages"])
        return _fitted(events, str(log.get("final_message") or ""), folder / _LOG, room)
    return None


def _of_trajectory(folder: Path, room: int) -> Timeline | None:
    path = folder / trajectory.FILE_NAME
    if not is_real_file(path):
        return None
    record = trajectory.Trajectory.read(folder)
    if next(record.actions(), None) is None:
        return None
    events = (
        _action(entry) if isinstance(entry, Action) else _message(entry)
        for entry in record.entries()
    )
    note = ""
    if reasons := {why for kind, why in record.gaps.items() if kind in ACTION_KINDS}:
        note = f"Some actions may be missing: {'; '.join(sorted(reasons))}."
    return replace(_fitted(events, "", path, room), note=note)


def _message(message: Message) -> Event:
    kind = message.source if message.text else "reasoning"
    return Event(kind, text=message.text or message.reasoning, nested=bool(message.subagent))


def _action(action: Action) -> Event:
    subject = action.target
    if not subject or action.kind in ("mcp", "other"):
        arguments = json.dumps(action.arguments, ensure_ascii=False)
        subject = f"{action.target or action.tool} {arguments}"
    ending: str = "" if action.status == "ok" else action.status
    if action.exit_code:
        ending = f"exit {action.exit_code}"
    return Event(action.kind, subject, action.output.strip("\n"), ending, bool(action.subagent))


def _from_transcript(messages: Sequence[Mapping[str, Any]]) -> list[Event]:
    outputs = {m["tool_call_id"]: m.get("content") for m in messages if m.get("tool_call_id")}
    kinds = {"user": "user", "assistant": "agent", "tool": "output"}
    called = set()
    events = []
    for message in messages:
        if message.get("content") and message.get("tool_call_id") not in called:
            events.append(Event(kinds.get(message["role"], "system"), text=str(message["content"])))
        for call in message.get("tool_calls") or ():
            called.add(call.get("id", ""))
            subject = f"{call['function']['name']} {call['function']['arguments']}"
            events.append(Event("other", subject, str(outputs.get(call.get("id")) or "")))
    return events


def _fitted(events: Iterable[Event], final_message: str, path: Path, room: int) -> Timeline:
    """Cut events down to a timeline, holding only as many in memory as could fit."""
    most = max(2, room // (2 * _MARKUP_OF_AN_EVENT))
    shortened = (event.within(room // 3) for event in events)
    kept = list(islice(shortened, most))
    last = deque(enumerate(shortened, 1), maxlen=most)
    dropped = last[0][0] - 1 if last else 0
    kept += [event for _, event in last]
    prompt = ""
    if kept and kept[0].kind == "user":
        prompt = kept.pop(0).text
    final_message = shorten(final_message.strip(), room // 3)
    ends_with_words = kept and kept[-1].kind == "agent" and not kept[-1].nested
    if ends_with_words and kept[-1].text.strip().startswith(final_message[:100]):
        final_message = kept.pop().text
    share = min(room // 4, max(_LEAST_OF_A_TEXT, room // max(1, len(kept))))
    start = _fitting(kept, share, room // 2)
    end = _fitting(kept[len(start) :][::-1], share, room // 2)[::-1]
    left_out = dropped + len(kept) - len(start) - len(end)
    return Timeline(prompt, start, left_out, end, final_message, path)


def _fitting(events: Sequence[Event], share: int, room: int) -> list[Event]:
    """Take events from the front while there is room, each cut to its share."""
    taken: list[Event] = []
    for event in events:
        short = event.within(share)
        room -= len(short.subject) + len(short.text) + _MARKUP_OF_AN_EVENT
        if room < 0 and taken:
            break
        taken.append(short)
    return taken
