"""`yb report` over a large store, and over the summary of the same trials.

    python -m benchmarks.report [--trials N]

One real trial is run, and copied into the store under many names. Exits 1 if a target is missed.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from pytest_youbencha.store.entries import Label, StoreFolder

TARGET_SECONDS = 3.0
SETUPS, ATTEMPTS, REPEATS = 5, 4, 3
_SUITE = """
repo: project
agent: {type: command, config: {command: "seq 40 >> app.py", prompt: Count to forty.}}
evaluators: [git-diff]
"""
_READ_ONLY = "import glob, json; [json.load(open(p)) for p in glob.glob('store/*/*/*/entry.json')]"


def run_one_trial(folder: Path) -> Path:
    (folder / "project").mkdir()
    (folder / "project/app.py").write_text("x = 1\n")
    (folder / "suite.yaml").write_text(_SUITE)
    (folder / "pytest.ini").write_text("[pytest]\n")
    _seconds(folder, "-m", "pytest", "suite.yaml", "--yb-workspace-dir", "work")
    return next(folder.glob("work/*/artifacts"))


def fill(store: StoreFolder, artifacts: Path, trials: int) -> None:
    rng, path = random.Random(1), artifacts / "results.json"
    results = json.loads(path.read_text())
    for number in range(trials):
        task, rest = divmod(number, SETUPS * ATTEMPTS)
        setup, attempt = divmod(rest, ATTEMPTS)
        results["trial"] |= {
            "id": f"suite.yaml::task-{task}[setup-{setup}-attempt{attempt + 1}]",
            "task": f"task-{task}",
            "setup": f"setup-{setup}",
            "attempt": attempt + 1,
            "outcome": "passed" if rng.random() < 0.4 + setup / 10 else "failed",
            "run": f"run-{number}",
        }
        results["cost"]["agent"]["usd"] = rng.random() * (setup + 1)
        path.write_text(json.dumps(results))
        store.add(artifacts, Label(results["trial"]["fingerprint"]), "finished", None)


def _seconds(folder: Path, *args: str) -> float:
    env = os.environ | {"YB_CACHE_DIR": str(folder / "cache"), "YB_DATA_DIR": str(folder / "data")}
    start = time.perf_counter()
    subprocess.run([sys.executable, *args], cwd=folder, env=env, check=True, capture_output=True)
    return time.perf_counter() - start


def main(argv: Sequence[str] = ()) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    trials = parser.parse_args(argv).trials
    cases = [
        "--from store",
        "--from store --output summary.json",
        "--from store --format csv",
        "--from store --format html",
        "--from summary.json",
        "--from store --baseline summary.json",
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fill(StoreFolder(folder / "store"), run_one_trial(folder), trials)

        def best(*args: str) -> float:
            return min(_seconds(folder, *args) for _ in range(REPEATS))

        floor, slowest = best("-c", _READ_ONLY), 0.0
        print(f"| {trials:,} trials, best of {REPEATS} | Seconds | Against only reading |")
        print(f"|---|--:|--:|\n| only reading the store's records | {floor:.2f} | 1.0 |")
        for case in cases:
            seconds = best("-m", "pytest_youbencha.cli.main", "report", *case.split())
            slowest = max(slowest, seconds)
            print(f"| `yb report {case}` | {seconds:.2f} | {seconds / floor:.1f} |", flush=True)
    print(f"\nTarget of {TARGET_SECONDS:g} s: {'met' if slowest < TARGET_SECONDS else 'MISSED'}")
    return int(slowest >= TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
