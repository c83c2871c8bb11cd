"""Reads `$YB_ACTIONS_FILE`, in which a `command` agent may report what it did."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError, model_validator

from pytest_youbencha.agents.jsonvalue import is_plain_file
from pytest_youbencha.core.textfile import decode
from pytest_youbencha.sandbox.processes.output import MAX_LINE_BYTES
from pytest_youbencha.trajectories.action import ACTION_KINDS, TURNS, Action, Status
from pytest_youbencha.trajectories.recorder import ActionRecorder

FILE_NAME = "actions.jsonl"
_KEYS = (*ACTION_KINDS, "turn", "shows")


class _Line(BaseModel, extra="forbid", strict=True, defer_build=True):
    command: str | None = None
    read: str | None = None
    edit: str | None = None
    skill: str | None = None
    mcp: str | None = None
    subagent: str | None = None
    turn: str | None = None
    shows: list[Literal["command", "read", "edit", "skill", "mcp", "subagent"]] | None = None

    status: Status = "ok"
    exit_code: int | None = None
    output: str = ""

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if sum(getattr(self, key) is not None for key in _KEYS) != 1:
            raise ValueError(f"give exactly one of {', '.join(_KEYS)}")
        return self


def read(scratch: Path, prompt: str, message: str) -> tuple[ActionRecorder, list[str]]:
    """Return the record, and a warning if the file has a line that cannot be read."""
    recorder, path, warnings = ActionRecorder(), scratch / FILE_NAME, []
    recorder.say("user", prompt)
    if not is_plain_file(path, scratch):
        recorder.gap("the command did not write $YB_ACTIONS_FILE")
    elif problem := _read_lines(path, recorder):
        recorder.gap(problem)
        warnings.append(problem)
    if not recorder.turns:
        recorder.gap("the command reported no turn in $YB_ACTIONS_FILE", [TURNS])
    recorder.say("agent", message)
    return recorder, warnings


def _read_lines(path: Path, recorder: ActionRecorder) -> str | None:
    """Record every line that can be read, and describe the first that cannot."""
    problem = None
    with path.open("rb") as file:
        for number, raw in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
            try:
                if text := decode(raw).strip():
                    _record(_Line.model_validate_json(text), recorder)
            except ValidationError as invalid:
                error = invalid.errors()[0]
                cause = ": ".join([*map(str, error["loc"][:1]), error["msg"]])
                problem = problem or f"$YB_ACTIONS_FILE, line {number}: {cause}"
    return problem and problem.replace("Value error, ", "")


def _record(line: _Line, recorder: ActionRecorder) -> None:
    if line.turn is not None:
        recorder.turn()
        recorder.say("agent", line.turn)
    elif line.shows is not None:
        recorder.gap("the command does not report them", set(ACTION_KINDS) - set(line.shows))
    else:
        kind = next(kind for kind in ACTION_KINDS if getattr(line, kind) is not None)
        outcome = line.model_dump(include={"status", "exit_code", "output"})
        recorder.add(Action(kind, getattr(line, kind), **outcome))
