"""One trial's result as the terminal and junit show it."""

import shlex
from pathlib import Path
from typing import Any

from pytest_youbencha.core.errors import Failure, shown
from pytest_youbencha.core.words import capped, printable, some
from pytest_youbencha.results.result import CheckResult, TrialResult
from pytest_youbencha.sandbox.network.hosts import HostRule

_DETAIL_LINES = 40
_NAMING_A_TRIAL = ("task", "setup", "attempt", "outcome", "failure", "reused")


def failure(result: TrialResult, folder: Path | None) -> str:
    """Explain a trial that did not pass: what did not hold, the particulars, and where to look."""
    trial = result.trial
    lines = []
    if trial.failure not in (None, Failure.NO_VERDICT):
        lines.append(trial.message)
    for check in sorted(result.evaluators, key=lambda check: check.status != "failed"):
        if check.ran and check.status != "passed":
            lines.append(check_text(check))
    if not lines:
        lines.append(trial.message)
    if denied := result.sandbox.denied_requests:
        hosts = some((str(HostRule(request.host, request.port)) for request in denied), 10)
        # No key admits a code forge.
        can_be_admitted = any("code forge" not in request.reason for request in denied)
        remedy = "See 'allow_hosts'" if can_be_admitted else "An agent may reach no code forge"
        lines.append(f"the sandbox denied requests to {hosts}. {remedy}")
    if folder and trial.outcome != "not_run":
        lines += ["", f"artifacts: {shown(folder / 'artifacts')}"]
        if result.change and result.agent.status == "success":
            command = f"yb eval --from {shlex.quote(shown(folder))}"
            lines.append(f"score it again, with no agent: {command}")
    return printable("\n".join(lines))


def check_text(check: CheckResult, *, details: bool = True) -> str:
    verdict = "no verdict: " if check.status == "skipped" else ""
    lines = [f"{check.evaluator}: {verdict}{check.message}"]
    if details:
        particulars = (line for detail in check.details for line in detail.splitlines())
        lines += [f"    {line}" for line in capped(particulars, _DETAIL_LINES)]
    return printable("\n".join(lines))


def trial_properties(result: TrialResult, folder: Path | None) -> dict[str, Any]:
    """Return junit's properties for a trial's row. An unknown number is left out."""
    trial = result.trial.to_json()
    properties = {key: trial.get(key) for key in _NAMING_A_TRIAL}
    properties |= {key: value for key, value in result.metrics if isinstance(value, int | float)}
    if folder:
        properties["artifacts"] = shown(folder / "artifacts")
    return {key: value for key, value in properties.items() if value is not None}


def check_properties(check: CheckResult) -> dict[str, Any]:
    """Return junit's properties for an evaluator's row."""
    properties = dict(check.metrics)
    properties |= {f"assertions.{name}": value for name, value in check.assertions.items()}
    if check.cost:
        properties["cost_usd"] = check.cost.usd
        properties["total_tokens"] = check.cost.token_usage.total_tokens
    return {key: value for key, value in properties.items() if isinstance(value, int | float | str)}


def warnings_of(result: TrialResult) -> list[str]:
    warnings = list(result.warnings)
    for step in result.steps:
        if limit := step.limit_reached:
            warnings.append(f"the agent stopped at its {limit} limit, and was scored as it stood")
        elif step.status == "timeout" and not (step.failure or result.trial.failure):
            warnings.append("the agent stopped at its time limit, and was scored as it stood")
    for check in result.evaluators:
        warnings += [f"{check.evaluator}: {warning}" for warning in check.warnings]
    if lax := result.sandbox.limits_not_enforced:
        warnings.append(f"the sandbox cannot hold these limits here: {', '.join(lax)}")
    if gaps := result.sandbox.gaps:
        warnings.append(f"under {result.sandbox.backend}, {'; '.join(gaps)}")
    return [printable(warning) for warning in warnings]
