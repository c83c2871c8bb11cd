"""One trial in words, for the HTML and Markdown reports."""

import json
from dataclasses import dataclass
from typing import Any

from pytest_youbencha.analysis.run import cause
from pytest_youbencha.core import words
from pytest_youbencha.results.check import Score
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.results.result import CheckResult, TrialResult
from pytest_youbencha.results.transcript import shorten

MOST_ROOM = 200_000
"""How many characters of one text, such as a diff, a report shows at most."""
_VALUE_CHARS = 200
_DETAIL_LINES = 200


@dataclass(frozen=True)
class ScoreView:
    text: str
    status: str
    """`passed`, `failed`, or empty if the evaluator did not say."""
    rating: str
    reason: str

    @classmethod
    def of(cls, score: Score, room: int) -> "ScoreView":
        rating = _value(score.value)
        if len(score.samples) > 1:
            rating += f" (median of {', '.join(map(_value, score.samples))})"
        if score.threshold is not None:
            rating += f", needs {_value(score.threshold)}"
        status = {True: "passed", False: "failed", None: ""}[score.passed]
        return cls(
            shorten(score.text or score.name, room), status, rating, shorten(score.reason, room)
        )


@dataclass(frozen=True)
class CheckView:
    name: str
    status: str
    """`passed`, `failed`, `no verdict` or `not run`."""
    message: str
    scores: list[ScoreView]
    details: str
    warnings: list[str]
    metrics: list[tuple[str, str]]

    @classmethod
    def of(cls, check: CheckResult, room: int = MOST_ROOM) -> "CheckView":
        status = check.status
        if status not in ("passed", "failed"):
            status = "no verdict" if check.ran else "not run"
        message = check.message or (check.error.message if check.error else "")
        scores = check.scores or _scores_of_earlier_formats(check)
        # Where there are scores, the details are the same reasons as plain text.
        details = [] if scores else words.capped(check.details, _DETAIL_LINES)
        return cls(
            check.evaluator,
            status,
            shorten(message, room),
            [ScoreView.of(score, room // 2) for score in scores],
            shorten("\n".join(details), room),
            [shorten(warning, room) for warning in words.capped(check.warnings)],
            _figures(check),
        )

    @property
    def tone(self) -> str:
        return {"no verdict": "error", "not run": "not_run"}.get(self.status, self.status)


@dataclass(frozen=True)
class TrialView:
    title: str
    status: str
    description: str
    fault: str
    """Why the trial ended as it did, when its checks do not say."""
    facts: list[tuple[str, str]]
    checks: list[CheckView]
    warnings: list[str]

    @classmethod
    def of(
        cls, record: TrialRecord, result: TrialResult | None, room: int = MOST_ROOM
    ) -> "TrialView":
        """Word a trial. `result` is None when only the trial's line in a summary is left."""
        checks = [CheckView.of(check, room) for check in result.evaluators] if result else []
        explained = not record.failure and any(check.status == "failed" for check in checks)
        return cls(
            title=(result and result.test_case.name) or record.task or record.id,
            status=status_of(record),
            description=shorten(result.test_case.description, room) if result else "",
            fault="" if explained else shorten(record.message, room),
            facts=_facts(record, result),
            checks=checks,
            warnings=words.capped(result.warnings) if result else [],
        )


def status_of(record: TrialRecord) -> str:
    if record.outcome in ("error", "not_run"):
        return f"{record.outcome.replace('_', ' ')} ({cause(record)})"
    return record.outcome


def _facts(record: TrialRecord, result: TrialResult | None) -> list[tuple[str, str]]:
    facts = {"Setup": record.setup}
    if result:
        task = result.test_case
        facts |= {"Repository": task.repo, "Branch": task.branch, "Commit": task.commit[:12]}
        if environment := result.environment:
            versions = {"Python": environment.python, **environment.toolchains}
            facts["Environment"] = ", ".join(f"{name} {v}" for name, v in versions.items() if v)
    if record.outcome != "not_run":
        facts["Time"] = words.duration(record.seconds)
        if record.tokens or record.cost_usd != 0:
            facts["Tokens"] = words.amount(record.tokens)
        facts["Agent cost"] = words.dollars(record.cost_usd)
        if record.judge_cost_usd != 0:
            facts["Judge cost"] = words.dollars(record.judge_cost_usd)
        if record.reused:
            facts["Reused"] = "from the store"
    return [(name, value) for name, value in facts.items() if value]


def _figures(check: CheckResult) -> list[tuple[str, str]]:
    """Return a check's plain metrics. Its details tell of the lists and mappings."""
    figures = [
        (name, _value(value))
        for name, value in check.metrics.items()
        if isinstance(value, int | float | str)
    ]
    if check.cost:
        figures.append(("cost", words.dollars(check.cost.usd)))
        figures.append(("tokens", words.amount(check.cost.token_usage.total_tokens)))
    return figures


def _scores_of_earlier_formats(check: CheckResult) -> list[Score]:
    """Read the scores of a check that has no `scores`.

    Release 1.0.0 and the original tool wrote scores under `assertions`, as they did limits.

    Ours came with reasons among the metrics. The original's came with no figures at all.
    """

    def about(key: str) -> dict[str, Any]:
        found = check.metrics.get(key)
        return found if isinstance(found, dict) else {}

    is_original = "details" not in check.model_fields_set and "files_changed" not in check.metrics
    if not about("reasons") and not is_original:
        return []
    scores = []
    for name, value in check.assertions.items():
        threshold, samples = about("thresholds").get(name), about("samples").get(name)
        comparable = isinstance(value, int | float) and isinstance(threshold, int | float)
        scores.append(
            Score(
                name,
                value,
                passed=value >= threshold if comparable else None,
                threshold=threshold,
                reason=str(about("reasons").get(name) or ""),
                samples=samples if isinstance(samples, list) else [],
            )
        )
    return scores


def _value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _VALUE_CHARS else f"{text[:_VALUE_CHARS]}..."
