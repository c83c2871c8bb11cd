"""The `command` agent: any program, with the prompt on stdin and its message on stdout."""

import json
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from pytest_youbencha.agents.base import AgentConfig, Job
from pytest_youbencha.agents.cli_folder import clear_private_home, write_private
from pytest_youbencha.agents.events import STOPPED
from pytest_youbencha.agents.jsonvalue import is_plain_file
from pytest_youbencha.agents.mcp import McpServers
from pytest_youbencha.agents.process import Launch, OutputParser, ProcessAgent
from pytest_youbencha.core.deadline import Deadline
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.core.textfile import decode
from pytest_youbencha.core.trial import Pin, Rates
from pytest_youbencha.core.usage import Tokens, Usage
from pytest_youbencha.core.variables import NOT_FOR_AGENTS_CODE
from pytest_youbencha.results.transcript import (
    MAX_FINAL_MESSAGE_CHARS,
    AgentResult,
    Fault,
    Transcript,
)
from pytest_youbencha.sandbox.base import Access, Exit
from pytest_youbencha.sandbox.processes.output import MAX_LINE_BYTES
from pytest_youbencha.sandbox.processes.program import resolve_program
from pytest_youbencha.trajectories.recorder import ActionRecorder
from pytest_youbencha.trajectories.trajectory import ACTION_KINDS, TURNS, Action, ActionStatus

_USAGE_FILE = "usage.json"
_ACTIONS_FILE = "actions.jsonl"
_ACTION_KEYS = (*ACTION_KINDS, "turn", "shows")
_Count = Annotated[int, Field(ge=0)]


class CommandConfig(AgentConfig):
    unexpanded = frozenset({"command", "args"})

    command: str = Field(min_length=1, description="A program, or shell code if there are no args.")
    args: list[str] | None = None
    env: dict[str, str] = Field(default_factory=dict)
    reports_usage: bool = Field(
        default=False,
        description="The program writes its cost to $YB_USAGE_FILE, so a budget can count it.",
    )


class _ReportedUsage(BaseModel, extra="forbid", allow_inf_nan=False, defer_build=True):
    input: _Count | None = None
    cache_read: _Count = 0
    cache_write: _Count = 0
    output: _Count | None = None
    cost_usd: Annotated[float, Field(ge=0)] | None = None
    model: str = ""


class _ReportedAction(BaseModel, extra="forbid", strict=True, defer_build=True):
    command: str | None = None
    read: str | None = None
    edit: str | None = None
    skill: str | None = None
    mcp: str | None = None
    subagent: str | None = None
    turn: str | None = None
    shows: list[Literal["command", "read", "edit", "skill", "mcp", "subagent"]] | None = None

    status: ActionStatus = "ok"
    exit_code: int | None = None
    output: str = ""

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if sum(getattr(self, key) is not None for key in _ACTION_KEYS) != 1:
            raise ValueError(f"give exactly one of {', '.join(_ACTION_KEYS)}")
        return self


class CommandAgent(ProcessAgent):
    name = "command"
    Config = CommandConfig
    paid = False
    needs_prompt = False
    can_judge = True
    has_effort = True
    config: CommandConfig
    _servers = McpServers()

    def get_ready(self, folder: Path, deadline: Deadline, pin: Pin) -> None:
        self._servers = McpServers(self.variant, folder, self.variables)
        self._program = resolve_program(
            self.config.command, self.config.args, folder, self.variables
        )

    def secrets(self) -> list[str]:
        return list(self._servers.secrets())

    def run(self, job: Job) -> AgentResult:
        try:
            return super().run(job)
        finally:
            clear_private_home(job.scratch)

    def identity_files(self) -> list[Path]:
        return list(self._program.files)

    def can_be_priced(self, rates: Rates) -> bool:
        return self.config.reports_usage

    def launch(self, job: Job) -> Launch:
        job.redactor.add_variables(self.config.env)
        env = {
            **self.variables.own,
            "YB_ATTEMPT": str(job.attempt),
            "YB_MODEL": self.spec.model or "",
            "YB_EFFORT": self.spec.effort or "",
            "YB_USAGE_FILE": f"{job.sandbox.inside(job.scratch)}/{_USAGE_FILE}",
            "YB_ACTIONS_FILE": f"{job.sandbox.inside(job.scratch)}/{_ACTIONS_FILE}",
            "YB_MAX_COST_USD": "" if job.max_cost_usd is None else f"{job.max_cost_usd:.6f}",
            **self.config.env,
        }
        for name in NOT_FOR_AGENTS_CODE:
            env.pop(name, None)
        if servers := self._servers.settings(job.sandbox):
            file = write_private(job.scratch, "mcp.json", json.dumps({"mcpServers": servers}))
            env["YB_MCP_CONFIG"] = job.sandbox.inside(file)
        files = (*self._program.files, *self._servers.files)
        access = Access(readable=files, hosts=tuple(self._servers.hosts))
        return Launch(self._program.argv(job.sandbox), env, access)

    def parser(self, job: Job) -> OutputParser:
        return _Stdout(job)


