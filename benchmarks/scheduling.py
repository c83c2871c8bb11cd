"""How close a parallel run comes to the ideal, with agents that only sleep.

    python -m benchmarks.scheduling

The span is from the first trial's start to the last one's end, so starting the workers is left
out. Exits 1 if a target is missed.
"""

import json
import sys
import tempfile
from datetime import datetime
from pathlib import Path

from benchmarks import project, repositories
from tests.support.project import shell

TARGET = 1.15
UNEVEN = (4, 4, 3, 3, 2, 2, 1, 1)
EVEN_SECONDS = 5


def span(folder: Path, workers: int, label: str) -> float:
    project.run_pytest(folder, f"-n{workers}", f"--yb-workspace-dir={label}")
    runs = [json.loads(path.read_bytes()) for path in folder.glob(f"{label}/*/*/results.json")]
    starts, ends = (
        [datetime.fromisoformat(run["execution"][key]) for run in runs]
        for key in ("started_at", "completed_at")
    )
    return (max(ends) - min(starts)).total_seconds()


def write_sleepers(folder: Path, seconds: list[int]) -> None:
    repository = repositories.generated(folder / "repository", 20)
    for number, sleep in enumerate(seconds):
        agent = shell(f"sleep {sleep}")
        keys = {"repo": str(repository.path), "agent": agent, "evaluators": ["git-diff"]}
        project.write_suite(folder, f"sleeper{number:02}", **keys)


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        uneven, even = Path(scratch, "uneven"), Path(scratch, "even")
        write_sleepers(uneven, list(UNEVEN))
        write_sleepers(even, [EVEN_SECONDS] * 64)
        listed = ", ".join(map(str, UNEVEN))
        rows = [
            (f"{listed} s on 4 workers, first run", span(uneven, 4, "first"), 5, False),
            ("the same, durations known", span(uneven, 4, "second"), 5, True),
            (
                f"64 of {EVEN_SECONDS} s on 16 workers",
                span(even, 16, "only"),
                4 * EVEN_SECONDS,
                True,
            ),
        ]
    print("| Sleeping agents | Span | Ideal | Ratio |\n|---|---|---|---|")
    for name, seconds, ideal, _ in rows:
        print(f"| {name} | {seconds:.2f} s | {ideal} s | {seconds / ideal:.2f} |")
    met = all(seconds <= TARGET * ideal for _, seconds, ideal, held in rows if held)
    print(f"\nAt most {TARGET} times the ideal: targets {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
