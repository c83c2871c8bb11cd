"""A trial's results as the terminal and junit show them."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytest_youbencha.core.errors import shown
from pytest_youbencha.core.words import capped, printable
from pytest_youbencha.results.bundle import NOT_RUN, Results

_DETAIL_LINES = 40


def failure(results: Results, folder: Path | None) -> str:
    """Reads like an assertion: what did not hold, the particulars, and where to look."""
    trial = results["trial"]
    lines = [] if trial["failure"] in (None, "no_verdict") else [trial["message"]]
    ran = [c for c in results["evaluators"] if c.get("error", {}).get("kind") != NOT_RUN]
    for check in sorted(ran, key=lambda check: check["status"] != "failed"):
        if check["status"] != "passed":
            lines.append(check_text(check))
    lines = lines or [trial["message"]]
    if denied := results["sandbox"].get("denied_requests"):
        hosts = ", ".join(f"{request['host']}:{request['port']}" for request in denied[:10])
        lines.append(f"the sandbox denied requests to {hosts}. See 'allow_hosts'")
    if folder and trial["outcome"] != "not_run":
        lines += ["", f"artifacts: {shown(folder / 'artifacts')}"]
        if _can_be_scored_again(results):
            lines.append(
                f"score it again, with no agent: yb eval --from {shlex.quote(shown(folder))}"
            )
    return printable("\n".join(lines))


def _can_be_scored_again(results: Results) -> bool:
    change = results["change"]
    return bool(change) and not change["redacted"] and results["agent"]["status"] == "success"


def check_text(check: Mapping[str, Any]) -> str:
    lines = [line for detail in check["details"] for line in detail.splitlines()]
    details = capped(lines, _DETAIL_LINES)
    verdict = "no verdict: " if check["status"] == "skipped" else ""
    first = f"{check['evaluator']}: {verdict}{check['message']}"
    return printable("\n".join([first, *(f"    {line}" for line in details)]))


def trial_properties(results: Results, folder: Path | None) -> dict[str, Any]:
    """An unknown number is left out."""
    trial = results["trial"]
    named = {
        key: trial[key] for key in ("task", "setup", "attempt", "outcome", "failure", "reused")
    }
    numbers = {key: value for key, value in results["metrics"].items() if key != "evaluators"}
    where = {"artifacts": folder and shown(folder / "artifacts")}
    return {key: value for key, value in (named | numbers | where).items() if value is not None}


def check_properties(check: Mapping[str, Any]) -> dict[str, Any]:
    cost = check.get("cost")
    paid = (
        {"cost_usd": cost["usd"], "total_tokens": cost["token_usage"]["total_tokens"]}
        if cost
        else {}
    )
    scores = {f"assertions.{name}": value for name, value in check.get("assertions", {}).items()}
    everything = check["metrics"] | scores | paid
    return {key: value for key, value in everything.items() if isinstance(value, int | float | str)}


def warnings_of(results: Results) -> list[str]:
    of_checks = (f"{c['evaluator']}: {w}" for c in results["evaluators"] for w in c["warnings"])
    lax = results["sandbox"].get("limits_not_enforced")
    of_sandbox = [f"the sandbox cannot hold these limits here: {', '.join(lax)}"] if lax else []
    return [printable(warning) for warning in (*results["warnings"], *of_checks, *of_sandbox)]
