"""What an agent was asked, what it did step by step, and what it said at the end."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_youbencha.reports import artifacts
from pytest_youbencha.results.transcript import shorten

_MARKUP_OF_AN_EVENT = 100
_LEAST_OF_A_TEXT = 200
_OPEN_UP_TO_LINES = 12


@dataclass(frozen=True)
class Event:
    label: str
    subject: str = ""
    """The command, path or tool. A message has none."""
    text: str = ""
    """The message, or the output."""
    ending: str = ""
    """How it went wrong: `exit 1`, `refused`."""
    is_command: bool = False

    @property
    def tone(self) -> str:
        return "failed" if self.ending else ""

    @property
    def starts_open(self) -> bool:
        return self.is_command and self.text.count("\n") < _OPEN_UP_TO_LINES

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


def timeline_of(folder: Path, room: int) -> Timeline | None:
    """Read it from a trial's artifacts, and keep about `room` characters."""
    path = folder / artifacts.LOG
    try:
        log = json.loads(artifacts.start_of(path) or b"")
        events = _from_transcript(log["messages"])
        final_message = str(log.get("final_message") or "")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
    return _fitted(events, final_message, path, room)


def _from_transcript(messages: Sequence[Mapping[str, Any]]) -> list[Event]:
    outputs = {m["tool_call_id"]: m.get("content") for m in messages if m.get("tool_call_id")}
    labels = {"user": "Asked", "assistant": "Said", "tool": "Output"}
    called = set()
    events = []
    for message in messages:
        if message.get("content") and message.get("tool_call_id") not in called:
            events.append(Event(labels.get(message["role"], "Note"), text=str(message["content"])))
        for call in message.get("tool_calls") or ():
            called.add(call.get("id", ""))
            subject = f"{call['function']['name']} {call['function']['arguments']}"
            events.append(Event("Called", subject, str(outputs.get(call.get("id")) or "")))
    return events


def _fitted(events: list[Event], final_message: str, path: Path, room: int) -> Timeline:
    prompt = ""
    if events and events[0].label == "Asked":
        prompt = events.pop(0).text
    if events and events[-1].label == "Said" and final_message.strip() in ("", events[-1].text):
        final_message = events.pop().text
    share = min(room // 4, max(_LEAST_OF_A_TEXT, room // max(1, len(events))))
    start = _fitting(events, share, room // 2)
    end = _fitting(events[len(start) :][::-1], share, room // 2)[::-1]
    left_out = len(events) - len(start) - len(end)
    prompt, final_message = shorten(prompt, room // 3), shorten(final_message, room // 3)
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
