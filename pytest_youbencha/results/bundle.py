"""The parts of `results.json`: how each is written, and how it is read back."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pytest_youbencha.core.errors import ConfigError, Failure, shown
from pytest_youbencha.results.check import Artifact, Check, Score
from pytest_youbencha.results.jsonfile import plain as plain
from pytest_youbencha.results.jsonfile import read_json as read_json
from pytest_youbencha.results.record import PlannedTrial, TrialRecord
from pytest_youbencha.results.transcript import AgentResult
from pytest_youbencha.results.usage import FREE, Spend, Tokens

FORMAT_VERSION = "1.0.0"
NOT_RUN = "not_run"
"""The `error.kind` of an evaluator that was never started."""

Results = dict[str, Any]

_ARTIFACTS = "artifacts/"


def token_usage(spend: Spend) -> dict[str, Any]:
    """youBencha's three counts, then ours. All are null if the agent reported none."""
    tokens = spend.tokens
    return {
        "prompt_tokens": tokens and tokens.prompt,
        "completion_tokens": tokens and tokens.output,
        "total_tokens": tokens and tokens.total,
        **(asdict(tokens) if tokens else dict.fromkeys(asdict(Tokens()))),
        "complete": spend.free or (tokens is not None and spend.tokens_complete),
    }


def spend_entry(spend: Spend) -> dict[str, Any]:
    return {
        "usd": spend.usd,
        "sources": list(spend.sources),
        "at_least_usd": spend.known_usd,
        "credits": spend.credits,
        "premium_requests": spend.premium_requests,
        "token_usage": token_usage(spend),
        "by_model": {name: asdict(tokens) for name, tokens in spend.by_model.items()},
    }


def spend_of(entry: Mapping[str, Any] | None) -> Spend:
    if entry is None:
        return FREE
    usage = entry["token_usage"]
    counts = {name: usage[name] for name in asdict(Tokens())}
    return Spend(
        tokens=None if usage["total_tokens"] is None else Tokens(**counts),
        usd=entry["usd"],
        sources=tuple(entry["sources"]),
        tokens_complete=usage["complete"],
        known_usd=entry["at_least_usd"],
        credits=entry["credits"],
        premium_requests=entry["premium_requests"],
        by_model={name: Tokens(**used) for name, used in entry.get("by_model", {}).items()},
    )


def check_entry(check: Check) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "evaluator": check.evaluator,
        "status": "skipped" if check.status == "error" else check.status,
        "metrics": check.metrics,
        "message": check.message,
        "duration_ms": check.duration_ms,
        "timestamp": check.timestamp,
        "details": check.details,
        "warnings": check.warnings,
        "artifacts": [asdict(a) | {"path": _ARTIFACTS + a.path} for a in check.artifacts],
    }
    if check.assertions is not None:
        entry["assertions"] = check.assertions
    if check.causes:
        entry["causes"] = check.causes
    if check.scores:
        entry["scores"] = [asdict(score) for score in check.scores]
    if not check.spend.free:
        entry["cost"] = spend_entry(check.spend)
    if check.status == "error":
        entry["error"] = {"message": check.message, "kind": check.failure if check.ran else NOT_RUN}
    return entry


def check_of(entry: Mapping[str, Any]) -> Check:
    kind = entry.get("error", {}).get("kind", Failure.NO_VERDICT)
    return Check(
        "error" if entry["status"] == "skipped" else entry["status"],
        entry["message"],
        metrics=entry["metrics"],
        details=entry["details"],
        assertions=entry.get("assertions"),
        artifacts=[
            Artifact(a["type"], a["path"].removeprefix(_ARTIFACTS), a["description"])
            for a in entry["artifacts"]
        ],
        warnings=entry["warnings"],
        spend=spend_of(entry.get("cost")),
        failure=Failure.NO_VERDICT if kind == NOT_RUN else Failure(kind),
        ran=kind != NOT_RUN,
        evaluator=entry["evaluator"],
        duration_ms=entry["duration_ms"],
        timestamp=entry["timestamp"],
        causes=entry.get("causes", []),
        scores=[Score(**score) for score in entry.get("scores", ())],
    )


def agent_status(result: AgentResult) -> str:
    if result.timed_out and not (result.fault and result.fault.kind == Failure.INTERRUPTED):
        return "timeout"
    return "failed" if result.fault else "success"


def step_entry(name: str, agent: str, result: AgentResult) -> dict[str, Any]:
    return {
        "name": name,
        "type": agent,
        "version": result.version,
        "model": result.model,
        "provider": result.provider,
        "status": agent_status(result),
        "failure": result.fault and result.fault.kind,
        "exit_code": result.exit_code,
        "limit_reached": result.limit_reached,
        "can_reach_forge": result.can_reach_forge,
        "started_at": result.started_at,
        "completed_at": result.completed_at,
        "duration_ms": result.duration_ms,
        "retries": [{"kind": f.kind, "message": f.message} for f in result.earlier_faults],
        "cost": spend_entry(result.spend),
    }


def record_of(results: Mapping[str, Any], where: str | None = None) -> TrialRecord:
    """For our results and for the original tool's, which have no `trial`."""
    # Imported here, so that reading a summary or a store does not wait for pydantic.
    from pytest_youbencha.results.result import TrialResult

    return TrialResult.from_json(results).record(where)


def lost_record(trial: PlannedTrial, folder: Path | None, why: str) -> TrialRecord:
    """For a trial that never reported back: an error, with any cost that it had written down."""
    record = TrialRecord(trial.id, trial.task, trial.setup, trial.attempt, "error", None, None)
    if folder:
        path = folder / "artifacts/results.json"
        with suppress(ConfigError, ValueError):
            record = record_of(read_json(path), shown(path))
    return replace(
        record,
        outcome="error",
        judge_cost_usd=None,
        failure=Failure.INTERRUPTED,
        message=f"interrupted: {why}",
        min_pass_rate=trial.min_pass_rate,
    )
