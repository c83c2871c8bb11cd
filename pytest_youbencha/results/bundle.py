"""The parts of `results.json`: how each is written, and how it is read back."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, is_dataclass, replace
from pathlib import Path
from typing import Any

from pytest_youbencha.core.errors import ConfigError, Failure, Place, shown
from pytest_youbencha.core.trial import setup_id, slug
from pytest_youbencha.results.check import Artifact, Check, Score
from pytest_youbencha.results.record import Outcome, PlannedTrial, TrialRecord
from pytest_youbencha.results.transcript import AgentResult
from pytest_youbencha.results.usage import FREE, Spend, Tokens

FORMAT_VERSION = "1.0.0"
NOT_RUN = "not_run"
"""The `error.kind` of an evaluator that was never started."""

Results = dict[str, Any]

_ARTIFACTS = "artifacts/"
_OUTCOMES: dict[str, Outcome] = {"passed": "passed", "failed": "failed"}


def plain(value: Any) -> Any:
    """Any value as data that every JSON reader takes: no NaN, no lone surrogate, no object."""
    if isinstance(value, str):
        return str(value) if value.isascii() else _well_formed(value)
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {plain(str(key)): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item) for item in value]
    if is_dataclass(value) and not isinstance(value, type):
        return plain(asdict(value))
    return plain(str(value))


def _well_formed(text: str) -> str:
    try:
        return text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    except UnicodeEncodeError:
        return text.encode("utf-8", "backslashreplace").decode()


def read_json(path: Path) -> Results:
    try:
        found = json.loads(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}", Place(path)) from None
    except ValueError as error:
        raise ConfigError("is not valid JSON", Place(path, getattr(error, "lineno", 1))) from None
    if not isinstance(found, dict):
        raise ConfigError("is not a file of results", Place(path))
    return found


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
    if "trial" not in results:
        return _record_of_original(results, where)
    trial, cost, usage = results["trial"], results["cost"], results["execution"]["token_usage"]
    agent_ms = results["metrics"]["agent_duration_ms"]
    return TrialRecord(
        id=trial["id"],
        task=trial["task"],
        setup=trial["setup"],
        attempt=trial["attempt"],
        outcome=trial["outcome"],
        cost_usd=cost["agent"]["usd"],
        judge_cost_usd=cost["judges"]["usd"],
        tokens=usage["total_tokens"] if usage["complete"] else None,
        seconds=None if agent_ms is None else agent_ms / 1000,
        lines_changed=results["metrics"]["total_changes"],
        results=where,
        failure=trial["failure"],
        message=trial["message"],
        reused=trial["reused"],
        min_pass_rate=trial["min_pass_rate"],
        identity=trial["identity"],
        run=trial["run"],
        finished_at=results["execution"]["completed_at"],
    )


def lost_record(trial: PlannedTrial, folder: Path | None, why: str) -> TrialRecord:
    """For a trial that never reported back: an error, with any cost that it had written down."""
    record = TrialRecord(trial.id, trial.task, trial.setup, trial.attempt, "error", None, None)
    if folder:
        path = folder / "artifacts/results.json"
        with suppress(ConfigError):
            record = record_of(read_json(path), shown(path))
    return replace(
        record,
        outcome="error",
        judge_cost_usd=None,
        failure=Failure.INTERRUPTED,
        message=f"interrupted: {why}",
        min_pass_rate=trial.min_pass_rate,
    )


def _record_of_original(results: Mapping[str, Any], where: str | None) -> TrialRecord:
    """Its token counts are guesses from the output's length, so they are not taken."""
    case, agent, checks = results["test_case"], results["agent"], results["evaluators"]
    outcome = _OUTCOMES.get(results["summary"]["overall_status"], "error")
    failure = None if outcome != "error" else Failure.NO_VERDICT
    if agent["status"] == "timeout":
        outcome, failure = "failed", Failure.TIMEOUT
    elif agent["status"] != "success":
        outcome, failure = "error", Failure.CRASH
    elif not checks:
        outcome, failure = "error", Failure.NO_VERDICT
    diff = next((c.get("metrics") or {} for c in checks if c["evaluator"] == "git-diff"), {})
    counted = "lines_added" in diff and "lines_removed" in diff
    judged = any(check["evaluator"].startswith("agentic-judge") for check in checks)
    name, execution = slug(case["name"]) or "suite", results["execution"]
    return TrialRecord(
        id=f"{case.get('config_file', '')}::{name}",
        task=name,
        setup=setup_id(agent["type"]),
        attempt=1,
        outcome=outcome,
        judge_cost_usd=None if judged else 0.0,
        seconds=execution["duration_ms"] / 1000,
        lines_changed=diff["lines_added"] + diff["lines_removed"] if counted else None,
        results=where,
        failure=failure,
        message="; ".join(
            f"{c['evaluator']}: {c['message']}" for c in checks if c["status"] != "passed"
        ),
        identity={"commit": case["commit"][:12]} if case.get("commit") else {},
        run=re.split(r"[/\\]", execution.get("environment", {}).get("workspace_dir", ""))[-1],
        finished_at=execution["completed_at"],
    )
