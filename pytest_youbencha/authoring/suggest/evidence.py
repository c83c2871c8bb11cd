"""Chooses the failed and costly attempts that a writer reads, and writes each one out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from statistics import median

from pytest_youbencha.analysis.sources import read_result
from pytest_youbencha.core.words import dollars
from pytest_youbencha.reports.timeline import Event, read_artifact, timeline_of
from pytest_youbencha.reports.trial_text import check_text
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.results.transcript import shorten

_MOST_ATTEMPTS = 24
_COSTLY_FROM = 1.5
"""As a multiple of the median cost of an attempt."""
_ROOM_FOR_ACTIONS = 10_000
_ROOM_FOR_A_TEXT = 3_000


def choose(records: Sequence[TrialRecord]) -> dict[str, TrialRecord]:
    """Return the attempts to read, by a name such as `task2-attempt1`. The tasks take turns."""
    costs = [r.cost_usd for r in records if r.outcome in ("passed", "failed") and r.cost_usd]
    limit = _COSTLY_FROM * median(costs) if costs else None
    by_task = defaultdict(list)
    for record in sorted(records, key=lambda r: (r.outcome != "failed", r.task, r.attempt)):
        is_costly = limit is not None and (record.cost_usd or 0) > limit
        if record.outcome == "failed" or (record.outcome == "passed" and is_costly):
            by_task[record.task].append(record)
    numbers = {task: number for number, task in enumerate(by_task, 1)}
    in_turns = [record for turn in zip_longest(*by_task.values()) for record in turn if record]
    return {f"task{numbers[r.task]}-attempt{r.attempt}": r for r in in_turns[:_MOST_ATTEMPTS]}


def summary(record: TrialRecord) -> str:
    outcome = "failed" if record.outcome == "failed" else "passed, but cost much"
    return outcome if record.cost_usd is None else f"{outcome} ({dollars(record.cost_usd)})"


def text_of(record: TrialRecord, prompt: str) -> str:
    """Return what was asked and done, and what the checks said. The reference is left out."""
    parts = [f"This attempt {summary(record)}.", "## The task", shorten(prompt, _ROOM_FOR_A_TEXT)]
    if record.results:
        folder = Path(record.results).parent
        if timeline := timeline_of(folder, _ROOM_FOR_ACTIONS):
            gap = [f"[{timeline.left_out} steps left out]"] if timeline.left_out else []
            steps = [*map(_step, timeline.start), *gap, *map(_step, timeline.end)]
            parts += ["## What the agent did", *steps, "## Its last words", timeline.final_message]
        if patch := read_artifact(folder / "git-diff.patch"):
            parts += ["## Its change", shorten(patch.decode(errors="replace"), _ROOM_FOR_A_TEXT)]
    if failures := "\n".join(_failures(record)):
        parts += ["## What the checks said", shorten(failures, _ROOM_FOR_A_TEXT)]
    return "\n\n".join(parts) + "\n"


def _step(event: Event) -> str:
    head = " ".join(filter(None, (f"{event.label}:", event.subject, event.ending)))
    return f"{head}\n{event.text}".strip()


def _failures(record: TrialRecord) -> Iterator[str]:
    result = read_result(record)
    failed = [check for check in result.evaluators if check.status == "failed"] if result else []
    yield from map(check_text, failed)
    if record.outcome == "failed" and not failed:
        yield record.message
