"""Splits one real setup's attempts in two, and counts how often one half is called worse or dearer.

    python -m benchmarks.real_splits FOLDER [--splits N] [--seed N]

FOLDER has a folder for each setup, with the `results.json` of each of its Terminal-Bench runs
somewhere inside. Exits 1 if a target is missed.
"""

import argparse
import json
import random
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from pytest_youbencha.analysis.comparison import of_variants
from pytest_youbencha.results.record import TrialRecord

TASKS = 20
MAX_WRONG = 0.05

Attempts = dict[str, list[TrialRecord]]
"""One setup's, by task, in the order of their runs."""


def read_setup(folder: Path) -> Attempts:
    attempts: Attempts = defaultdict(list)
    for path in sorted(folder.rglob("*results.json")):
        for trial in json.loads(path.read_text()).get("results", ()):
            tokens = sum(trial.get(f"total_{kind}_tokens") or 0 for kind in ("input", "output"))
            start, end = trial.get("agent_started_at"), trial.get("agent_ended_at")
            seconds = None
            if start and end:
                took = datetime.fromisoformat(end) - datetime.fromisoformat(start)
                seconds = took.total_seconds()
            outcome = "passed" if trial["is_resolved"] else "failed"
            record = TrialRecord("", trial["task_id"], "", 0, outcome, seconds=seconds)
            attempts[record.task].append(replace(record, tokens=tokens or None))
    most = max(map(len, attempts.values()), default=0)
    whole = {task: records for task, records in attempts.items() if len(records) == most >= 4}
    if any(record.tokens for records in whole.values() for record in records):
        return whole
    # The results have no dollars. Where they have no tokens either, the agent's time stands in.
    return {task: [replace(r, cost_usd=r.seconds) for r in whole[task]] for task in whole}


def split(rng: random.Random, attempts: Attempts, *, by_run: bool) -> list[TrialRecord]:
    """Deal some tasks' attempts to two sides: a whole run at a time, or one by one."""
    order = list(range(len(next(iter(attempts.values())))))
    rng.shuffle(order)
    records = []
    for task in rng.sample(sorted(attempts), TASKS):
        if not by_run:
            rng.shuffle(order)
        for place, index in enumerate(order):
            side = {"setup": "after", "control": "before"} if place % 2 else {"setup": "before"}
            records.append(replace(attempts[task][index], attempt=place // 2 + 1, **side))
    return records


def count(rng: random.Random, attempts: Attempts, splits: int, *, by_run: bool) -> Counter[str]:
    called: Counter[str] = Counter()
    for _ in range(splits):
        [comparison] = of_variants(split(rng, attempts, by_run=by_run))
        found = comparison.findings
        is_dearer = bool(found.cost and found.cost_is_shown and found.cost.ratio > 1)
        is_worse = comparison.verdict == "regressed"
        called.update(worse=is_worse, dearer=is_dearer, either=is_worse or is_dearer, splits=1)
    return called


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=150, help="for each setup")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    setups = {path.name: read_setup(path) for path in sorted(options.folder.iterdir())}
    setups = {name: attempts for name, attempts in setups.items() if len(attempts) >= TASKS}
    if not setups:
        parser.error(f"no setup there has {TASKS} tasks with 4 attempts or more")
    rng, met = random.Random(options.seed), True
    for by_run in (False, True):
        print(f"\nDealt by {'run' if by_run else 'attempt'} | Worse | Dearer | Either")
        counts = {name: count(rng, setups[name], options.splits, by_run=by_run) for name in setups}
        counts["all"] = sum(counts.values(), Counter())
        for name, called in counts.items():
            shares = [called[kind] / called["splits"] for kind in ("worse", "dearer", "either")]
            print(f"{name} | {' | '.join(f'{share:.1%}' for share in shares)}")
        # Runs at different times really differ, which is why a comparison takes turns.
        if not by_run:
            met = counts["all"]["either"] <= MAX_WRONG * counts["all"]["splits"]
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
