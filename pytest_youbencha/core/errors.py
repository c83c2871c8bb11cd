"""What can go wrong with a trial, and what each kind of failure means."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from enum import StrEnum
from pathlib import Path


class Failure(StrEnum):
    """Why a trial has no verdict. None of these counts for or against the agent."""

    CONFIG = "config"
    CHECKOUT = "checkout"
    SANDBOX = "sandbox"
    ENVIRONMENT = "environment"
    PRE_HOOK = "pre_hook"
    AGENT_MISSING = "agent_missing"
    LOGIN = "login"
    TOKEN_EXPIRED = "token_expired"
    MODEL = "model"
    MCP_SERVER = "mcp_server"
    RATE_LIMIT = "rate_limit"
    SERVER = "server"
    CRASH = "crash"
    LIMIT = "limit"
    DISK_FULL = "disk_full"
    TIMEOUT = "timeout"
    NO_VERDICT = "no_verdict"
    POST_HOOK = "post_hook"
    BUDGET = "budget"
    INTERRUPTED = "interrupted"
    INTERNAL = "internal"


@dataclass(frozen=True)
class Meaning:
    label: str
    exit_code: int
    """What `yb run` exits with."""
    retry: bool = False
    """Whether running the agent again from a clean checkout can help."""


MEANINGS = {
    Failure.CONFIG: Meaning("invalid configuration", 2),
    Failure.CHECKOUT: Meaning("clone failed", 5),
    Failure.SANDBOX: Meaning("sandbox failed", 3),
    Failure.ENVIRONMENT: Meaning("broken environment", 3),
    Failure.PRE_HOOK: Meaning("pre-execution hook failed", 3),
    Failure.AGENT_MISSING: Meaning("agent missing", 3),
    Failure.LOGIN: Meaning("agent not logged in", 3),
    Failure.TOKEN_EXPIRED: Meaning("agent's token expired", 3, retry=True),
    Failure.MODEL: Meaning("model cannot be used", 3),
    Failure.MCP_SERVER: Meaning("MCP server did not start", 3),
    Failure.RATE_LIMIT: Meaning("agent rate-limited", 3, retry=True),
    Failure.SERVER: Meaning("model server failed", 3, retry=True),
    Failure.CRASH: Meaning("agent crashed", 3),
    Failure.LIMIT: Meaning("over a limit", 3),
    Failure.DISK_FULL: Meaning("disk full", 3),
    Failure.TIMEOUT: Meaning("time ran out", 4),
    Failure.NO_VERDICT: Meaning("no verdict", 1),
    Failure.POST_HOOK: Meaning("required post-evaluation hook failed", 1),
    Failure.BUDGET: Meaning("not run", 1),
    Failure.INTERRUPTED: Meaning("interrupted", 3),
    Failure.INTERNAL: Meaning("harness fault", 3),
}


class TrialError(Exception):
    """A failure that is told to the user in words, with no traceback."""

    def __init__(self, kind: Failure, message: str, *, quota: bool = False) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
        self.quota = quota
        """The `LIMIT` is the account's quota or credit, not a limit on this one trial."""

    @property
    def is_lasting(self) -> bool:
        """Whether every other trial that calls the same agent would fail in the same way."""
        return self.quota or self.kind in (Failure.LOGIN, Failure.AGENT_MISSING, Failure.MODEL)


@dataclass(frozen=True)
class Place:
    """Where in a user's file something was written."""

    file: Path
    line: int | None = None

    def __str__(self) -> str:
        return shown(self.file) + (f":{self.line}" if self.line else "")


class ConfigError(TrialError):
    """A user's mistake. `cause` says what is wrong and what to do about it."""

    def __init__(self, cause: str, place: Place | None = None, key: str = "") -> None:
        parts = (str(place) if place else "", key, cause)
        super().__init__(Failure.CONFIG, ": ".join(part for part in parts if part))
        self.cause = cause
        self.place = place
        self.key = key


def shown(path: Path) -> str:
    """A path as the user would type it from the current folder."""
    try:
        return str(path.relative_to(Path.cwd()))
    except (ValueError, OSError):
        return str(path)


def closest(word: str, known: Iterable[str], cutoff: float = 0.75) -> str | None:
    """The known name that `word` is probably a misspelling of."""

    def squeeze(name: str) -> str:
        return name.lower().replace("-", "").replace("_", "").replace(" ", "")

    by_squeezed = {squeeze(name): name for name in known}
    matches = get_close_matches(squeeze(word), by_squeezed, n=1, cutoff=cutoff)
    return by_squeezed[matches[0]] if matches else None


def unknown(what: str, word: str, known: Iterable[str]) -> str:
    """Words for an unknown name, with a guess at what was meant and the valid choices."""
    names = sorted(known)
    guess = closest(word, names, cutoff=0.6)
    hint = f" Did you mean '{guess}'?" if guess else ""
    return f"unknown {what} '{word}'.{hint} Choose from: {', '.join(names) or '(none)'}."
