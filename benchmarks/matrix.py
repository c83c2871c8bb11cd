"""How long a BERBench evaluation takes to load: `python -m benchmarks.matrix`.

The target is well under a second for 10,000 cells, whichever axis makes them.
"""

import os
import tempfile
import time
from pathlib import Path

from tests.support.bench import CLAUDE, BenchProject

TARGET_S = 1.0
SHAPES = ((100, 20, 5), (1, 10_000, 1), (500, 20, 1), (100, 200, 5))
"""Tasks, setups and attempts. The last is ten times the size, to show how the cost grows."""


def measure(folder: Path, tasks: int, setups: int, attempts: int) -> float:
    bench = BenchProject(folder)
    for number in range(tasks):
        bench.task(str(number), files={"tests.patch": "+ a line of a test\n" * 200})
    axes = {"model": ["sonnet-5", "opus-5"], "effort": ["low", "high"]}
    turns = {"options": {"max_turns": list(range(1, setups // 4 + 1))}}
    bench.evaluation(CLAUDE | axes | turns, attempts=attempts)
    seconds = []
    for _ in range(3):
        started = time.process_time()
        cells = len(bench.load().trials)
        seconds.append(time.process_time() - started)
        assert cells == tasks * setups * attempts
    return min(seconds)


def main() -> int:
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CONFIG_HOME"] = scratch
        for number, (tasks, setups, attempts) in enumerate(SHAPES):
            seconds = measure(Path(scratch, str(number)), tasks, setups, attempts)
            cells = tasks * setups * attempts
            missed |= seconds > TARGET_S * cells / 10_000
            shape = f"{tasks} tasks x {setups} setups x {attempts} attempts"
            print(f"{cells:7,} cells ({shape}): {seconds:.2f} s of CPU")
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
