"""A worker's peak memory on a large repository, and what it holds over many trials.

    python -m benchmarks.worker_memory [--repo PATH] [--trials N]

The figures are those of an xdist worker, with junit and HTML reports on. Exits 1 if a target is
missed.
"""

import argparse
import json
import resource
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import psutil
import pytest

from benchmarks import project, repositories
from benchmarks.project import PLAIN_TESTS
from benchmarks.repositories import Repository
from tests.support.project import shell
from tests.support.repos import write_files

MAX_PEAK_MB = 150
MAX_GROWTH_MB = 10


def pytest_runtest_teardown(item: pytest.Item) -> None:
    """This module is also a plugin of the run that `measure` starts."""
    process = psutil.Process()
    unit = 1 if sys.platform == "darwin" else 1024
    sample = {
        "mb": process.memory_info().rss / 1e6,
        "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6,
        "files": process.num_fds(),
        "children": len(process.children(recursive=True)),
        "threads": process.num_threads(),
    }
    with (item.config.rootpath / "samples.jsonl").open("a") as file:
        print(json.dumps(sample), file=file)


def measure(folder: Path, repository: Repository, trials: int) -> list[dict[str, float]]:
    project.write_suite(
        folder,
        "many",
        **repository.suite_keys,
        attempts=trials,
        agent=shell(f"git apply {folder}/fix.patch"),
        evaluators=["git-diff", "expected-diff"],
    )
    (folder / "fix.patch").write_bytes(repository.patch())
    return samples_of(folder)


def empty_tests(folder: Path, count: int) -> list[dict[str, float]]:
    """For scale: pytest itself keeps the reports of every test."""
    test = PLAIN_TESTS.format(count=count)
    write_files(folder, {"pytest.ini": "[pytest]\n", "suites/test_empty.py": test})
    return samples_of(folder)


def samples_of(folder: Path) -> list[dict[str, float]]:
    reports = ("--junitxml=junit.xml", "--html=report.html", "--yb-delete-workspace")
    project.run_pytest(folder, "-n1", "-p", "benchmarks.worker_memory", *reports)
    return [json.loads(line) for line in (folder / "samples.jsonl").read_text().splitlines()]


def main(argv: Sequence[str] = ()) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repo", type=Path, help="a real repository for the peak")
    parser.add_argument("--trials", type=int, default=1000)
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as scratch:
        large = (
            repositories.real(options.repo)
            if options.repo
            else repositories.generated(Path(scratch, "large"), 2000, 15_000)
        )
        name = f"{options.repo.name if options.repo else 'generated'}, {large.files:,} files"
        peak = measure(Path(scratch, "peak"), large, 3)[-1]["peak"]
        small = repositories.generated(Path(scratch, "small"), 20)
        samples = measure(Path(scratch, "many"), small, options.trials)
        empty = empty_tests(Path(scratch, "empty"), options.trials)
    print(f"Peak memory of a worker ({name}): {peak:.0f} MB\n")
    print("| After trial | Memory | Open files | Child processes | Threads |\n" + "|---" * 5 + "|")
    marks = (options.trials // 10, options.trials // 2, options.trials)
    for number in marks:
        s = samples[number - 1]
        print(
            f"| {number:,} | {s['mb']:.0f} MB | {s['files']} | {s['children']} | {s['threads']} |"
        )
    early, last = samples[marks[0] - 1], samples[-1]
    growth, floor = (run[-1]["mb"] - run[marks[0] - 1]["mb"] for run in (samples, empty))
    print(f"\nGrowth: {growth:.1f} MB; over as many empty Python tests: {floor:.1f} MB")
    flat = all(last[key] <= early[key] for key in ("files", "children", "threads"))
    met = flat and peak < MAX_PEAK_MB and growth < MAX_GROWTH_MB
    print(f"\nUnder {MAX_PEAK_MB} MB and flat: targets {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
