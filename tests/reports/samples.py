"""Trial records and results for tests that run no agent."""

import json
from dataclasses import replace
from pathlib import Path

from click.testing import CliRunner

from pytest_youbencha.analysis.report import Report
from pytest_youbencha.analysis.run import Baseline, Rules, Run
from pytest_youbencha.analysis.summary import Summary
from pytest_youbencha.cli.main import yb
from pytest_youbencha.results.record import TrialRecord
from tests.support.repos import write_files

OUTCOMES = {
    "P": {"outcome": "passed"},
    "F": {"outcome": "failed"},
    "E": {"outcome": "error", "failure": "rate_limit"},
    "N": {"outcome": "not_run", "failure": "budget"},
}


def trials(setup, tasks, **fields):
    """`tasks` maps each name to one letter of OUTCOMES an attempt."""
    return [
        TrialRecord(f"s.yaml::{task}[{setup}-attempt{n}]", task, setup, n, **OUTCOMES[c] | fields)
        for task, letters in tasks.items()
        for n, c in enumerate(letters, 1)
    ]


def of(passed, attempts):
    return "P" * passed + "F" * (attempts - passed)


def report_of(records, baseline=None, max_errors=0, **run):
    rules = Rules(None if baseline is None else Baseline.of("main.json", baseline), max_errors)
    return Report.of(Run(records, **run), rules)


def write_summary(path, records, **more):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(Summary.of(report_of(records, **more), path.parent).text())
    return path


def yb_report(*args):
    return CliRunner().invoke(yb, ["report", *map(str, args)], catch_exceptions=False)


def original_results(folder, status="passed", name="Add a greeting", **judge):
    """A run folder in the shape that the original youBencha tool writes."""
    when = "2025-11-15T14:30:22.000Z"
    common = {"duration_ms": 12, "timestamp": when}
    changed = [{"path": "README.md", "additions": 3, "deletions": 1, "changes": 4}]
    metrics = {"files_changed": 1, "lines_added": 3, "lines_removed": 1, "changed_files": changed}
    results = {
        "version": "1.0.0",
        "test_case": {
            "name": name,
            "description": "Greets new contributors",
            "config_file": "suite.yaml",
            "config_hash": "0123456789abcdef",
            "repo": "https://example.com/hello.git",
            "branch": "main",
            "commit": "5f1d" * 10,
        },
        "execution": {
            "started_at": when,
            "completed_at": when,
            "duration_ms": 41_000,
            "youbencha_version": "0.1.2-beta",
            "environment": {"os": "linux", "node_version": "v20", "workspace_dir": str(folder)},
        },
        "agent": {
            "type": "copilot-cli",
            "youbencha_log_path": "youbencha.log.json",
            "status": "success",
            "exit_code": 0,
        },
        "evaluators": [
            {"evaluator": "git-diff", "status": "passed", "metrics": metrics, "message": "1 file"}
            | common,
            {
                "evaluator": "agentic-judge",
                "status": status,
                "metrics": {},
                "message": "The greeting is there",
                "assertions": {"is_friendly": 0.9, "is_short": 1},
            }
            | common
            | judge,
        ],
        "summary": {
            "total_evaluators": 2,
            "passed": 1 + (status == "passed"),
            "failed": int(status == "failed"),
            "skipped": int(status == "skipped"),
            "overall_status": "partial" if status == "skipped" else status,
        },
        "artifacts": {"agent_log": "youbencha.log.json", "reports": [], "evaluator_artifacts": []},
    }
    path = Path(folder, "artifacts", "results.json")
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(results))
    return path


def with_artifacts(folder, record, checks=(), files=None):
    """Give a record a run folder. `files` maps the names of more artifacts to their text."""
    record = replace(record, run=f"run-{record.task}-{record.setup}-{record.attempt}")
    keys = ("id", "task", "setup", "attempt", "outcome", "failure", "message", "run")
    results = {
        "trial": {key: getattr(record, key) for key in keys},
        "test_case": {"name": record.task},
        "execution": {"completed_at": "", "duration_ms": 1},
        "agent": {"type": "command", "status": "success"},
        "evaluators": list(checks),
        "summary": {"overall_status": record.outcome},
        "metrics": {},
        "cost": {},
    }
    artifacts = Path(folder, record.run, "artifacts")
    write_files(artifacts, {"results.json": json.dumps(results), **(files or {})})
    return replace(record, results=str(artifacts / "results.json"))


def new_file(path, lines):
    """One file's part of a patch."""
    header = f"diff --git a/{path} b/{path}\nnew file mode 100644\n--- /dev/null\n+++ b/{path}\n"
    return f"{header}@@ -0,0 +1,{len(lines)} @@\n" + "".join(f"+{line}\n" for line in lines)


def transcript(*said):
    roles = ["user", *["assistant"] * (len(said) - 1)]
    messages = [{"role": role, "content": text} for role, text in zip(roles, said, strict=True)]
    return json.dumps({"messages": messages})
