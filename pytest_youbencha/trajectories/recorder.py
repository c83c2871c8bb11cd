"""Takes down what an agent says and does, while it runs.

Results arrive out of order and sub-agents speak in between, while ATIF wants each result beside
its call. So the record waits in a temporary database, which SQLite moves to disk as it grows.
"""

import json
import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from pytest_youbencha.trajectories.trajectory import (
    EVERYTHING,
    Action,
    ActionStatus,
    Message,
    Source,
)

_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE entries (
    number INTEGER PRIMARY KEY, subagent, turn, call_id, entry, outcome, delegate
);
CREATE INDEX by_subagent ON entries (subagent, number);
CREATE INDEX by_call ON entries (subagent, call_id, number) WHERE call_id != '';
"""
_LATEST_CALL = (
    "SELECT max(number) FROM entries WHERE subagent = ? AND call_id = ? AND call_id != ''"
)
_ID_CHARS = 200


@dataclass(frozen=True)
class RecordedEntry:
    """An entry as it was recorded."""

    entry: Message | Action
    turn: int
    """The model's reply that it belongs to, from 1. What precedes the first has 0."""
    call_id: str
    delegates: tuple[str, ...]
    """The sub-agents that this call started."""


class ActionRecorder:
    """The record of one agent call. Each method takes the id of the sub-agent that it is about."""

    def __init__(self, shows: Iterable[str] = EVERYTHING, *, keeps_folder: bool = False) -> None:
        """`shows` names the kinds of action, and `turns`, that are all recorded.

        With `keeps_folder`, a `cd` in one command holds for the next.
        """
        self.keeps_folder = keeps_folder
        self.gaps: dict[str, str] = {}
        self.gap("the agent does not report them", set(EVERYTHING).difference(shows))
        self._turns: dict[str, int] = {}
        self._last_reply: dict[str, str | None] = {}
        self._database = sqlite3.connect("", check_same_thread=False, isolation_level=None)
        weakref.finalize(self, self._database.close)
        self._database.executescript(_SCHEMA)

    def __deepcopy__(self, memo: dict[int, Any]) -> "ActionRecorder":
        """Share the database, which cannot be copied, when an `AgentResult` is."""
        return self

    @property
    def turns(self) -> int:
        """The number of replies by the agent's own model. Those of sub-agents do not count."""
        return self._turns.get("", 0)

    def gap(self, reason: str, kinds: Iterable[str] = EVERYTHING) -> None:
        """Note that some actions of these kinds may be missing from the record."""
        for kind in sorted(kinds):
            self.gaps.setdefault(kind, reason)

    def turn(self, reply_id: str | None = None, *, subagent: str = "") -> None:
        """Begin a reply of the model, unless the current one has this id already."""
        subagent = _short(subagent)
        if reply_id is None or self._last_reply.get(subagent) != _short(reply_id):
            self._turns[subagent] = self._turns.get(subagent, 0) + 1
        self._last_reply[subagent] = reply_id and _short(reply_id)

    def say(
        self, source: Source, text: str, *, reasoning: str = "", subagent: str = "", at: str = ""
    ) -> None:
        """Record a message. `at` is its time in ISO 8601, if that is not now."""
        message = Message(source, text, reasoning, timestamp=_timestamp(at))
        self._insert(subagent, "", json.dumps(vars(message)))

    def add(self, action: Action, call_id: str = "", *, subagent: str = "", at: str = "") -> None:
        """Record an action of the current turn. With a `call_id`, `settle` can complete it."""
        fields = vars(replace(action, timestamp=_timestamp(at)))
        try:
            entry = json.dumps(fields, default=str)
        except (RecursionError, TypeError, ValueError):
            entry = json.dumps(fields | {"arguments": {}})
        self._insert(subagent, call_id, entry)

    def settle(
        self,
        call_id: str,
        status: ActionStatus,
        output: str = "",
        *,
        exit_code: int | None = None,
        subagent: str = "",
    ) -> None:
        """Give the outcome of the latest call with this id."""
        outcome = json.dumps({"status": status, "output": output, "exit_code": exit_code})
        self._execute(
            f"UPDATE entries SET outcome = ? WHERE number = ({_LATEST_CALL})",
            (outcome, _short(subagent), _short(call_id)),
        )

    def exited(self, call_id: str, exit_code: int, *, subagent: str = "") -> None:
        """Give the exit code of a command that went on after its call was settled."""
        self._execute(
            "UPDATE entries SET outcome = json_set(outcome, '$.exit_code', ?) "
            f"WHERE number = ({_LATEST_CALL})",
            (exit_code, _short(subagent), _short(call_id)),
        )

    def refuse(self, call_id: str, *, subagent: str = "") -> None:
        """Note that a call which failed was in fact not allowed to run."""
        self._execute(
            "UPDATE entries SET outcome = json_set(outcome, '$.status', 'refused') "
            f"WHERE number = ({_LATEST_CALL}) AND json_extract(outcome, '$.status') = 'failed'",
            (_short(subagent), _short(call_id)),
        )

    def delegate(self, call_id: str, started: str, *, subagent: str = "") -> None:
        """Note that a call started the sub-agent with the id `started`."""
        self._execute(
            "UPDATE entries SET delegate = coalesce(delegate || char(10), '') || ? "
            f"WHERE number = ({_LATEST_CALL})",
            (_short(started), _short(subagent), _short(call_id)),
        )

    def subagents(self) -> list[str]:
        """Return the ids of those that said or did something, in the order of their start."""
        query = "SELECT subagent FROM entries WHERE subagent != '' GROUP BY 1 ORDER BY min(number)"
        return [subagent for (subagent,) in self._database.execute(query)]

    def rows(self, subagent: str = "") -> Iterator[RecordedEntry]:
        query = (
            "SELECT turn, call_id, entry, outcome, delegate FROM entries "
            "WHERE subagent = ? ORDER BY number"
        )
        for turn, call_id, entry, outcome, delegate in self._database.execute(query, (subagent,)):
            fields = json.loads(entry) | json.loads(outcome or "{}")
            kind = Action if "kind" in fields else Message
            yield RecordedEntry(kind(**fields), turn, call_id, tuple((delegate or "").splitlines()))

    def _insert(self, subagent: str, call_id: str, entry: str) -> None:
        subagent = _short(subagent)
        self._execute(
            "INSERT INTO entries (subagent, turn, call_id, entry) VALUES (?, ?, ?, ?)",
            (subagent, self._turns.get(subagent, 0), _short(call_id), entry),
        )

    def _execute(self, statement: str, values: tuple[Any, ...]) -> None:
        try:
            self._database.execute(statement, values)
        except sqlite3.Error as error:
            # A full disk must not stop an agent that is being paid for.
            self.gap(f"the record could not be kept: {error}")


def _short(identifier: str) -> str:
    return identifier[:_ID_CHARS].encode(errors="replace").decode()


def _timestamp(text: str) -> str:
    try:
        return datetime.fromisoformat(text).isoformat(timespec="milliseconds")
    except ValueError:
        return datetime.now(UTC).isoformat(timespec="milliseconds")
