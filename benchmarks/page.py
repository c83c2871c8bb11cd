"""How soon the HTML report of a large run can be used, in Chromium.

    python -m benchmarks.page [--trials N]

One real trial is run. It is copied under many names, each with a diff of four files and sixty
actions, and pytest-html is given a row for each trial and check. "Usable" is from the start of
loading until the last attempt of the grid has been opened and drawn. Exits 1 if that is too long.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from benchmarks.report import ATTEMPTS, REPEATS, SETUPS, run_one_trial
from pytest_youbencha.core.redaction import Redactor
from pytest_youbencha.core.usage import FREE
from pytest_youbencha.trajectories.atif import AgentCall, write_trajectory
from pytest_youbencha.trajectories.recorder import ActionRecorder
from pytest_youbencha.trajectories.trajectory import Action

TARGET_SECONDS = 2.0
_CONFTEST = """
import pytest
from pathlib import Path
from pytest_youbencha.plugin import html, rows
from pytest_youbencha.session.records import Finished
from pytest_youbencha.reports.html import page
from pytest_youbencha.analysis.report import Report
from pytest_youbencha.results.result import TrialResult
from pytest_youbencha.analysis.run import Rules, Run

records = []

def pytest_runtestloop(session):
    for folder in sorted(Path("runs").iterdir()):
        trial = Finished.of(TrialResult.read(folder / "artifacts/results.json"), folder)
        record, config = trial.record, session.config
        records.append(record)
        extras = html.extras(config, [record])
        rows.emit_row(config, record.id, record.outcome, record.message, extras=extras)
        report = pytest.TestReport(record.id, ("", 0, ""), {}, "passed", None, "teardown")
        rows.emit_check_rows(config, report, trial, excused=False)
    return True

def pytest_html_results_summary(prefix):
    prefix.append(page.pytest_html_section(Report.of(Run(records), Rules()), [], 0))
"""
_OPEN_THE_LAST = """async () => {
  [...document.querySelectorAll(".yb-grid a")].at(-1).click();
  await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
  if (!document.querySelector("dialog[open] .yb-timeline")) throw new Error("nothing opened");
  return performance.now() / 1000;
}"""


def enlarge(artifacts: Path) -> None:
    """Give the trial a change and a trajectory of the size that real agents leave."""
    code = "".join(f"+    value_{n} = compute(value_{n - 1}, options)\n" for n in range(40))
    parts = (f"diff --git a/{n}.py b/{n}.py\n@@ -0,0 +1,40 @@\n{code}" for n in range(4))
    (artifacts / "git-diff.patch").write_text("".join(parts))
    recorder = ActionRecorder()
    recorder.say("user", "Fix the bug that the issue describes. " * 20)
    for number in range(60):
        recorder.turn()
        recorder.add(Action("command", f"grep -rn value_{number} .", exit_code=0, output=code))
    recorder.turn()
    recorder.say("agent", "The bug is fixed. " * 20)
    call = AgentCall("agent", "command", None, None, recorder)
    write_trajectory(artifacts / "trajectory.json", [call], FREE, "/checkout", Redactor())


def copy(artifacts: Path, runs: Path, trials: int) -> None:
    rng = random.Random(1)
    results = json.loads((artifacts / "results.json").read_text())
    [check] = results["evaluators"]
    for number in range(trials):
        task, rest = divmod(number, SETUPS * ATTEMPTS)
        setup, attempt = divmod(rest, ATTEMPTS)
        outcome = "passed" if rng.random() < 0.4 + setup / 10 else "failed"
        results["trial"] |= {
            "id": f"suite.yaml::task-{task}[setup-{setup}-attempt{attempt + 1}]",
            "task": f"task-{task}",
            "setup": f"setup-{setup}",
            "attempt": attempt + 1,
            "outcome": outcome,
            "run": f"run-{number}",
        }
        tests = {"evaluator": "tests", "status": outcome, "causes": [f"test_{task}_{attempt % 2}"]}
        results["evaluators"] = [check, check | tests]
        results["cost"]["agent"]["usd"] = rng.random() * (setup + 1)
        target = runs / f"run-{number}" / "artifacts"
        target.mkdir(parents=True)
        (target / "results.json").write_text(json.dumps(results))
        for name in ("git-diff.patch", "trajectory.json"):
            (target / name).hardlink_to(artifacts / name)


def seconds_until_usable(browser: Browser, path: Path) -> float:
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto(path.as_uri(), timeout=120_000)
        return page.evaluate(_OPEN_THE_LAST)


def assert_rows_are_drawn(browser: Browser, path: Path) -> None:
    """pytest-html's own table waits until its section is opened."""
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto(path.as_uri(), timeout=120_000)
        page.evaluate("document.querySelector('.yb-rows').open = true")
        page.wait_for_function("document.querySelector('.results-table-row')", timeout=120_000)


def main(argv: Sequence[str] = ()) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2_000)
    trials = parser.parse_args(argv).trials
    writers = {
        "yb report": "pytest_youbencha.cli.main report --from runs --output page.html",
        "pytest-html": "pytest -q conftest.py --html page.html --self-contained-html",
    }
    slowest = 0.0
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        folder = Path(name)
        artifacts = run_one_trial(folder)
        enlarge(artifacts)
        copy(artifacts, folder / "runs", trials)
        (folder / "conftest.py").write_text(_CONFTEST)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        print(f"| {trials:,} trials | Seconds to write | MB | Usable after, best of {REPEATS} |")
        print("|---|--:|--:|--:|")
        for writer, command in writers.items():
            page, start = folder / "page.html", time.perf_counter()
            page.unlink(missing_ok=True)
            subprocess.run(
                [sys.executable, "-m", *command.split()], cwd=folder, capture_output=True
            )
            written, size = time.perf_counter() - start, page.stat().st_size / 1e6
            usable = min(seconds_until_usable(browser, page) for _ in range(REPEATS))
            slowest = max(slowest, usable)
            if writer == "pytest-html":
                assert_rows_are_drawn(browser, page)
            print(f"| {writer} | {written:.1f} | {size:.0f} | {usable:.2f} s |", flush=True)
    print(f"\nTarget of {TARGET_SECONDS:g} s: {'met' if slowest < TARGET_SECONDS else 'MISSED'}")
    return int(slowest >= TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
