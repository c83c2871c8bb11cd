"""Writes `results.json` and `youbencha.log.json`."""

import json
import os
import platform
import time
from pathlib import Path
from typing import Any

from pytest_youbencha import __version__
from pytest_youbencha.core.errors import MEANINGS, Failure
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.core.redaction import without_login
from pytest_youbencha.results import bundle
from pytest_youbencha.results.bundle import Results
from pytest_youbencha.results.check import Check
from pytest_youbencha.results.transcript import AgentResult, now
from pytest_youbencha.results.usage import Spend, total
from pytest_youbencha.runner.checks import not_run
from pytest_youbencha.runner.run import TrialRun, Verdict

_UNFINISHED = Verdict("error", Failure.INTERRUPTED, "interrupted: the trial has not ended")
_LOG = "artifacts/youbencha.log.json"
_LISTED = 200


def write_unfinished(run: TrialRun) -> None:
    """What stands there if the process is killed. The agent may read it, so it names no source."""
    results = _results(run, _UNFINISHED)
    if not run.steps:
        results["test_case"] = dict.fromkeys(results["test_case"], "") | {
            "name": run.trial.task.name
        }
        results["evaluators"] = []
        results["cost"] = _cost(Spend(), Spend())
        results["execution"]["token_usage"] = bundle.token_usage(Spend())
        results["metrics"]["cost_usd"] = None
    _write(run.folder.results, _presentable(run, results))


def write_results(run: TrialRun) -> None:
    run.results = _presentable(run, _results(run, run.verdict()))
    if "opened" in run.reached:
        _write(run.folder.results, run.results)


def write_log(run: TrialRun) -> None:
    result = run.agent_result
    faults = [f for s in run.steps for f in (*s.result.earlier_faults, s.result.fault) if f]
    log = {
        "version": bundle.FORMAT_VERSION,
        "agent": {
            "name": run.steps[-1].agent,
            "version": result.version or "",
            "adapter_version": __version__,
        },
        "model": {
            "name": result.model or "",
            "provider": result.provider or "",
            "parameters": {"effort": effort} if (effort := run.agents[-1].spec.effort) else {},
        },
        "execution": {
            "started_at": result.started_at,
            "completed_at": result.completed_at,
            "duration_ms": result.duration_ms,
            "exit_code": result.exit_code,
            "status": bundle.agent_status(result),
        },
        "messages": result.messages,
        "final_message": result.final_message,
        "final_message_complete": result.message_is_whole
        and run.redactor.text(result.final_message) == result.final_message,
        "usage": bundle.token_usage(result.spend) | {"estimated_cost_usd": result.spend.usd},
        "errors": [{"message": f.message, "timestamp": result.completed_at} for f in faults],
        "environment": _environment()
        | {"youbencha_version": __version__, "working_directory": run.folder.modified.name},
    }
    _write(run.folder.log, bundle.plain(run.redactor.data(log)))


def _results(run: TrialRun, verdict: Verdict) -> Results:
    why = MEANINGS[verdict.failure or Failure.NO_VERDICT].label
    checks = run.checks or [not_run(spec.name, why) for spec in run.trial.task.checks]
    cost = _cost(run.agent_spend, total(check.spend for check in checks))
    files = [f"artifacts/{artifact.path}" for check in checks for artifact in check.artifacts]
    return {
        "version": bundle.FORMAT_VERSION,
        "trial": _trial(run, verdict),
        "test_case": _test_case(run),
        "execution": _execution(run),
        "agent": _agent(run),
        "evaluators": [bundle.check_entry(check) for check in checks],
        "summary": _summary(checks, verdict),
        "metrics": _metrics(run, checks, cost["usd"]),
        "cost": cost,
        "change": _change(run),
        "steps": [bundle.step_entry(step.name, step.agent, step.result) for step in run.steps],
        "sandbox": _sandbox(run),
        "hooks": _hooks(run),
        "warnings": run.warnings,
        "artifacts": {
            "agent_log": _LOG if run.steps else "",
            "reports": [],
            "evaluator_artifacts": list(dict.fromkeys(files)),
        },
    }


def _presentable(run: TrialRun, results: Results) -> Results:
    """These three are pytest's ids already, and other runs are matched by them."""
    clean: Results = bundle.plain(run.redactor.data(bundle.plain(results)))
    clean["trial"] |= {key: bundle.plain(results["trial"][key]) for key in ("id", "task", "setup")}
    return clean


def _trial(run: TrialRun, verdict: Verdict) -> dict[str, Any]:
    trial = run.trial
    here = run.folder.path.name if "opened" in run.reached else ""
    return {
        "id": run.id,
        "task": trial.task.name,
        "setup": trial.setup.id,
        "attempt": trial.attempt,
        "outcome": verdict.outcome,
        "failure": verdict.failure,
        "message": verdict.message,
        "reused": run.earlier is not None,
        "rescored": run.earlier is not None and "reused checks" not in run.reached,
        "run": run.earlier["trial"]["run"] if run.earlier else here,
        "min_pass_rate": trial.task.min_pass_rate,
        "fingerprint": run.fingerprint,
        "identity": run.identity,
    }