class _Stdout(OutputParser):
    """Keeps the end of the output: that is where a verdict or a conclusion stands."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._transcript = Transcript()
        self._transcript.say("user", job.prompt)
        self._end = bytearray()
        self._cut = False

    def feed(self, chunk: bytes) -> None:
        self._end += chunk
        if len(self._end) > 2 * MAX_FINAL_MESSAGE_CHARS:
            del self._end[:-MAX_FINAL_MESSAGE_CHARS]
            self._cut = True

    def finish(self, ended: Exit, stderr: str) -> AgentResult:
        message = self._end.decode(errors="replace").strip()
        if self._cut:
            # From the next line on, so that no half of a secret is left.
            message = "[earlier output left out]\n" + (message.partition("\n")[2] or message[4096:])
        self._transcript.say("assistant", message)
        result = AgentResult(message, self._transcript.messages, message_is_whole=not self._cut)
        job = self._job
        result.recorder, result.warnings = _read_actions(job.scratch, job.prompt, message)
        if ended.timed_out:
            result.recorder.gap(STOPPED)
        try:
            result.usage = _read_usage(self._job.scratch / _USAGE_FILE, ended)
        except TrialError as error:
            result.fault = None if ended.timed_out else Fault(error.kind, error.message)
        if ended.code and not ended.timed_out:
            kind = Failure.AGENT_MISSING if ended.code == 127 else Failure.CRASH
            result.fault = Fault(kind, f"the command exited with {ended.code}\n{stderr}".strip())
        return result


def _read_usage(path: Path, ended: Exit) -> Usage:
    if path.is_symlink() or not path.is_file():
        return Usage()
    try:
        with path.open("rb") as file:
            given = _ReportedUsage.model_validate(json.loads(file.read(1 << 16)))
    except (ValueError, ValidationError):
        raise TrialError(
            Failure.CRASH,
            "$YB_USAGE_FILE must hold a JSON object with any of input, cache_read, cache_write, "
            "output, cost_usd and model",
        ) from None
    by_model = None
    if given.input is not None and given.output is not None:
        by_model = {
            given.model: Tokens(given.input, given.cache_read, given.cache_write, given.output)
        }
    return Usage(by_model, given.cost_usd, complete=not ended.timed_out)


def _read_actions(scratch: Path, prompt: str, message: str) -> tuple[ActionRecorder, list[str]]:
    """Return the record, and a warning if the file has a line that cannot be read."""
    recorder, path, warnings = ActionRecorder(), scratch / _ACTIONS_FILE, []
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
                    _record(_ReportedAction.model_validate_json(text), recorder)
            except ValidationError as invalid:
                error = invalid.errors()[0]
                cause = ": ".join([*map(str, error["loc"][:1]), error["msg"]])
                problem = problem or f"$YB_ACTIONS_FILE, line {number}: {cause}"
    return problem and problem.replace("Value error, ", "")


def _record(line: _ReportedAction, recorder: ActionRecorder) -> None:
    if line.turn is not None:
        recorder.turn()
        recorder.say("agent", line.turn)
    elif line.shows is not None:
        recorder.gap("the command does not report them", set(ACTION_KINDS) - set(line.shows))
    else:
        kind = next(kind for kind in ACTION_KINDS if getattr(line, kind) is not None)
        outcome = line.model_dump(include={"status", "exit_code", "output"})
        recorder.add(Action(kind, getattr(line, kind), **outcome))
