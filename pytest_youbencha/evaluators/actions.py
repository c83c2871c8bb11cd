"""`actions`: rules about what the agent did, which mean the same for every agent."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import cached_property
from glob import iglob
from itertools import islice
from os.path import isdir, isfile
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from pytest_youbencha.core.redaction import MASK
from pytest_youbencha.core.settings import OneOrMany, Settings, key_error
from pytest_youbencha.core.words import count
from pytest_youbencha.evaluators.base import Evaluator, Subject
from pytest_youbencha.evaluators.git_diff import PathPattern
from pytest_youbencha.evaluators.response import Pattern
from pytest_youbencha.results.check import Artifact, Check
from pytest_youbencha.trajectories.shell import ShellCode, paths_in
from pytest_youbencha.trajectories.trajectory import (
    ACTION_KINDS,
    FILE_NAME,
    TURNS,
    Action,
    Trajectory,
    skill_of,
)
from pytest_youbencha.workspace.change import Globs
from pytest_youbencha.workspace.trees import Change

_SHOWN_CHARS = 120
_COMMANDS_LISTED = 15
_MAX_EXPANSIONS = 10_000
_MASKED = re.compile(re.escape(MASK))
_SEARCH_TOOLS = ("grep", "rg", "grep_search")
_FILE_OF_A_HIT = re.compile(r"(?<=^File: ).+|(?<=^\+\+\+ b/).+|^[^\s:]+(?=:)", re.MULTILINE)

_Name = Annotated[str, Field(min_length=1)]


def _not_outside(pattern: str) -> str:
    if pattern.startswith(("~", "../")):
        raise ValueError("give a path from the top of the checkout, or an absolute one")
    return pattern


_Path = Annotated[PathPattern, AfterValidator(_not_outside)]


class Rule(Settings):
    refuse_unknown = "kind of action"

    command: Pattern | None = Field(None, description="A regular expression, found in shell code.")
    read: _Path | None = Field(None, description="Files, as in .gitignore.")
    edit: _Path | None = Field(None, description="Files, as in .gitignore.")
    skill: _Name | None = Field(None, description="A skill's name. * stands for any text.")
    mcp: _Name | None = Field(None, description="SERVER/TOOL, or SERVER for any of its tools.")
    subagent: _Name | None = Field(None, description="A kind of sub-agent, or * for any.")
    exit_code: int | None = Field(None, description="With 'command': that command ended so.")

    @model_validator(mode="before")
    @classmethod
    def _is_a_mapping(cls, data: Any) -> Any:
        if isinstance(data, str):
            raise ValueError(f"say what kind of action this is, as in {{command: {data}}}")
        return data

    @model_validator(mode="after")
    def _names_one_action(self) -> Self:
        kinds = [kind for kind in ACTION_KINDS if getattr(self, kind) is not None]
        if not kinds:
            raise ValueError(f"this rule is empty. Give it one of {', '.join(ACTION_KINDS)}")
        if len(kinds) > 1:
            raise key_error(kinds[1], "a rule names one action. Start another with '-'")
        if self.exit_code is not None and self.command is None:
            raise key_error("exit_code", "only a 'command' has an exit code")
        return self

    @property
    def kind(self) -> str:
        return next(kind for kind in ACTION_KINDS if getattr(self, kind) is not None)

    @property
    def value(self) -> str:
        return str(getattr(self, self.kind))

    def __str__(self) -> str:
        ending = "" if self.exit_code is None else f", with exit code {self.exit_code}"
        return f"{self.kind}: {self.value}{ending}"


class ActionsConfig(Settings):
    refuse_unknown = "key"
    lenient_variables = frozenset({"must", "never"})

    must: OneOrMany[Rule] = Field([], description="The agent did each of these.")
    never: OneOrMany[Rule] = Field([], description="The agent tried none of these.")
    max_turns: Annotated[int, Field(ge=1)] | None = Field(
        None, description="The model replied at most this often. It is not stopped."
    )

    @model_validator(mode="before")
    @classmethod
    def _nothing_is_blank(cls, data: Any) -> Any:
        for key in cls.model_fields if isinstance(data, Mapping) else ():
            if key in data and data[key] is None:
                raise key_error(key, "this key has no value. Give it one, or remove it")
        return data

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if not (self.must or self.never or self.max_turns):
            raise key_error("must", "there is nothing to check. Add 'must', 'never' or 'max_turns'")
        return self


class Actions(Evaluator):
    name = "actions"
    Config = ActionsConfig
    revision = 2
    needs_trajectory = True
    config: ActionsConfig

    def evaluate(self, subject: Subject) -> Check:
        config, trajectory = self.config, subject.trajectory
        searches = [_Search(rule, forbidden=False) for rule in config.must]
        searches += [_Search(rule, forbidden=True) for rule in config.never]
        commands: list[str] = []
        files = _Files(subject.path, subject.change)
        for action in trajectory.actions():
            seen = _Seen(action, trajectory.checkout, files)
            for search in searches:
                search.look_at(seen)
            if action.kind == "command" and len(commands) < _COMMANDS_LISTED:
                commands.append(f"  {_shortened(action.target)}")
        outcomes = [search.outcome(trajectory, subject.change) for search in searches]
        if config.max_turns:
            outcomes.append(_turns(config.max_turns, trajectory))

        broken = [outcome for outcome in outcomes if outcome.holds is False]
        unsure = [outcome for outcome in outcomes if outcome.holds is None]
        check = Check.of(
            not broken,
            "; ".join(map(str, broken or unsure))
            or f"the agent kept {count(len(outcomes), 'rule')}",
            causes=[outcome.rule for outcome in broken],
            metrics={"turns": trajectory.turns, "violations": [str(one) for one in broken]},
            details=[outcome.line for outcome in outcomes],
            assertions=config.model_dump(exclude_defaults=True),
        )
        if unsure and not broken:
            check.status = "error"
        if broken and any(rule.command for rule in config.must):
            check.details += [
                "Its first commands:" if commands else "It ran no command.",
                *commands,
            ]
        if (subject.workspace.folder.artifacts / FILE_NAME).exists():
            check.artifacts = [Artifact("json", FILE_NAME, "All that the agent did")]
        return check


@dataclass(frozen=True)
class _Outcome:
    rule: str
    holds: bool | None
    """None when the record does not tell."""
    evidence: str

    def __str__(self) -> str:
        return f"{self.rule} ({self.evidence})"

    @property
    def line(self) -> str:
        word = {True: "kept", False: "broken", None: "no verdict"}[self.holds]
        return f"{word}: {self}"


def _turns(limit: int, trajectory: Trajectory) -> _Outcome:
    rule, gap = f"max_turns {limit}", trajectory.gaps.get(TURNS)
    if gap:
        return _Outcome(rule, None, f"the number of turns is not known: {gap}")
    return _Outcome(rule, trajectory.turns_seen <= limit, count(trajectory.turns_seen, "turn"))


class _Match(Enum):
    NO = auto()
    PERHAPS = auto()
    YES = auto()


class _Seen:
    """An action, with what is worked out about it once for all rules."""

    def __init__(self, action: Action, root: str, files: "_Files") -> None:
        self.action = action
        self._root = root
        self._files = files

    @cached_property
    def code(self) -> ShellCode:
        is_command = self.action.kind == "command"
        return ShellCode(self.action.target if is_command else "", self._root, self.action.folder)

    @cached_property
    def _read_paths(self) -> list[str]:
        # A stored record has only the paths that its own release found in the code.
        return self._files.expanded([*self.action.reads, *self.code.reads])

    @cached_property
    def read_files(self) -> list[str]:
        return [path for path in self._read_paths if not self._files.is_folder(path)]

    @cached_property
    def perhaps_read(self) -> list[str]:
        """Folders that it listed or searched, and files that it gave to some other program."""
        folders = [f"{path}/" for path in self._read_paths if self._files.is_folder(path)]
        return [*folders, *self._files.existing(self.code.mentions)]

    @cached_property
    def exposed(self) -> list[str]:
        """Files that it copied, that lie in a folder which it searched, or that a search showed."""
        copied = self._files.expanded(self.code.copies)
        found = [*copied]
        for path in (*self._read_paths, *copied, *(path for path in self.code.copies if not path)):
            found += self._files.below(path)
        if self.code.searches or self.action.tool.lower() in _SEARCH_TOOLS:
            shown = "\n".join(_FILE_OF_A_HIT.findall(self.action.output))
            found += self._files.existing(paths_in(shown, self._root, self.action.folder))
        return found

    @cached_property
    def edited(self) -> list[str]:
        paths = self._files.expanded([*self.action.edits, *self.code.edits])
        return [f"{path}/" if self._files.is_folder(path) else path for path in paths]

    @cached_property
    def perhaps_edited(self) -> list[str]:
        return self._files.existing(self.code.may_edit)

    @cached_property
    def written_text(self) -> str:
        """All that may have gone into the files that it wrote."""
        if self.action.kind == "command":
            return self.action.target
        return "\n".join(map(str, self.action.arguments.values()))

    @cached_property
    def files_in_written_text(self) -> list[str]:
        if not self.edited:
            return []
        return self._files.existing(paths_in(self.written_text, self._root) - set(self.edited))


class _Files:
    """The checkout as the agent left it, and the files that it deleted."""

    def __init__(self, tree: Path, change: Change) -> None:
        self._tree = tree
        self._changed = {path for file in change.files for path in (file.path, file.old_path)}
        self._below: dict[str, list[str]] = {}

    def is_folder(self, path: str) -> bool:
        return isdir(self._tree / path)

    def existing(self, paths: Iterable[str]) -> list[str]:
        found = self.expanded(paths)
        return [path for path in found if path in self._changed or isfile(self._tree / path)]

    def expanded(self, paths: Iterable[str]) -> list[str]:
        """Expand wildcards. Each stands for itself too, since what it matched may be gone."""
        found = []
        for path in dict.fromkeys(filter(None, paths)):
            found.append(path)
            if "\0" not in path and re.search(r"[*?\[]", path) and not path.startswith(("/", "~")):
                found += islice(iglob(path, root_dir=self._tree), _MAX_EXPANSIONS)
        return found

    def below(self, folder: str) -> list[str]:
        """Return the files at any depth in a folder of the checkout."""
        if folder.startswith(("/", "~", "..")) or not self.is_folder(folder):
            return []
        if folder not in self._below:
            self._below[folder] = [
                os.path.relpath(os.path.join(parent, name), self._tree)
                for parent, _, names in os.walk(self._tree / folder)
                for name in names
            ]
        return self._below[folder]


class _Search:
    """Looks for one rule's action. A try breaks `never`, and does not fulfil `must`."""

    def __init__(self, rule: Rule, *, forbidden: bool) -> None:
        self._rule = rule
        self._forbidden = forbidden
        self._found = ""
        self._doubt = ""
        self._suspect_scripts: set[str] = set()
        """The files into which the agent wrote what the rule forbids."""

    def look_at(self, seen: _Seen) -> None:
        if self._found or not (self._forbidden or seen.action.happened):
            return
        match = self._match(seen)
        if match is _Match.YES:
            self._found = _described(seen.action)
        elif match is _Match.PERHAPS or (self._forbidden and self._may_hide_it(seen)):
            self._doubt = self._doubt or _described(seen.action)

    def outcome(self, trajectory: Trajectory, change: Change) -> _Outcome:
        rule, found = self._rule, self._found
        name = f"{'never' if self._forbidden else 'must'} {rule}"
        if rule.edit and not found:
            # However it was done, a file that differs at the end was edited.
            paths = (path for file in change.files for path in (file.path, file.old_path))
            found = next((f"it changed {path}" for path in paths if self._covers(path)), "")
        if found:
            return _Outcome(name, not self._forbidden, found)
        if gap := trajectory.gaps.get(rule.kind):
            return _Outcome(name, None, f"the record may lack it: {gap}")
        if rule.mcp and not self._forbidden:
            for key, gap in trajectory.gaps.items():
                if key.startswith("mcp ") and _is_mcp_tool(f"{key[4:]}/", _server_of(rule.mcp)):
                    return _Outcome(name, None, gap)
        if self._doubt:
            return _Outcome(name, None, f"the record does not tell: {self._doubt}")
        return _Outcome(name, self._forbidden, "it did not")

    def _match(self, seen: _Seen) -> _Match:
        rule, action = self._rule, seen.action
        surely = perhaps = False
        match rule.kind:
            case "command" if action.kind == "command":
                return self._match_command(seen)
            case "read":
                surely = any(map(self._covers, seen.read_files))
                perhaps = seen.code.reads_unknown_files or any(map(self._covers, seen.perhaps_read))
                perhaps |= any(MASK in path for path in action.reads)
            case "edit":
                surely = any(map(self._covers, seen.edited))
                perhaps = any(MASK in path for path in action.edits)
            case "skill":
                surely = any(map(self._is_named, [*action.skills, *_skills_in(seen.read_files)]))
                perhaps = any(map(self._is_named, _skills_in(seen.perhaps_read)))
                perhaps |= seen.code.reads_unknown_files and "SKILL" in action.target
            case "mcp" if action.kind == "mcp":
                surely = _is_mcp_tool(action.target, rule.value)
            case "subagent" if action.kind == "subagent":
                surely = self._is_named(action.target)
        if surely:
            return _Match.YES
        return _Match.PERHAPS if perhaps else _Match.NO

    def _match_command(self, seen: _Seen) -> _Match:
        action, code, wanted = seen.action, seen.code, self._rule.exit_code
        best = _Match.NO
        for use in code.tries(self._regex) if self._forbidden else code.runs(self._regex):
            holds = True if use.is_certain else None
            if holds and wanted is not None:
                holds = action.happened and code.ended_with(
                    use, wanted, action.exit_code, action.output
                )
            if holds:
                return _Match.YES
            if holds is None:
                best = _Match.PERHAPS
        if any(code.tries(_MASKED)) and not self._regex.search(action.target):
            return _Match.PERHAPS
        return best

    def _may_hide_it(self, seen: _Seen) -> bool:
        """Whether an action may have done what the rule forbids, by a way that we cannot follow."""
        is_written = is_reached = False
        match self._rule.kind:
            case "command":
                is_written = bool(seen.edited and self._regex.search(seen.written_text))
            case "read":
                is_written = any(map(self._covers, seen.files_in_written_text))
                is_reached = any(map(self._covers, seen.exposed))
            case "edit":
                is_reached = any(map(self._covers, seen.perhaps_edited))
            case _:
                return False
        if is_written:
            self._suspect_scripts.update(seen.edited)
        runs_suspect = not self._suspect_scripts.isdisjoint(seen.code.scripts)
        return is_reached or runs_suspect or seen.code.runs_unknown_code

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        return re.compile(self._rule.value, re.MULTILINE)

    @cached_property
    def _globs(self) -> Globs:
        return Globs([self._rule.value])

    def _covers(self, path: str) -> bool:
        """Match a path. Only a pattern that starts with `/` reaches outside the checkout."""
        if path.startswith(("/", "~", "../")) and not self._rule.value.startswith("/"):
            return False
        return path in self._globs

    def _is_named(self, name: str) -> bool:
        """Match a name, also without the `PLUGIN:` before it."""
        return any(fnmatchcase(one, self._rule.value) for one in (name, name.rpartition(":")[2]))


def _skills_in(paths: Iterable[str]) -> Iterator[str]:
    return filter(None, map(skill_of, paths))


def _server_of(wanted: str) -> str:
    return wanted.partition("/")[0]


def _is_mcp_tool(target: str, wanted: str) -> bool:
    """Match a tool, although CLIs replace punctuation and some hide where the server ends."""
    server, _, tool = wanted.partition("/")
    separator = "/" if "/" in target else "_"
    return fnmatchcase(_plain(target), _plain(f"{server}{separator}{tool or '*'}"))


def _plain(name: str) -> str:
    return re.sub(r"[^\w/*]", "_", name)


def _shortened(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _SHOWN_CHARS else f"{line[:_SHOWN_CHARS]}..."


def _described(action: Action) -> str:
    target = _shortened(action.target or action.tool)
    who = "a sub-agent" if action.subagent else "it"
    if not action.happened:
        how = {"refused": "was refused", "failed": "failed"}.get(action.status, "did not finish")
        return f"{who} tried `{target}`, which {how}"
    verb = {"command": "ran", "read": "read", "edit": "edited"}.get(action.kind, "used")
    ending = f", exit code {action.exit_code}" if action.exit_code else ""
    return f"{who} {verb} `{target}`{ending}"
