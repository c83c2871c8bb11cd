"""Writes `trajectory.json` in ATIF, the Agent Trajectory Interchange Format.

Each step is on a line of its own, so that `Trajectory` can read the file in bounded memory. What
ATIF has no field for is under `extra`.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO

from pytest_youbencha.core.folders import replacing
from pytest_youbencha.core.redaction import Masking, Redactor
from pytest_youbencha.core.usage import Spend
from pytest_youbencha.trajectories.recorder import ActionRecorder, RecordedEntry
from pytest_youbencha.trajectories.shell import ShellCode, in_checkout
from pytest_youbencha.trajectories.trajectory import ACTION_KINDS, TURNS, Action, Message, skill_of

SCHEMA_VERSION = "ATIF-v1.8"
_STEP_CHARS = 1 << 20
"""A reply that is larger than this goes on in another step."""
_MAX_LABELS = 200
_MAX_BEHAVIOUR = 500
_LABEL_CHARS = 200


@dataclass(frozen=True)
class AgentCall:
    """One step of a setup. A workflow has several, which follow each other in the file."""

    name: str
    agent: str
    version: str | None
    model: str | None
    recorder: ActionRecorder


def write_trajectory(
    path: Path, calls: Sequence[AgentCall], spend: Spend, checkout: str, redactor: Redactor
) -> None:
    """Write the calls as one trajectory. `checkout` is where the agent saw its tree."""
    with replacing(path) as file:
        _Writer(file, calls, checkout, redactor).write(spend)


@dataclass
class _Step:
    """The entries of one speaker in one turn."""

    source: str
    turn: int
    timestamp: str
    texts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[dict[str, Any]] = field(default_factory=list)
    results: list[dict[str, Any]] = field(default_factory=list)
    size: int = 0

    def takes(self, row: RecordedEntry) -> bool:
        is_reply = self.source == _source(row.entry) == "agent"
        # A step's message is read as coming before its calls.
        if self.calls and isinstance(row.entry, Message) and row.entry.text:
            return False
        return is_reply and self.turn == row.turn and self.size < _STEP_CHARS


class _Writer:
    def __init__(
        self, file: BinaryIO, calls: Sequence[AgentCall], checkout: str, redactor: Redactor
    ) -> None:
        self._file = file
        self._calls = calls
        self._checkout = checkout
        self._redactor = redactor
        self._gaps = {kind: why for call in calls for kind, why in call.recorder.gaps.items()}
        self._counts: Counter[str] = Counter()
        self._behaviour: set[str] = set()
        self._folder = ""
        self._call_count = 0
        self._subagents: dict[tuple[str, str], str] = {}
        for call in calls:
            for subagent in call.recorder.subagents():
                self._subagents[call.name, subagent] = f"subagent-{len(self._subagents) + 1}"

    def write(self, spend: Spend) -> None:
        self._open({"agent": self._agent(self._calls)})
        total = self._write_steps([(call, "") for call in self._calls])
        self._line('], "subagent_trajectories": [')
        by_name = {call.name: call for call in self._calls}
        for number, ((name, subagent), id) in enumerate(self._subagents.items(), 1):
            self._open({"trajectory_id": id, "agent": self._agent([by_name[name]], subagent=True)})
            self._write_steps([(by_name[name], subagent)])
            self._line("]}" if number == len(self._subagents) else "]},")
        turns = sum(call.recorder.turns for call in self._calls)
        extra = {
            "checkout": self._clean(self._checkout),
            "turns": turns,
            "counts": dict(sorted(self._counts.items())),
            # A list that was cut short would say that the rest was not done.
            "behaviour": sorted(self._behaviour) if len(self._behaviour) < _MAX_BEHAVIOUR else None,
            "gaps": {kind: self._clean(why) for kind, why in sorted(self._gaps.items())},
        }
        self._line("], " + _dump({"final_metrics": _metrics(spend, total), "extra": extra})[1:])

    def _agent(self, calls: Sequence[AgentCall], *, subagent: bool = False) -> dict[str, Any]:
        agent = {
            "name": "+".join(call.agent for call in calls),
            "version": "+".join(call.version for call in calls if call.version),
        }
        if len(calls) == 1 and calls[0].model and not subagent:
            agent["model_name"] = calls[0].model
        return {key: self._clean(value) for key, value in agent.items()}

    def _open(self, fields: dict[str, Any]) -> None:
        self._line(_dump({"schema_version": SCHEMA_VERSION, **fields})[:-1] + ', "steps": [')

    def _write_steps(self, speakers: Sequence[tuple[AgentCall, str]]) -> int:
        count = 0
        for call, subagent in speakers:
            for step in self._steps(call, subagent):
                count += 1
                self._file.write(b",\n" if count > 1 else b"")
                self._file.write(_dump({"step_id": count, **step}).encode(errors="replace"))
        if not count:
            # ATIF asks for at least one step.
            count = 1
            self._file.write(b'{"step_id": 1, "source": "system", "message": ""}')
        self._line("")
        return count

    def _steps(self, call: AgentCall, subagent: str) -> Iterator[dict[str, Any]]:
        self._folder = ""
        counted = 0
        for step in self._grouped(call, subagent):
            fields: dict[str, Any] = {
                "timestamp": step.timestamp,
                "source": step.source,
                "message": "\n\n".join(step.texts),
            }
            if len(self._calls) > 1:
                fields["extra"] = {"workflow_step": call.name}
            if step.thoughts:
                fields["reasoning_content"] = "\n\n".join(step.thoughts)
            if step.calls:
                fields |= {"tool_calls": step.calls, "observation": {"results": step.results}}
            if step.source == "agent" and call.model and not subagent:
                fields["model_name"] = self._clean(call.model)
            if step.source == "agent" and step.turn > counted and TURNS not in call.recorder.gaps:
                fields["llm_call_count"], counted = 1, step.turn
            yield fields

    def _grouped(self, call: AgentCall, subagent: str) -> Iterator[_Step]:
        step = None
        for row in call.recorder.rows(subagent):
            if step is None or not step.takes(row):
                if step:
                    yield step
                step = _Step(_source(row.entry), row.turn, row.entry.timestamp)
            if isinstance(row.entry, Message):
                step.texts += filter(None, [self._clean(row.entry.text)])
                step.thoughts += filter(None, [self._clean(row.entry.reasoning)])
                step.size += len(row.entry.text) + len(row.entry.reasoning) + 1
            else:
                keeps_folder = call.recorder.keeps_folder and not subagent
                self._add_call(step, call, row, self._completed(row.entry, keeps_folder))
        if step:
            yield step

    def _add_call(self, step: _Step, call: AgentCall, row: RecordedEntry, action: Action) -> None:
        self._call_count += 1
        call_id = self._clean(row.call_id) or f"call-{self._call_count}"
        about = {"kind": action.kind}
        for name in ("target", "folder", "reads", "edits", "skills"):
            if value := getattr(action, name):
                about[name] = self._clean(value)
        try:
            arguments = json.loads(_dump(self._clean(action.arguments)))
        except (RecursionError, ValueError):
            arguments = {}
        name = self._clean(action.tool or action.kind)
        step.calls.append(
            {"tool_call_id": call_id, "function_name": name, "arguments": arguments, "extra": about}
        )
        result: dict[str, Any] = {
            "source_call_id": call_id,
            "content": self._clean(action.output),
            "extra": {"status": action.status, "exit_code": action.exit_code},
        }
        started = [self._subagents.get((call.name, subagent)) for subagent in row.delegates]
        if any(started):
            result["subagent_trajectory_ref"] = [{"trajectory_id": id} for id in started if id]
        if (started and not all(started)) or (
            action.kind == "subagent" and action.status in ("ok", "unfinished") and not started
        ):
            for kind in ACTION_KINDS:
                self._gaps.setdefault(kind, "what a sub-agent did was not reported")
        step.results.append(result)
        step.size += len(_dump(step.calls[-1])) + len(action.output)

    def _completed(self, action: Action, keeps_folder: bool) -> Action:
        """Work out the action's files and skills, and count it."""
        root = self._checkout
        reads = [in_checkout(path, root) for path in action.reads]
        edits = [in_checkout(path, root) for path in action.edits]
        labels = [f"mcp {action.target}" if action.kind == "mcp" else f"tool {action.tool}"]
        commands: list[str] = []
        if action.kind == "command":
            folder = in_checkout(action.folder, root) if action.folder else self._folder
            code = ShellCode(action.target, root, folder)
            reads, edits = reads + code.reads, edits + code.edits
            action = replace(action, folder=folder)
            labels += ["tests"] if code.runs_tests else []
            commands = code.names()
            if keeps_folder and action.happened:
                # A shell that has left the checkout is put back at its top.
                ended = code.folder or ""
                self._folder = "" if ended.startswith(("/", "~")) else ended
        elif action.kind in ("read", "edit"):
            paths = reads if action.kind == "read" else edits
            paths += [in_checkout(action.target, root)] if action.target else []
            action = replace(action, target=", ".join(dict.fromkeys(paths)))
        skills = [*action.skills, *filter(None, map(skill_of, reads))]
        skills += [action.target] if action.kind == "skill" and action.target else []
        skills = list(dict.fromkeys(skills))
        if action.happened:
            self._count([*labels, *(f"skill {name}" for name in skills)])
            self._note(commands, reads, edits)
        return replace(
            action,
            reads=tuple(dict.fromkeys(filter(None, reads))),
            edits=tuple(dict.fromkeys(filter(None, edits))),
            skills=tuple(skills),
        )

    def _count(self, labels: list[str]) -> None:
        for label in labels:
            label = self._clean(label)[:_LABEL_CHARS]
            has_room = label in self._counts or label == "tests" or len(self._counts) < _MAX_LABELS
            if has_room and not label.endswith(" "):
                self._counts[label] += 1

    def _note(self, commands: list[str], reads: list[str], edits: list[str]) -> None:
        """Note the commands, and the files of the checkout. Other paths differ in every trial."""
        labels = [f"command {name}" for name in commands]
        for verb, paths in (("read", reads), ("edit", edits)):
            labels += [f"{verb} {path}" for path in paths if path and path[0] not in "/~"]
        for label in labels:
            if len(self._behaviour) < _MAX_BEHAVIOUR and label not in self._behaviour:
                self._behaviour.add(self._clean(label)[:_LABEL_CHARS])

    def _clean(self, value: Any) -> Any:
        return self._redactor.data(value, Masking.OUTPUT)

    def _line(self, text: str) -> None:
        self._file.write(f"{text}\n".encode(errors="replace"))


def _source(entry: Message | Action) -> str:
    return entry.source if isinstance(entry, Message) else "agent"


def _metrics(spend: Spend, steps: int) -> dict[str, Any]:
    """Return the totals that are known in full."""
    metrics: dict[str, Any] = {"total_steps": steps}
    if spend.tokens and spend.tokens_complete:
        metrics["total_prompt_tokens"] = spend.tokens.prompt
        metrics["total_completion_tokens"] = spend.tokens.output
        metrics["total_cached_tokens"] = spend.tokens.cache_read
        metrics["extra"] = {"total_cache_creation_input_tokens": spend.tokens.cache_write}
    if spend.usd is not None:
        metrics["total_cost_usd"] = spend.usd
    return metrics


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)
