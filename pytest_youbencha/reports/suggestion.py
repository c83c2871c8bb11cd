"""What `yb suggest` found, as the terminal and the HTML report both say it."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_youbencha.analysis.confirmation import Confirmation, chance_of_a_fluke
from pytest_youbencha.core import words
from pytest_youbencha.core.errors import shown
from pytest_youbencha.reports.diffs import FileDiff
from pytest_youbencha.results.record import TrialRecord


@dataclass(frozen=True)
class EditView:
    status: str
    """`confirmed`, `unconfirmed`, `not tested` or `rejected`."""
    diffs: Sequence[FileDiff]
    why: str = ""

    @property
    def tone(self) -> str:
        return {"confirmed": "passed", "rejected": "failed"}.get(self.status, "")


@dataclass
class SuggestionView:
    writer: str
    first_half: Sequence[str]
    second_half: Sequence[str]
    is_confined: bool
    attempts_read: int = 0
    mistakes: list[tuple[str, Sequence[TrialRecord]]] = field(default_factory=list)
    """Each with the attempts in which the writer saw it."""
    reply: str = ""
    edits: list[EditView] = field(default_factory=list)
    confirmation: Confirmation | None = None
    uses: int = 0
    """The tests in which the second half has taken part, with this one."""
    patch: Path | None = None
    root: Path = field(default_factory=Path.cwd)
    """The folder in which the paths of the patch start."""
    attempts_page: str = ""
    """The address of the page with the first half's attempts, if it is another than this."""

    @property
    def tone(self) -> str:
        return "passed" if self.patch else ""

    @property
    def sentence(self) -> str:
        tasks = words.count(len(self.second_half), "task")
        if self.confirmation is None:
            if not self.attempts_read:
                return "No suggestion: no attempt at the first half failed, or cost much."
            if not self.edits:
                return "No suggestion: the writer made no edit."
            return "No suggestion: every edit of the writer was rejected."
        held_back = f"on {tasks} held back from the writer"
        if self.confirmation.gain == "passes":
            return f"Confirmed: the edit passes more, {held_back}."
        if self.confirmation.gain == "cost":
            return f"Confirmed: the edit costs less and passes within the margin, {held_back}."
        return f"Not confirmed, {held_back}. No patch was written."

    def support(self) -> Iterator[str]:
        """Yield what the answer of the test, which stands beside this, does not say."""
        if self.confirmation and not self.confirmation.gain:
            yield _why_not(self.confirmation)
        yield self._uses()
        if self.patch:
            command = ["git", "apply", shown(self.patch)]
            if self.root != Path.cwd():
                # In any other folder, git passes over the patch's files without a word.
                command = ["git", "-C", str(self.root), "apply", str(self.patch)]
            yield f"To take it: {shlex.join(command)}"

    def warnings(self) -> Iterator[str]:
        if self.confirmation and self.uses > 1:
            yield (
                f"Of {self.uses} tests of edits that do nothing, one would be confirmed with a "
                f"chance of up to {words.percent(chance_of_a_fluke(self.uses))}. Only new tasks "
                f"make a fresh test: `yb task harvest` finds more."
            )
        if not self.is_confined:
            yield "With --yb-sandbox none, nothing kept the writer from reading the second half."

    def _uses(self) -> str:
        if not self.confirmation:
            return f"The second half was not used now, and {words.count(self.uses, 'time')} before."
        if self.uses == 1:
            return "The second half has been used once, for this test."
        return f"The second half has been used {self.uses} times, with this test."


def _why_not(found: Confirmation) -> str:
    if found.has_more_errors:
        return "With the edit, more attempts ended in an error."
    if found.verdict == "regressed":
        return "With the edit, fewer attempts pass."
    if found.shown_gain:
        does = "passes more" if found.shown_gain == "passes" else "costs less"
        return f"The edit {does}, but must also meet the project's limits. {found.objection}"
    if found.verdict == "improved":
        return (
            f'The test calls the edit "better" at the usual level, which is not enough for a '
            f"patch: an edit has two ways to be confirmed, passes and cost, so {_needed(found)}."
        )
    if found.is_cheaper:
        return (
            f"It costs less, but a drop of up to {words.points(found.findings.largest_drop)} is "
            f"not ruled out, and the margin is {found.margin * 100:g}."
        )
    return f"No saving is shown, and {_needed(found)}. The edit may still help."


def _needed(found: Confirmation) -> str:
    has = words.p_value(found.p_value)
    if found.p_value > found.findings.passes.p.rise:
        has += " with errors as failures"
    return f"a gain in passes needs p = {found.level:g} or less, where this has {has}"
