"""What differs between the inputs of two sides, with the lines. Like differences are one."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_youbencha.analysis import run
from pytest_youbencha.analysis.comparison import Comparison, Difference, differences_between
from pytest_youbencha.analysis.report import Report
from pytest_youbencha.core import words
from pytest_youbencha.reports import diffs
from pytest_youbencha.reports.diffs import FileDiff
from pytest_youbencha.results.inputs import FILE, replaced_files

_CHANGES_NAMED = 10
_SHOWN_IN_TEXT = 10
_DIFF_CHARS = 20_000
_FACETS = {"prompt": "the prompt", "setup": "the agent's settings", "hooks": "the hooks"}
"""Plain words for the facets of an identity whose names say little."""


@dataclass(frozen=True)
class DifferenceView:
    """One input that differs, in however many tasks."""

    sentence: str
    diffs: Sequence[FileDiff] = ()
    """One for each way in which its lines differ."""
    details: Sequence[str] = ()
    """What the sentence only counts. A page has it folded."""


def differences_of(comparison: Comparison, report: Report, control: str) -> list[DifferenceView]:
    """Describe each input that differs. `control` is what the report calls the first side."""
    found = [
        _view(what, changes, report.texts, control, len(comparison.tasks))
        for what, changes in _by_input(comparison, report).items()
    ]
    if named := comparison.changes:
        # A variant names its own changes, and only their lines are still to be shown.
        first = DifferenceView(f"{words.some(named, _CHANGES_NAMED)}.", (), named[_CHANGES_NAMED:])
        return [first, *(DifferenceView("", view.diffs) for view in found if view.diffs)]
    if not comparison.inputs_known:
        return [DifferenceView("Unknown: one side does not record its inputs.")]
    return found or [DifferenceView(f"No recorded input differs from {control}.")]


def in_brief(differences: Sequence[DifferenceView]) -> Iterator[str | FileDiff]:
    """Yield the sentences and diffs for a report in which nothing can be opened."""
    for difference in differences[:_SHOWN_IN_TEXT]:
        if difference.sentence:
            yield difference.sentence
        yield from difference.diffs[:1]
        if others := difference.diffs[1:]:
            yield f"The HTML report has {words.count(len(others), 'other edit')} of it."
    if rest := differences[_SHOWN_IN_TEXT:]:
        yield f"The HTML report has {words.count(len(rest), 'more difference')}."


def _by_input(comparison: Comparison, report: Report) -> dict[str, list[Difference]]:
    """Return the ways in which each input changed. Files come after the settings."""
    before, after = {}, {}
    for task, old, new in _sides(comparison, report):
        before[task], after[task] = _with_own_files(old, new, report.texts)
    differences = differences_between(before, before, after)
    found = defaultdict(list)
    for difference in sorted(differences, key=lambda d: d.what.startswith(FILE)):
        # Releases before 2.0.0 did not keep the checkout's own file, and it was not empty.
        was_edited = f"{difference.what.removeprefix(FILE)} edited" in comparison.changes
        if not (was_edited and None in (difference.before, difference.after)):
            found[difference.what].append(difference)
    return found


def _sides(
    comparison: Comparison, report: Report
) -> Iterator[tuple[str, dict[str, str], dict[str, str]]]:
    """Yield each compared task with the facets of both sides, where both recorded them."""
    records = report.run.records
    controls = {r.task: r.control or "" for r in records if r.setup == comparison.setup}
    now = run.facets(r for r in records if r.setup in (comparison.setup, controls.get(r.task)))
    for task in comparison.tasks:
        if comparison.control is None and report.rules.baseline:
            by_task = report.rules.baseline.facets.get(comparison.setup, {})
        else:
            by_task = now.get(controls[task], {})
        before, after = by_task.get(task), now[comparison.setup].get(task)
        if before and after:
            yield task, before, after


def _with_own_files(
    before: dict[str, str], after: dict[str, str], texts: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Give each side those of the commit's own files that only the other replaced or removed."""
    if before.get("commit") != after.get("commit"):
        return before, after
    gone_before, gone_after = replaced_files(before, texts), replaced_files(after, texts)
    kept_before = {what: gone_after[what] for what in gone_after.keys() - gone_before.keys()}
    kept_after = {what: gone_before[what] for what in gone_before.keys() - gone_after.keys()}
    return kept_before | before, kept_after | after


def _view(
    what: str,
    changes: Sequence[Difference],
    texts: Mapping[str, str],
    control: str,
    all_tasks: int,
) -> DifferenceView:
    verb = "Changed"
    if all(change.before is None for change in changes):
        verb = "Added"
    elif all(change.after is None for change in changes):
        verb = "Removed"
    sentence = f"{verb} since {control}: {_FACETS.get(what, what)}"
    edits: dict[FileDiff, list[str]] = defaultdict(list)
    details = []
    for change in changes:
        before, after, tasks = change.before, change.after, change.tasks
        old, new = ("" if digest is None else texts.get(digest) for digest in (before, after))
        if old is not None and new is not None:
            edits[diffs.between(what.removeprefix(FILE), old, new)] += tasks
        elif len(changes) > 1:
            details.append(f"{before or 'none'} to {after or 'none'}, in {', '.join(tasks)}")
        elif before and after:
            sentence += f" ({before} to {after})"
    changed = sorted(task for change in changes for task in change.tasks)
    if len(changed) < all_tasks:
        sentence += f", in {words.some(changed, 4)}"
    elif len(changes) > 1:
        sentence += f", in all {all_tasks:,} tasks"
    shown = []
    for diff, tasks in edits.items():
        if diff.hunks:
            note = f"in {words.some(tasks, 4)}" if len(changes) > 1 else ""
            shown.append(replace(diff.within(_DIFF_CHARS), note=note))
    if edits and not shown:
        sentence += ", in a variable, file or line ending"
    return DifferenceView(f"{sentence}.", shown, details)
