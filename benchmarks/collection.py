"""What the plugin adds to a run with no suite, and how long collecting many trials takes.

    python -m benchmarks.collection [--runs N]

Each figure is a whole pytest process, with compiled modules cached as in an installed package.
The cases take turns. For collecting, the best time of each counts. What the plugin adds is less
than the noise of one run, so it is the median difference of many pairs. Exits 1 if a target is
missed.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.project import PLAIN_TESTS
from tests.support.bench import CLAUDE, BenchProject
from tests.support.repos import write_files

MAX_EXTRA_S = 0.020
MAX_COLLECTING_S = 10.0
WITHOUT = ("-p", "no:youbencha")

SUITE = """\
name: Task {number}
tags: [api, part{part}]
repo: https://example.org/shop.git
expected_source: branch
expected: done/{number}
agent:
  type: copilot-cli
  model: gpt-5
  config:
    prompt_file: prompt.md
evaluators:
  - name: git-diff
    config:
      assertions:
        max_files_changed: 5
  - name: expected-diff
    config:
      threshold: 0.8
  - name: agentic-judge
    config:
      assertions:
        works: The task was done.
        tested: There are tests for it.
post_evaluation:
  - name: database
    config:
      output_path: history.jsonl
"""
MATRIX = """\
repo: https://example.org/shop.git
attempts: 2
agent:
  type: claude-code
  model: {models}
  effort: [low, medium, high, xhigh, max]
  config: {{prompt: Do the task.}}
evaluators: [git-diff]
"""


class Case(NamedTuple):
    folder: Path
    args: tuple[str, ...]
    says: str
    """What pytest's last line must hold."""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float


def measure(case: Case, scratch: Path) -> Cost:
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env["PYTHONPYCACHEPREFIX"] = str(scratch / "compiled")
    env["HOME"] = env["YB_DATA_DIR"] = env["YB_CACHE_DIR"] = str(scratch)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *case.args]
    before, started = _cpu_of_children(), time.perf_counter()
    done = subprocess.run(command, cwd=case.folder, env=env, capture_output=True, text=True)
    cost = Cost(time.perf_counter() - started, _cpu_of_children() - before)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    assert done.stdout.splitlines()[-1].startswith(case.says), done.stdout[-2000:]
    return cost


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def in_turns(cases: Sequence[Case], runs: int, scratch: Path) -> list[list[Cost]]:
    """The first round fills the caches."""
    return [[measure(case, scratch) for case in cases] for _ in range(runs + 1)][1:]


def best(cases: Sequence[Case], runs: int, scratch: Path) -> list[Cost]:
    rounds = in_turns(cases, runs, scratch)
    return [Cost(*map(min, zip(*costs, strict=True))) for costs in zip(*rounds, strict=True)]


def project(folder: Path, files: dict[str, str]) -> Path:
    write_files(folder, {"pytest.ini": "[pytest]\n", **files})
    return folder


def collecting(folder: Path, path: str, count: int) -> Case:
    return Case(folder, ("--collect-only", path), f"{count} tests collected")


def suites(scratch: Path, count: int) -> Case:
    files = {}
    for number in range(count):
        files[f"suites/{number}/suite.yaml"] = SUITE.format(number=number, part=number % 10)
        files[f"suites/{number}/prompt.md"] = "Do the task, and do it well.\n" * 20
    return collecting(project(scratch / f"suites-{count}", files), "suites", count)


def matrix(scratch: Path, cells: int) -> Case:
    text = MATRIX.format(models=[f"model-{number}" for number in range(cells // 10)])
    return collecting(project(scratch / f"matrix-{cells}", {"suite.yaml": text}), ".", cells)


def evaluation(scratch: Path, cells: int) -> Case:
    bench = BenchProject(project(scratch / f"evaluation-{cells}", {}))
    for number in range(cells // 100):
        bench.task(str(number))
    axes = {"model": ["sonnet-5", "opus-5"], "effort": ["low", "high"]}
    bench.evaluation(CLAUDE | axes | {"options": {"max_turns": [10, 20, 30, 40, 50]}}, attempts=5)
    return collecting(bench.path, ".ber/bench", cells)


def python_tests(scratch: Path, files: int, each: int) -> Case:
    tests = {f"tests/{n}/test_{n}.py": PLAIN_TESTS.format(count=each) for n in range(files)}
    case = collecting(project(scratch / f"python-{files}-{each}", tests), "tests", files * each)
    return case._replace(args=(*case.args, *WITHOUT))


def with_no_suite(scratch: Path, runs: int) -> bool:
    data = {f"data/{n}/settings.{end}": "{}" for n in range(50) for end in ("yaml", "json")}
    met = True
    print(f"{'a run with no suite':36}{'without':>9}{'more':>9}{'more CPU':>10}")
    for number, (name, files) in enumerate({"one test": {}, "and 100 data files": data}.items()):
        folder = project(scratch / f"plain-{number}", {"test_a.py": "def test_a(): pass", **files})
        cases = [Case(folder, args, "1 passed") for args in (WITHOUT, ())]
        pairs = in_turns(cases, 20 * runs, scratch)
        without = statistics.median(bare.seconds for bare, _ in pairs)
        extra = statistics.median(ours.seconds - bare.seconds for bare, ours in pairs)
        cpu = statistics.median(ours.cpu_seconds - bare.cpu_seconds for bare, ours in pairs)
        met &= extra <= MAX_EXTRA_S
        print(f"{name:36}{1000 * without:6.0f} ms{1000 * extra:6.0f} ms{1000 * cpu:7.0f} ms")
    return met


def with_many_trials(scratch: Path, runs: int) -> bool:
    targets = {
        "1,000 suites": suites(scratch, 1_000),
        "a suite of 10,000 cells": matrix(scratch, 10_000),
        "an evaluation of 10,000 cells": evaluation(scratch, 10_000),
    }
    for_scale = {
        "100 suites": suites(scratch, 100),
        "a suite of 1,000 cells": matrix(scratch, 1_000),
        "1,000 Python test files, no plugin": python_tests(scratch, 1_000, 1),
        "10,000 Python tests, no plugin": python_tests(scratch, 1, 10_000),
    }
    cases = targets | for_scale
    costs = dict(zip(cases, best(list(cases.values()), runs, scratch), strict=True))
    print(f"\n{'pytest --collect-only':36}{'time':>9}{'CPU':>9}")
    for name, cost in costs.items():
        print(f"{name:36}{cost.seconds:7.2f} s{cost.cpu_seconds:7.2f} s")
    return all(costs[name].seconds < MAX_COLLECTING_S for name in targets)


def main(argv: Sequence[str] = ()) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.collection", description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args(argv).runs
    with tempfile.TemporaryDirectory() as name:
        os.environ["XDG_CONFIG_HOME"] = name
        met = with_no_suite(Path(name), runs) & with_many_trials(Path(name), runs)
    targets = f"at most {1000 * MAX_EXTRA_S:.0f} ms more, and under {MAX_COLLECTING_S:.0f} s"
    print(f"\nTargets ({targets}): {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
