"""An audit as it is printed."""

import textwrap
from collections.abc import Iterator, Sequence

from pytest_youbencha.authoring.audit.changes import ChangeKind
from pytest_youbencha.authoring.audit.run import Audit, AuditResult
from pytest_youbencha.core.errors import shown
from pytest_youbencha.core.usage import total
from pytest_youbencha.core.words import count, dollars, one_line, printable, some

_WIDTH = 100
_VERBS = {"passed": "passes", "failed": "fails"}
_NO_VERDICT = (
    "A trial with no verdict is left out of the pass rate, and does not count as failed. Mend "
    "what the error names."
)


def heading(audit: Audit) -> str:
    task = audit.trial.task
    return one_line(f"{task.name} ({shown(task.file)})")


def mark(result: AuditResult) -> str:
    if result.is_right:
        return "ok"
    if result.outcome not in _VERBS:
        return "ERROR"
    if result.candidate.kind is ChangeKind.HUNK:
        return "loose"
    return "BROKEN" if result.candidate.should == "passed" else "SLIPPED"


def lines(result: AuditResult) -> Iterator[str]:
    """Yield the lines of one result. The first follows its mark."""
    yield one_line(f"{result.candidate.label} {_VERBS.get(result.outcome, 'gets no verdict')}")
    if not result.is_right:
        yield from printable(result.message).splitlines()[:10]
        if result.folder:
            yield f"see {shown(result.folder / 'artifacts')}"


def advice(audit: Audit) -> Iterator[str]:
    by_advice: dict[str, dict[str, None]] = {}
    for result in audit.results:
        if not result.is_right:
            text = result.candidate.advice if result.outcome in _VERBS else _NO_VERDICT
            label = "the loose hunks" if mark(result) == "loose" else result.candidate.label
            by_advice.setdefault(text, {})[label] = None
    paragraphs = [f"For {some(labels, 3)}: {text}" for text, labels in by_advice.items()]
    for text in (*paragraphs, *audit.notes):
        yield textwrap.fill(
            one_line(text),
            _WIDTH,
            initial_indent="  - ",
            subsequent_indent="    ",
            break_on_hyphens=False,
            break_long_words=False,
        )


def conclusion(audits: Sequence[Audit]) -> str:
    results = [result for audit in audits for result in audit.results]
    weak = [audit.trial.task.name for audit in audits if audit.exit_code]
    loose = sum(
        not result.is_right and result.candidate.kind is ChangeKind.HUNK for result in results
    )
    spend = total(result.spend for result in results)
    tasks = count(len(audits), "task")
    parts = [
        f"{len(weak)} of {tasks} did not pass the audit: {some(weak)}."
        if weak
        else f"{tasks} passed the audit.",
        f"{count(loose, 'hunk')} can be left out and not fail." if loose else "",
        "" if spend.free else f"Judges' cost: {dollars(spend.usd)}.",
    ]
    return one_line(" ".join(parts))
