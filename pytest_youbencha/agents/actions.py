"""What the readers of the CLIs' tool calls share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace

from pytest_youbencha.agents.jsonvalue import Json
from pytest_youbencha.trajectories.action import Action, Kind
from pytest_youbencha.trajectories.recorder import ActionRecorder

Tools = Mapping[str, tuple[Kind, str]]
"""For each tool of a CLI, its kind and the argument that holds its target.

The target of an `other` tool is a path that it searches in.
"""

STOPPED = "the agent was stopped before it had reported all that it did"
UNREADABLE = "an event was too long or too broken to read"

# In a script, a patch's lines end in a written `\n`.
_PATCHED = re.compile(r"\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)(?=\r?\n|\\n|$)")


class ActionReader(ABC):
    """Turns one call's events into a record of actions."""

    def __init__(self, prompt: str, *, keeps_folder: bool = False) -> None:
        self.prompt = prompt
        self.recorder = ActionRecorder(keeps_folder=keeps_folder)
        self.recorder.say("user", prompt)

    @abstractmethod
    def on_event(self, event: Json) -> None: ...

    def finish(self) -> ActionRecorder:
        """Called once the process has ended, to add what only the CLI's own files tell."""
        return self.recorder


def tool_call(tools: Tools, name: str, arguments: Json) -> Action:
    """Return the action of a call that has no outcome yet."""
    given = arguments.mapping or ({"input": arguments.value} if arguments else {})
    action = Action("other", status="unfinished", tool=name, arguments=given)
    if name not in tools:
        return action
    kind, key = tools[name]
    target = arguments[key].text
    paths = tuple(filter(None, [target, *(item.text for item in arguments[key])]))
    if name == "apply_patch":
        return replace(action, kind="edit", edits=patched_files(arguments.text or target))
    if kind in ("other", "read"):
        return replace(action, kind=kind, reads=paths)
    return replace(action, kind=kind, target=target)


def patched_files(patch: str) -> tuple[str, ...]:
    """Return the paths in a patch of the form that OpenAI's models write."""
    return tuple(path.strip() for path in _PATCHED.findall(patch))


def text_of(content: Json) -> str:
    """Return the text of a value that is text, or a list of blocks of which some hold text."""
    return content.text or "\n".join(filter(None, (block["text"].text for block in content)))


def exit_code_of(value: Json) -> int | None:
    return value.value if type(value.value) is int and abs(value.value) < 1 << 32 else None
