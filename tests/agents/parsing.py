"""Feeds a parser what a CLI might print."""

import json
from pathlib import Path

from pytest_youbencha.agents.claude.events import ClaudeEvents
from pytest_youbencha.agents.codex.events import CodexEvents
from pytest_youbencha.agents.copilot.events import CopilotEvents
from pytest_youbencha.agents.gemini.events import GeminiEvents
from pytest_youbencha.agents.opencode.events import OpencodeEvents
from pytest_youbencha.sandbox.base import Exit

FIXTURES = Path(__file__).with_name("fixtures")


def parser(kind, folder=FIXTURES, logged_in=True):
    """`folder` holds the files that the CLI writes beside its output."""
    return {
        "copilot-cli": lambda: CopilotEvents("Task", folder, on_github=True),
        "claude-code": lambda: ClaudeEvents("Task"),
        "codex": lambda: CodexEvents("Task", folder),
        "gemini-cli": lambda: GeminiEvents("Task", folder),
        "opencode": lambda: OpencodeEvents("Task", folder, logged_in=logged_in),
    }[kind]()


def as_bytes(events):
    return "".join(f"{e if isinstance(e, str) else json.dumps(e)}\n" for e in events).encode()


def parse(kind, events, code=0, stderr=(), timed_out=False, **more):
    reader = parser(kind, **more)
    reader.feed(as_bytes(events))
    reader.feed_stderr(as_bytes(stderr))
    return reader.finish(Exit(code, timed_out), "\n".join(stderr))


def recorded(kind, case):
    return json.loads((FIXTURES / f"{kind}-{case}.json").read_text())


def saying(kind, text):
    """The events of a model's message."""
    message = {"id": "m", "model": "m", "content": [{"type": "text", "text": text}]}
    return {
        "copilot-cli": {"type": "assistant.message", "data": {"content": text}},
        "claude-code": {"type": "assistant", "message": message},
        "codex": {"type": "item.completed", "item": {"type": "agent_message", "text": text}},
        "gemini-cli": {"type": "message", "role": "assistant", "content": text, "delta": True},
        "opencode": {"type": "text", "part": {"text": text}},
    }[kind]


def ending(kind):
    """The event of a normal end, with no usage."""
    return {
        "copilot-cli": {"type": "result", "exitCode": 0},
        "claude-code": {"type": "result", "subtype": "success", "is_error": False},
        "codex": {"type": "turn.completed"},
        "gemini-cli": {"type": "result", "status": "success"},
        "opencode": {"type": "step_finish", "part": {"reason": "stop"}},
    }[kind]
