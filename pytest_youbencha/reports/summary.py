"""A report as the summary's JSON document. `results/summary.py` reads it back."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from pytest_youbencha.analysis.comparison import Comparison
from pytest_youbencha.analysis.gate import Row
from pytest_youbencha.analysis.summary import VERSION, rule_entries, trial_entry
from pytest_youbencha.reports.report import Report
from pytest_youbencha.results.inputs import texts_of


def document(report: Report, folder: Path) -> dict[str, Any]:
    """`folder` is where the file will be. Paths start there, so that both can be moved."""
    run, board, gate = report.run, report.leaderboard, report.gate
    whole: dict[str, Any] = {
        "version": VERSION,
        "totals": asdict(report.totals),
        "setups": [
            {
                "id": standing.id,
                "rank": standing.rank,
                **vars(standing.totals),
                **vars(standing.score),
            }
            for standing in board.standings
        ],
        "shared_tasks": board.shared_tasks,
        "top_two": board.top_two and asdict(board.top_two),
        "gate": gate and {"held": gate.held, "rows": [_row(row) for row in gate.rows]},
        **rule_entries(report.rules),
        "shard": run.shard and run.shard._asdict(),
        "gaps": run.gaps,
        "notes": run.notes,
    }
    if report.comparisons or report.rules.has_baseline:
        whole["comparisons"] = [_comparison(comparison) for comparison in report.comparisons]
    if texts := texts_of(run.records, run.texts):
        whole["texts"] = texts
    whole["trials"] = [trial_entry(record, str(folder.absolute())) for record in run.records]
    return whole


def _row(row: Row) -> dict[str, Any]:
    return {"name": row.name, "status": row.status, "message": row.message, "details": row.details}


def _comparison(comparison: Comparison) -> dict[str, Any]:
    return {
        "setup": comparison.setup,
        "verdict": comparison.verdict,
        "p_value": comparison.p_value,
        "adjusted_p_value": comparison.adjusted_p_value,
        "tasks": len(comparison.tasks),
        "baseline_pass_rate": comparison.before,
        "pass_rate": comparison.after,
        "detectable_drop": comparison.detectable_drop,
        "moved": [
            {"task": task, "before": pair.before._asdict(), "after": pair.after._asdict()}
            for task, pair in comparison.moved.items()
        ],
        "differences": [asdict(difference) for difference in comparison.differences],
        "baseline_only": comparison.baseline_only,
        "run_only": comparison.run_only,
        "control": comparison.control,
        "changes": comparison.changes,
        "errors": asdict(comparison.errors),
        "checks": {
            name: {"before": rates.before, "after": rates.after, "p_value": rates.p_value}
            for name, rates in comparison.checks.items()
        },
        "ratios": {measure: vars(ratio) for measure, ratio in comparison.ratios.items()},
        "actions": {label: asdict(usage) for label, usage in comparison.actions.items()},
        "early_stop": comparison.early_stop and asdict(comparison.early_stop),
        "reused_control": comparison.reused_control and asdict(comparison.reused_control),
    }
