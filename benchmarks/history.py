"""`yb history` over 500 runs of 100 trials, in a project's default store.

    python -m benchmarks.history [--runs N] [--repeats N]

Each trial has a record as large as a real agent's, and a folder in the store. Exits 1 if the target
is missed.
"""

import argparse
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pytest_youbencha.results.record import TrialKey, TrialRecord
from pytest_youbencha.store.entries import StoreFolder, cell_of
from pytest_youbencha.store.runs import ID_TIME, RunInfo, line_of
from pytest_youbencha.store.store import default_stores

TARGET_SECONDS = 3.0
TASKS, ATTEMPTS = 25, 4
_FACETS = ("commit", "prompt", "setup", "environment", "sandbox", "sandbox settings", "checks")
_CONFIG = "apiVersion: bench.ber.run/v1alpha1\nkind: Project\n"
_TOOLS = ("Bash", "Read", "Edit", "Grep", "Glob", "Write")


def fill(store: Path, runs: int) -> None:
    """Write nightly runs, in whose last tenth the model is worse."""
    rng = random.Random(1)
    chances = [rng.betavariate(0.2, 0.1) for _ in range(TASKS)]
    StoreFolder(store).create()
    (store / "runs").mkdir()
    for number in range(runs):
        start = datetime(2025, 1, 1, 3, tzinfo=UTC) + timedelta(days=number)
        info = RunInfo(f"{start:{ID_TIME}}-0000", start.isoformat(), "2.0.0", "c" * 40, {}, 100)
        lines = [json.dumps(asdict(info))]
        for task, chance in enumerate(chances):
            for attempt in range(1, ATTEMPTS + 1):
                passed = rng.random() < chance * (1 if number < 0.9 * runs else 0.7)
                record = _record(rng, start, f"fix-{task}", attempt, passed)
                lines.append(line_of(record))
                name = f"{int(start.timestamp() + 60) * 10**9:020d}-{'f' * 24}-finished"
                os.makedirs(store / "trials" / cell_of(TrialKey.of(record)) / name)
        (store / "runs" / f"{info.id}.jsonl").write_text("\n".join(lines) + "\n")


def _record(rng: random.Random, at: datetime, task: str, attempt: int, passed: bool) -> TrialRecord:
    folder = f"run-{at:%Y-%m-%d-%H%M%S}-{rng.getrandbits(32):08x}"
    return TrialRecord(
        f".ber/bench/evaluations/all.yaml::{task}[claude-code-sonnet-attempt{attempt}]",
        task,
        "claude-code-sonnet",
        attempt,
        "passed" if passed else "failed",
        cost_usd=rng.lognormvariate(int(task[4:]) / 20 - 1, 0.3),
        tokens=rng.randrange(10**6),
        seconds=rng.random() * 300,
        results=f".youbencha-workspace/{folder}/artifacts/results.json",
        message="" if passed else "tests: 2 of 14 tests that must pass failed",
        identity=dict.fromkeys((*_FACETS, "file AGENTS.md"), f"{task:0>12}")
        | {"version of claude-code": f"2.{at.year}.{at.month}"},
        run=folder,
        finished_at=at.isoformat(),
        ran_at=at.isoformat(),
        causes={} if passed else {"tests": [f"tests/test_app.py::test_case_{n}" for n in (1, 2)]},
        checks={"tests": passed},
        actions={f"tool {tool}": rng.randrange(20) for tool in _TOOLS},
        agent="claude-code",
        model="claude-sonnet-4-5",
    )


def _seconds(folder: Path, form: str) -> tuple[float, float]:
    """Return the command's wall time and processor time."""
    command = [sys.executable, "-m", "pytest_youbencha.cli.main", "history", "--format", form]
    start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True)
    assert done.stdout.count(b"claude-code-sonnet") > 10
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
    return time.perf_counter() - start, cpu


def main(argv: Sequence[str] = ()) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        os.environ.update(YB_CACHE_DIR=str(folder / "cache"), YB_DATA_DIR=str(folder / "data"))
        (folder / "pytest.ini").write_text("[pytest]\n")
        (folder / ".ber/bench").mkdir(parents=True)
        (folder / ".ber/bench/config.yaml").write_text(_CONFIG)
        fill(default_stores(folder)[0], options.runs)
        print(f"| {options.runs:,} runs, best of {options.repeats} | Seconds | Of processor |")
        print("|---|--:|--:|")
        slowest = 0.0
        for form in ("text", "html", "csv", "json"):
            seconds, cpu = min(_seconds(folder, form) for _ in range(options.repeats))
            slowest = max(slowest, seconds)
            print(f"| `yb history --format {form}` | {seconds:.2f} | {cpu:.2f} |", flush=True)
    print(f"\nTarget of {TARGET_SECONDS:g} s: {'met' if slowest < TARGET_SECONDS else 'MISSED'}")
    return int(slowest >= TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
