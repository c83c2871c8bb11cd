"""What an agent said and did, and the reader that gives a trial's `trajectory.json` as that."""

import json
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

Kind = Literal["command", "read", "edit", "skill", "mcp", "subagent", "other"]
ActionStatus = Literal["ok", "failed", "refused", "unfinished"]
Source = Literal["user", "agent", "system"]

TURNS = "turns"
ACTION_KINDS: tuple[Kind, ...] = ("command", "read", "edit", "skill", "mcp", "subagent")
EVERYTHING = (*ACTION_KINDS, TURNS)
"""What a complete record shows."""

FILE_NAME = "trajectory.json"
_HEAD = b'{"schema_version"'
_STEP = b'{"step_id"'
_TAIL = b'], "final_metrics"'
_MAX_TAIL_BYTES = 1 << 20
_NO_FILE = "there is no trajectory.json. Release 1.0.0 wrote none; --yb-fresh runs the agent again"
_NOT_OURS = "trajectory.json was cut short or rewritten"


@dataclass(frozen=True)
class Action:
    """One thing that an agent did, or tried to do."""

    kind: Kind
    target: str = ""
    """The shell code, the path, the skill's name, `SERVER/TOOL`, or the kind of sub-agent."""
    _: KW_ONLY
    status: ActionStatus = "ok"
    """A command that ran is `ok`, whatever its exit code."""
    exit_code: int | None = None
    output: str = ""
    tool: str = ""
    """The agent's own name for the tool."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    folder: str = ""
    """Where a command started, from the top of the checkout."""
    reads: tuple[str, ...] = ()
    """The files whose content it showed, by a tool or by a program such as `cat`.

    Paths start at the top of the checkout, or are absolute. A shell's wildcards are kept.
    """
    edits: tuple[str, ...] = ()
    """The files that it wrote or deleted, by a tool, a redirection or a program such as `rm`."""
    skills: tuple[str, ...] = ()
    """The skills that it loaded, by a tool or by reading their `SKILL.md`."""
    subagent: str = ""
    """The id of the sub-agent that did it. It is empty for the agent itself."""
    timestamp: str = ""

    @property
    def happened(self) -> bool:
        """Whether it was more than a try. A command counts from the moment that it starts."""
        return self.status == "ok" or (self.kind == "command" and self.status == "unfinished")


@dataclass(frozen=True)
class Message:
    source: Source
    text: str
    reasoning: str = ""
    subagent: str = ""
    timestamp: str = ""


def skill_of(path: str) -> str | None:
    """Return the skill that is loaded by reading this file, which is how Codex loads one."""
    folder, name = posixpath.split(path)
    return posixpath.basename(folder) if name == "SKILL.md" else None


@dataclass(frozen=True)
class Trajectory:
    """All that an agent said and did in a trial, with secrets redacted."""

    gaps: Mapping[str, str]
    """Why the record may lack some actions of a kind, or some `turns`. Empty if it is complete."""
    turns_seen: int = 0
    checkout: str = ""
    """The path at which the agent saw its tree."""
    _counts: Mapping[str, int] = field(default_factory=dict, repr=False)
    _path: Path | None = field(default=None, repr=False)
    _behaviour: list[str] | None = field(default=None, repr=False)

    @classmethod
    def read(cls, artifacts: Path) -> Self:
        """Open a trial's record. A missing or damaged file gives an empty one that is all gaps."""
        path = artifacts / FILE_NAME
        try:
            with path.open("rb") as file:
                file.seek(max(0, path.stat().st_size - _MAX_TAIL_BYTES))
                tail = file.read().rstrip().rpartition(b"\n")[2]
            if tail.startswith(_TAIL):
                extra = json.loads(b"{" + tail.removeprefix(b"],"))["extra"]
                always = extra["gaps"], extra["turns"], extra["checkout"], extra["counts"]
                return cls(*always, path, extra.get("behaviour"))
        except FileNotFoundError:
            return cls(dict.fromkeys(EVERYTHING, _NO_FILE))
        except (OSError, ValueError, KeyError):
            pass
        return cls(dict.fromkeys(EVERYTHING, _NOT_OURS))

    @property
    def turns(self) -> int | None:
        """How often the model replied, not counting sub-agents. None if that is not known."""
        return None if TURNS in self.gaps else self.turns_seen

    @property
    def counts(self) -> dict[str, int] | None:
        """How often it did each thing: `tests`, `skill NAME`, `mcp SERVER/TOOL` and `tool NAME`.

        None if the record may lack some actions.
        """
        return None if any(kind in self.gaps for kind in ACTION_KINDS) else dict(self._counts)

    @property
    def behaviour(self) -> list[str] | None:
        """The commands and files that it used: `command git commit`, `read PATH` and `edit PATH`.

        None if the record may lack some actions, or is that of release 1.1.0.
        """
        return None if self.counts is None else self._behaviour

    def actions(self) -> Iterator[Action]:
        return (entry for entry in self.entries() if isinstance(entry, Action))

    def entries(self) -> Iterator[Message | Action]:
        """Yield all entries in order. What a sub-agent did follows the call that started it."""
        waiting = self._starts()
        while waiting:
            yield from self._entries_of(next(iter(waiting)), waiting)

    def _starts(self) -> dict[str, int]:
        """Find where the steps of the agent, and of each sub-agent, begin in the file."""
        if self._path is None:
            return {}
        with self._path.open("rb") as file:
            heads = (json.loads(line + b"]}") for line in file if line.startswith(_HEAD))
            return {head.get("trajectory_id", ""): file.tell() for head in heads}

    def _entries_of(self, subagent: str, waiting: dict[str, int]) -> Iterator[Message | Action]:
        assert self._path
        with self._path.open("rb") as file:
            file.seek(waiting.pop(subagent))
            while (line := file.readline()).startswith(_STEP):
                step = json.loads(line.rstrip(b",\r\n"))
                at, reasoning = step.get("timestamp", ""), step.get("reasoning_content", "")
                if step["message"] or reasoning:
                    yield Message(step["source"], step["message"], reasoning, subagent, at)
                results = step.get("observation", {}).get("results", ())
                for call, result in zip(step.get("tool_calls", ()), results, strict=True):
                    yield _action(call, result, subagent, at)
                    for started in result.get("subagent_trajectory_ref", ()):
                        if started["trajectory_id"] in waiting:
                            yield from self._entries_of(started["trajectory_id"], waiting)


def _action(call: dict[str, Any], result: dict[str, Any], subagent: str, at: str) -> Action:
    about = call["extra"]
    return Action(
        about["kind"],
        about.get("target", ""),
        status=result["extra"]["status"],
        exit_code=result["extra"]["exit_code"],
        output=result["content"],
        tool=call["function_name"],
        arguments=call["arguments"],
        folder=about.get("folder", ""),
        reads=tuple(about.get("reads", ())),
        edits=tuple(about.get("edits", ())),
        skills=tuple(about.get("skills", ())),
        subagent=subagent,
        timestamp=at,
    )
