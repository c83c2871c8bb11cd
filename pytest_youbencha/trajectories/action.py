"""The entries of a trajectory: what was said, and what was done."""

import posixpath
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

Kind = Literal["command", "read", "edit", "skill", "mcp", "subagent", "other"]
Status = Literal["ok", "failed", "refused", "unfinished"]
Source = Literal["user", "agent", "system"]

TURNS = "turns"
ACTION_KINDS: tuple[Kind, ...] = ("command", "read", "edit", "skill", "mcp", "subagent")
EVERYTHING = (*ACTION_KINDS, TURNS)
"""What a complete record shows."""


@dataclass(frozen=True)
class Action:
    """One thing that an agent did, or tried to do."""

    kind: Kind
    target: str = ""
    """The shell code, the path, the skill's name, `SERVER/TOOL`, or the kind of sub-agent."""
    _: KW_ONLY
    status: Status = "ok"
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
