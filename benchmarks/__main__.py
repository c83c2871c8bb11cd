"""Runs every benchmark, each in a process of its own. Exits 1 if a target is missed.

python -m benchmarks [--repo PATH] [NAME ...]
"""

import argparse
import subprocess
import sys
from pathlib import Path

BENCHMARKS = (
    "collection",
    "matrix",
    "trial_overhead",
    "expected_diff",
    "fetches",
    "worker_memory",
    "agent_output",
    "report",
    "page",
    "history",
    "scheduling",
    "sandbox",
    "environment",
    "soak",
    "gate_simulation",
    "stopping_simulation",
    "history_simulation",
    "answer_simulation",
    "ablation_simulation",
    "suggest_simulation",
)
_TAKE_A_REPOSITORY = ("trial_overhead", "worker_memory")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--repo", type=Path, help="a real repository to measure as well")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)}")
    missed = []
    for name in options.names or BENCHMARKS:
        print(f"\n## {name}\n", flush=True)
        real = ["--repo", options.repo] if options.repo and name in _TAKE_A_REPOSITORY else []
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *real]).returncode:
            missed.append(name)
    print(f"\nMissed: {', '.join(missed)}" if missed else "\nEvery target was met")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
