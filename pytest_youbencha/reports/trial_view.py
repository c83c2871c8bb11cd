"""What a report shows of one trial's `results.json`, ours or the original tool's."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pytest_youbencha.core import words
from pytest_youbencha.results.record import TrialRecord
from pytest_youbencha.results.run import cause

_VALUE_CHARS = 200
_DETAIL_LINES = 200
_STATUSES = {"passed": "passed", "failed": "failed"}


@dataclass(frozen=True)
class CheckView:
    name: str
    status: str
    """`passed`, `failed` or `no verdict`."""
    message: str
    scores: list[tuple[str, str, str]]
    """A judge's assertions, each with its score and reason."""
    details: list[str]
    metrics: list[tuple[str, str]]

    @classmethod
    def of(cls, entry: Mapping[str, Any]) -> "CheckView":
        name, metrics = str(entry.get("evaluator")), part(entry, "metrics")
        message = str(entry.get("message") or part(entry, "error").get("message") or "")
        scores = list(_scores(entry)) if name.startswith("agentic-judge") else []
        lines = [] if scores else _texts(entry.get("details"))
        lines += [f"warning: {warning}" for warning in _texts(entry.get("warnings"))]
        figures = [(str(key), _value(v)) for key, v in metrics.items() if _is_figure(v)]
        if cost := part(entry, "cost"):
            figures.append(("cost", words.dollars(cost.get("usd"))))
            figures.append(("tokens", words.amount(part(cost, "token_usage").get("total_tokens"))))
        status = _STATUSES.get(str(entry.get("status")), "no verdict")
        return cls(name, status, message, scores, words.capped(lines, _DETAIL_LINES), figures)


def part(whole: Any, key: str) -> Mapping[str, Any]:
    found = whole.get(key) if isinstance(whole, Mapping) else None
    return found if isinstance(found, Mapping) else {}


def checks_of(results: Mapping[str, Any]) -> list[CheckView]:
    entries = results.get("evaluators") or ()
    return [CheckView.of(entry) for entry in entries if isinstance(entry, Mapping)]


def outcome_of(record: TrialRecord) -> str:
    if record.outcome in ("error", "not_run"):
        return f"{record.outcome.replace('_', ' ')} ({cause(record)})"
    return record.outcome


def facts_of(record: TrialRecord, results: Mapping[str, Any]) -> list[tuple[str, str]]:
    case = part(results, "test_case")
    commit = str(case.get("commit") or "")[:12]
    facts = {
        "Setup": record.setup,
        "Repository": case.get("repo"),
        "Branch": case.get("branch"),
        "Commit": commit,
    }
    if record.outcome != "not_run":
        facts |= {
            "Time": words.duration(record.seconds),
            "Tokens": words.amount(record.tokens) if record.cost_usd != 0 or record.tokens else "",
            "Agent cost": words.dollars(record.cost_usd),
            "Judge cost": ""
            if record.judge_cost_usd == 0
            else words.dollars(record.judge_cost_usd),
            "Reused": "from the store" if record.reused else "",
        }
    return [(name, str(value)) for name, value in facts.items() if value]


def title_of(record: TrialRecord, results: Mapping[str, Any]) -> str:
    return str(part(results, "test_case").get("name") or record.task or record.id)


def _scores(entry: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    metrics = part(entry, "metrics")
    for name, score in part(entry, "assertions").items():
        text, samples = _value(score), part(metrics, "samples").get(name)
        if isinstance(samples, list) and len(samples) > 1:
            text += f" (median of {', '.join(map(_value, samples))})"
        if (threshold := part(metrics, "thresholds").get(name)) is not None:
            text += f", needs {_value(threshold)}"
        yield str(name), text, str(part(metrics, "reasons").get(name) or "")


def _texts(lines: object) -> list[str]:
    return [str(line) for line in lines] if isinstance(lines, list) else []


def _is_figure(value: object) -> bool:
    """Lists and mappings are left to `results.json`: a check's details tell of them."""
    return isinstance(value, int | float | str)


def _value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _VALUE_CHARS else f"{text[:_VALUE_CHARS]}..."
