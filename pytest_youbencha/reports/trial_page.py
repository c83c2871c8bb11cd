"""One trial in HTML: its checks, its coloured diff and its transcript."""

import json
from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

from pytest_youbencha.core import words
from pytest_youbencha.reports.markup import Html, tag
from pytest_youbencha.reports.trial_view import CheckView, checks_of, facts_of, part, title_of
from pytest_youbencha.results.bundle import record_of
from pytest_youbencha.results.transcript import shorten

MOST_ROOM = 200_000
"""Characters of a diff, and again of a transcript."""
_LEAST_ROOM = 6_000
_ROOM_IN_A_PAGE = 6_000_000
_MAX_LOG_BYTES = 32 << 20
_MESSAGE_OVERHEAD = 100
_PATCH, _LOG = "git-diff.patch", "youbencha.log.json"


def room_for(trials: int) -> int:
    """Less is shown of each trial in a large run, so that a browser can still open the page."""
    return max(_LEAST_ROOM, min(MOST_ROOM, _ROOM_IN_A_PAGE // max(1, trials)))


def trial_html(results: Mapping[str, Any], artifacts: Path | None, room: int = MOST_ROOM) -> str:
    record, checks = record_of(results), checks_of(results)
    facts = [("Task", title_of(record, results)), *facts_of(record, results)]
    description = part(results, "test_case").get("description")
    return tag(
        "div",
        "trial",
        tag("p", "fault", shorten(record.message, room)) if record.failure else None,
        _figures(facts),
        tag("p", "muted", shorten(str(description), room)) if description else None,
        (_check(check, room) for check in checks),
        [_diff(artifacts, room), _transcript(artifacts, room)] if artifacts else None,
    )


def check_html(entry: Mapping[str, Any], artifacts: Path | None, room: int = MOST_ROOM) -> str:
    """For an evaluator's own row."""
    check = CheckView.of(entry)
    # A large run has each diff once, in the trial's row.
    with_diff = artifacts and check.name.startswith("git-diff") and room == MOST_ROOM
    return tag(
        "div",
        "trial",
        _check(check, room),
        _diff(artifacts, room) if with_diff and artifacts else None,
    )


def _figures(figures: list[tuple[str, str]]) -> Html:
    pairs = (tag("div", "", tag("dt", "", name), tag("dd", "", value)) for name, value in figures)
    return tag("dl", "figures", pairs) if figures else Html()


def _check(check: CheckView, room: int) -> Html:
    status = check.status if check.status in ("passed", "failed") else "error"
    scores = (
        tag(
            "tr",
            "",
            tag("th", "", name),
            tag("td", "", score),
            tag("td", "", shorten(reason, room)),
        )
        for name, score, reason in check.scores
    )
    return tag(
        "div",
        f"check {status}",
        tag(
            "p",
            "",
            tag("span", "badge", check.status),
            " ",
            tag("b", "", check.name),
            " ",
            shorten(check.message, room),
        ),
        tag("table", "scores", scores) if check.scores else None,
        tag("pre", "", shorten("\n".join(check.details), room)) if check.details else None,
        _figures(check.metrics),
    )


def _diff(artifacts: Path, room: int) -> Html:
    raw = _start_of(artifacts / _PATCH, room + 1)
    if raw is None:
        return Html()
    if not raw:
        return tag("p", "muted", "The agent changed nothing.")
    lines = (
        raw[:room].decode("utf-8", "replace").replace("\r\n", "\n").removesuffix("\n").split("\n")
    )
    blocks = (
        tag("span", kind, "\n".join(line for _, line in group))
        for kind, group in groupby(_classified(lines), key=lambda pair: pair[0])
    )
    rest = (
        tag("p", "muted", f"Cut short. All of it is in {artifacts / _PATCH}")
        if len(raw) > room
        else None
    )
    return tag("details", "", tag("summary", "", "Diff"), tag("pre", "diff", blocks), rest, open="")


def _classified(lines: list[str]) -> Iterator[tuple[str, str]]:
    """A removed `-- comment` looks like a file's header, so the place decides and not the text."""
    in_hunk = False
    for line in lines:
        if line.startswith("diff --git "):
            in_hunk = False
            yield "file", line
        elif line.startswith("@@"):
            in_hunk = True
            yield "hunk", line
        elif in_hunk:
            yield {"+": "added", "-": "removed"}.get(line[:1], "context"), line
        elif not line.startswith(("index ", "--- ", "+++ ")):
            yield "note", line


def _transcript(artifacts: Path, room: int) -> Html:
    try:
        log = json.loads(_start_of(artifacts / _LOG, _MAX_LOG_BYTES) or b"")
        said = [pair for message in log["messages"] for pair in _said(message)]
    except (ValueError, KeyError, TypeError, AttributeError):
        return Html()
    if not said:
        return Html()
    short = [(role, shorten(text, room // 4)) for role, text in said]
    start = _fitting(short, room // 2)
    end = _fitting(short[len(start) :][::-1], room // 2)[::-1]
    left_out = len(said) - len(start) - len(end)
    gap = f"{words.count(left_out, 'message')} left out. All are in {artifacts / _LOG}"
    return tag(
        "details",
        "",
        tag("summary", "", f"Transcript ({words.count(len(said), 'message')})"),
        map(_message, start),
        tag("p", "muted", gap) if left_out else None,
        map(_message, end),
    )


def _said(message: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if message.get("content"):
        yield str(message["role"]), str(message["content"])
    for call in message.get("tool_calls") or ():
        yield "call", f"{call['function']['name']} {call['function']['arguments']}"


def _fitting(said: list[tuple[str, str]], room: int) -> list[tuple[str, str]]:
    for index, (_, text) in enumerate(said):
        room -= len(text) + _MESSAGE_OVERHEAD
        if room < 0:
            return said[:index]
    return said


def _message(said: tuple[str, str]) -> Html:
    role, text = said
    return tag("div", "message", tag("b", "", role), tag("pre", "", text), data_role=role)


def _start_of(path: Path, size: int) -> bytes | None:
    """Artifacts may come from elsewhere, so a link, which could lead anywhere, is not followed."""
    if path.is_symlink() or not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError:
        return None
