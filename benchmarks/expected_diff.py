"""What expected-diff costs, by the size of the files and of the repository.

    python -m benchmarks.expected_diff [--trials N]

Each figure is the median `duration_ms` of the check in real trials, so it includes reading the
files from git and writing the report. Exits 1 if a target is missed.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks import project, repositories
from benchmarks.repositories import Repository, edited, source_text
from tests.support.project import shell

KB, MB = 1_000, 1_000_000
ANY_PAIR_S = 2.0
MAX_GROWTH = 2
"""From 200 files to 20,000, with the same change."""

Versions = Callable[[random.Random], Sequence[str]]
"""A file in the base, the reference and the agent's tree."""


def with_edits(size: int, edits: int, letter: str = "e") -> Versions:
    def versions(rng: random.Random) -> list[str]:
        base = source_text(rng, size)
        texts = (base, edited(rng, base, edits), edited(rng, base, edits))
        return [text.replace("e", letter) for text in texts]

    return versions


def unrelated(size: int, alphabet: str = "") -> Versions:
    if alphabet:
        return lambda rng: ["".join(rng.choices(alphabet, k=size)) for _ in range(3)]
    return lambda rng: [source_text(rng, size) for _ in range(3)]


_CHINESE = "".join(map(chr, range(0x4E00, 0x5E00))) + "\n" * 100
CASES: dict[str, tuple[Versions, float]] = {
    "5 edits in 70 KB": (with_edits(70 * KB, 5), 0.05),
    "5 edits in 1 MB": (with_edits(MB, 5), 0.5),
    "5 edits in 1 MB, not ASCII": (with_edits(MB, 5, "\u0435"), 0.5),
    "1,000 edits in 1 MB": (with_edits(MB, 1000), ANY_PAIR_S),
    "5 edits in 8 MB": (with_edits(8 * MB, 5), ANY_PAIR_S),
    "unrelated, 70 KB": (unrelated(70 * KB), ANY_PAIR_S),
    "unrelated, 1 MB": (unrelated(MB), ANY_PAIR_S),
    "unrelated, 8 MB": (unrelated(8 * MB), ANY_PAIR_S),
    "unrelated, 1 MB on one line": (unrelated(MB, "abcdefgh{}();"), ANY_PAIR_S),
    "unrelated, 35,000 Chinese characters": (unrelated(35 * KB, _CHINESE), ANY_PAIR_S),
    "unrelated, 1 million Chinese characters": (unrelated(MB, _CHINESE), ANY_PAIR_S),
    "5 edits in 20 MB": (with_edits(20 * MB, 5), ANY_PAIR_S),
}


def measure(
    folder: Path, repository: Repository, trials: int, **keys: object
) -> tuple[float, bool]:
    """Seconds, and whether the score was exact."""
    evaluators = [{"name": "expected-diff", "config": {"threshold": 0}}]
    keys = {"agent": {"type": "reference"}, "evaluators": evaluators} | keys
    project.run_suite(
        folder, repository.suite_keys | keys | {"attempts": trials}, "--yb-delete-workspace"
    )
    results = folder.glob(".youbencha-workspace/*/artifacts/results.json")
    checks = [json.loads(path.read_text())["evaluators"][0] for path in results]
    return statistics.median(c["duration_ms"] for c in checks) / 1000, checks[0]["metrics"]["exact"]


def rows(trials: int) -> Iterator[tuple[str, float, bool, float | None]]:
    for name, (versions, target) in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            base, fix, agents = versions(random.Random(1))
            repository = repositories.committed(Path(scratch, "r"), {"f": base}, {"f": fix})
            Path(scratch, "f").write_text(agents)
            agent = shell(f"cp {scratch}/f f")
            yield name, *measure(Path(scratch, "p"), repository, trials, agent=agent), target
    limit = None
    for files in (200, 20_000):
        with tempfile.TemporaryDirectory() as scratch:
            repository = repositories.generated(Path(scratch, "r"), files, size=500)
            seconds, exact = measure(Path(scratch, "p"), repository, max(5, trials))
            yield f"3 files of {files:,}", seconds, exact, limit
            limit = MAX_GROWTH * seconds


def main(argv: Sequence[str] = ()) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=3)
    options = parser.parse_args(argv)
    met = True
    print("| Change | expected-diff | Target | Score |\n|---|---|---|---|")
    for name, seconds, exact, target in rows(options.trials):
        met &= target is None or seconds <= target
        wanted = "" if target is None else f"{target * 1000:,.0f} ms"
        score = "exact" if exact else "lower bound"
        print(f"| {name} | {seconds * 1000:,.0f} ms | {wanted} | {score} |", flush=True)
    print(f"\nMedians of {options.trials} trials: targets {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
