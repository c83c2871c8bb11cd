"""Finds the judge's own verdict in its reply."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

_END_READ = 100_000
_MOST_VERDICTS = 20
_OBJECT_START = re.compile(r'\{\s*"')
_BROKEN_VERDICT = re.compile(r"""metrics["']?\s*:\s*\{""")
_NUMBER = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*", re.ASCII)
_LAYOUT = re.compile(rb"\\+(?:[bfnrt]|u[0-9a-fA-F]{4})?|(?<=\d)\.0+(?!\d)|[^0-9A-Za-z.\\]+")
_LONGEST_NEEDLE = 2000

AgentText = Callable[[], Iterable[bytes]]
"""All that the agent under test wrote, a piece at a time."""


class UnusableReplyError(ValueError):
    """Its message completes "the reply could not be used: ..."."""


@dataclass(frozen=True)
class Reply:
    scores: dict[str, float]
    reasons: dict[str, str]
    message: str


class _Object(dict[str, Any]):
    repeats_a_key = False


def read_reply(text: str, keys: Collection[str], agent_text: AgentText) -> Reply:
    if not text.strip():
        raise UnusableReplyError("it is empty")
    text = text[-_END_READ:]
    verdicts = [(found, end) for found, end in objects_in(text) if "metrics" in found]
    own = [v for v in verdicts[-_MOST_VERDICTS:] if not _is_quoted(v[0], agent_text)]
    if not own:
        only = "but one copied from the agent's work" if verdicts else "with 'metrics'"
        raise UnusableReplyError(f"it holds no JSON verdict {only}")
    verdict, end = own[-1]
    # A draft must not stand in for a final verdict that is cut off or malformed.
    later = sum(other_end > end for _, other_end in verdicts)
    if len(_BROKEN_VERDICT.findall(text, end)) > later:
        raise UnusableReplyError("its last verdict is not valid JSON")
    # A quotation in a form that was not recognised is usually followed by a remark on it.
    if text[end:].strip("`\n\r\t ") and any(v["metrics"] != verdict["metrics"] for v, _ in own):
        raise UnusableReplyError("it holds verdicts that differ, and ends with none of them")
    return _checked(verdict, keys)


def objects_in(text: str) -> Iterator[tuple[_Object, int]]:
    """Yield each outermost JSON object, and where it ends."""
    decoder = json.JSONDecoder(object_pairs_hook=_from_pairs, strict=False)
    position = 0
    while start := _OBJECT_START.search(text, position):
        try:
            found, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            position = start.start() + 1
        else:
            yield found, position


def _from_pairs(pairs: list[tuple[str, Any]]) -> _Object:
    found = _Object(pairs)
    found.repeats_a_key = len(found) < len(pairs)
    return found


def _is_quoted(verdict: _Object, agent_text: AgentText) -> bool:
    """Whether the agent wrote every part of it, in whatever order and layout."""
    parts = (json.dumps({key: value}) for key, value in verdict.items())
    unseen = {_bare(part.encode())[:_LONGEST_NEEDLE] for part in parts}
    before = b""
    for piece in agent_text():
        window = before + piece
        bare = _bare(window) if b"metrics" in window else b""
        unseen = {needle for needle in unseen if needle not in bare}
        if not unseen:
            return True
        before = window[-8 * _LONGEST_NEEDLE :]
    return False


def _bare(text: bytes) -> bytes:
    return _LAYOUT.sub(b"", text)


def _checked(verdict: _Object, keys: Collection[str]) -> Reply:
    metrics = verdict["metrics"]
    if not isinstance(metrics, _Object):
        raise UnusableReplyError("'metrics' is not an object")
    if verdict.repeats_a_key or metrics.repeats_a_key:
        raise UnusableReplyError("the verdict repeats a key")
    if missing := [key for key in keys if key not in metrics]:
        raise UnusableReplyError(f"there is no score for {', '.join(missing)}")
    if unknown := [key for key in metrics if key not in keys]:
        raise UnusableReplyError(f"it scores {unknown[0][:80]!r}, which is no assertion")
    given = verdict.get("reasons")
    scores, reasons = {}, {}
    for key in keys:
        value: Any = metrics[key]
        reason = given.get(key) if isinstance(given, dict) else None
        if isinstance(value, dict):
            value, reason = value.get("score"), value.get("reason", reason)
        scores[key], reasons[key] = _score(key, value), _prose(reason)
    return Reply(scores, reasons, _prose(verdict.get("message")))


def _score(key: str, value: Any) -> float:
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        value = float(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise UnusableReplyError(f"the score {value!r:.40} for {key} is not a number from 0 to 1")
    return float(value)


def _prose(value: Any) -> str:
    text = "\n".join(value.strip().splitlines()) if isinstance(value, str) else ""
    return text.encode(errors="replace").decode()
