"""An audit as it is printed."""

import textwrap
from collections.abc import Iterator, Sequence

from pytest_youbencha.authoring.audit.run import Audit, Finding
from pytest_youbencha.core.errors import shown
from pytest_youbencha.core.words import count, dollars, one_line, printable, some
from pytest_youbencha.results.usage import total

_WIDTH = 100
_VERBS = {"passed": "passes", "failed": "fails"}
_NO_VERDICT = (
    "A trial with no verdict is left out of the pass rate, and does not count as failed. Mend "
    "what the error names."
)


def heading(audit: Audit) -> str:
    task = audit.trial.task
    return one_line(f"{task.name} ({shown(task.file)})")


def mark(finding: Finding) -> str:
    if finding.is_right:
        return "ok"
    if finding.outcome not in _VERBS:
        return "ERROR"
    return {"hunk": "loose", "reference": "BROKEN"}.get(finding.variant.kind, "SLIPPED")


def lines(finding: Finding) -> Iterator[str]:
    """The first is meant to follow the mark."""
    yield one_line(f"{finding.variant.label} {_VERBS.get(finding.outcome, 'gets no verdict')}")
    if not finding.is_right:
        yield from printable(finding.message).splitlines()[:10]
        if finding.folder:
            yield f"see {shown(finding.folder / 'artifacts')}"


def advice(audit: Audit) -> Iterator[str]:
    by_advice: dict[str, dict[str, None]] = {}
    for finding in audit.findings:
        if not finding.is_right:
            text = finding.variant.advice if finding.outcome in _VERBS else _NO_VERDICT
            label = "the loose hunks" if mark(finding) == "loose" else finding.variant.label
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
    findings = [finding for audit in audits for finding in audit.findings]
    weak = [audit.trial.task.name for audit in audits if audit.exit_code]
    loose = sum(not finding.is_right and finding.variant.kind == "hunk" for finding in findings)
    spend = total(finding.spend for finding in findings)
    tasks = count(len(audits), "task")
    parts = [
        f"{len(weak)} of {tasks} did not pass the audit: {some(weak)}."
        if weak
        else f"{tasks} passed the audit.",
        f"{count(loose, 'hunk')} can be left out and not fail." if loose else "",
        "" if spend.free else f"Judges' cost: {dollars(spend.usd)}.",
    ]
    return one_line(" ".join(parts))