def _test_case(run: TrialRun) -> dict[str, str]:
    task, origin = run.trial.task, run.origin
    reference = task.reference
    case = {
        "name": task.title or task.name,
        "description": task.description,
        "config_file": os.path.relpath(task.file, task.project),
        "config_hash": task.config_hash,
        "repo": without_login(task.source.repo),
        "branch": task.source.branch or (origin.branch if origin else ""),
        "commit": origin.base if origin and not origin.is_folder else "",
    }
    if reference and reference.kind in ("branch", "commit"):
        case["expected_branch"] = reference.value
    return case


def _execution(run: TrialRun) -> dict[str, Any]:
    times = {
        "started_at": run.started_at,
        "completed_at": now(),
        "duration_ms": round((time.monotonic() - run.clock) * 1000),
    }
    if run.earlier and "reused checks" in run.reached:
        times = {key: run.earlier["execution"][key] for key in times}
    return times | {
        "youbencha_version": __version__,
        "environment": _environment() | {"workspace_dir": "."},
        "run_folder": run.folder.path.name if "opened" in run.reached else None,
        "token_usage": bundle.token_usage(run.agent_spend),
    }


def _environment() -> dict[str, str]:
    system = os.uname()
    return {
        "os": f"{system.sysname} {system.release}",
        "node_version": "",
        "python_version": platform.python_version(),
    }


def _agent(run: TrialRun) -> dict[str, Any]:
    result = run.agent_result if run.steps else AgentResult(exit_code=-1)
    return {
        "type": run.steps[-1].agent if run.steps else run.trial.setup.steps[0].agent.type,
        "youbencha_log_path": _LOG if run.steps else "",
        "status": bundle.agent_status(result) if run.steps else "failed",
        "exit_code": result.exit_code,
        "model": result.model,
        "version": result.version,
        "limit_reached": result.limit_reached,
        "can_reach_forge": result.can_reach_forge,
    }


def _summary(checks: list[Check], verdict: Verdict) -> dict[str, Any]:
    passed, failed = (sum(c.status == status for c in checks) for status in ("passed", "failed"))
    overall = verdict.outcome if verdict.outcome in ("passed", "failed") else "partial"
    return {
        "total_evaluators": len(checks),
        "passed": passed,
        "failed": failed,
        "skipped": len(checks) - passed - failed,
        "overall_status": "failed" if failed else overall,
    }


def _cost(agent: Spend, judges: Spend) -> dict[str, Any]:
    both = total([agent, judges])
    return {
        "usd": both.usd,
        "sources": list(both.sources),
        "agent": bundle.spend_entry(agent),
        "judges": bundle.spend_entry(judges),
    }


def _change(run: TrialRun) -> dict[str, Any] | None:
    change = run.change
    if change is None:
        return run.earlier["change"] if run.earlier else None
    return {
        "start": change.start,
        "end": change.end,
        "files_changed": len(change.files),
        "lines_added": sum(file.additions for file in change.files),
        "lines_removed": sum(file.deletions for file in change.files),
        "left_out": change.left_out[:_LISTED],
        "patch": "artifacts/git-diff.patch",
        "redacted": run.patch_redacted,
    }


def _metrics(run: TrialRun, checks: list[Check], usd: float | None) -> dict[str, Any]:
    change, tokens = _change(run), run.agent_spend.tokens
    return {
        **{k: change and change[k] for k in ("files_changed", "lines_added", "lines_removed")},
        "total_changes": change and change["lines_added"] + change["lines_removed"],
        "agent_duration_ms": run.agent_result.duration_ms if run.steps else None,
        "total_tokens": tokens.total if tokens and run.agent_spend.tokens_complete else None,
        "cost_usd": usd,
        "evaluators": {
            check.evaluator: {k: v for k, v in check.metrics.items() if isinstance(v, int | float)}
            for check in checks
        },
    }


def _sandbox(run: TrialRun) -> dict[str, Any]:
    if run.earlier and "sandbox" in run.reached:
        again = {} if "reused checks" in run.reached else {"rescored_in": run.sandbox.describe()}
        return {**run.earlier["sandbox"], **again}
    if "sandbox" in run.reached:
        return run.sandbox.describe()
    return {"backend": run.trial.sandbox.backend, "limits": {}, "denied_requests": []}


def _hooks(run: TrialRun) -> list[Any]:
    if run.earlier and "reused checks" in run.reached:
        return [*run.earlier["hooks"], *run.hooks]
    return run.hooks


def _write(path: Path, document: Results) -> None:
    write_atomically(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n")
