"""What a built environment adds to a trial, and whether the trial leaves a copy of it.

    python -m benchmarks.environment [--files N] [--trials N] [BACKEND ...]

Two suites differ only in their environment. The agent edits one file and the tests read one, so a
trial gets the environment twice. The first trial of each builds or warms up, and is left out.
Exits 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import project
from tests.support.project import shell
from tests.support.repos import Repo

MOST_SECONDS = 20.0
"""The agent's tree always gets a copy of its own."""

_MAKE_PACKAGES = """\
import os, sys
for number in range(int(sys.argv[1])):
    folder = f"node_modules/p{number // 40}/lib{number // 10 % 4}"
    os.makedirs(folder, exist_ok=True)
    with open(f"{folder}/f{number}.js", "w") as file:
        file.write(f"exports.n = {number};\\n" * 200)
"""
# A trial's own duration ends before it clears up, so the whole item is timed.
_CONFTEST = """\
import json, time, pytest
seconds = {}

@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    began = time.perf_counter()
    result = yield
    seconds.setdefault(item.path.name.partition(".")[0], []).append(time.perf_counter() - began)
    (item.config.rootpath / "seconds.json").write_text(json.dumps(seconds))
    return result
"""


def measure(folder: Path, backend: str, files: int, trials: int) -> tuple[float, float, int]:
    """The median seconds without and with the environment, and the files of it that are left."""
    repo = Repo(folder / "source", {"make.py": _MAKE_PACKAGES, "answer.txt": "41\n"})
    (folder / "conftest.py").write_text(_CONFTEST)
    environment = {"setup": f"python3 make.py {files}"}
    for name, keys, check in (
        ("bare", {}, "true"),
        ("built", {"environment": environment}, "test -s node_modules/p0/lib0/f0.js"),
    ):
        project.write_suite(
            folder,
            name,
            repo=str(repo.path),
            agent=shell(f"{check} && echo 42 > answer.txt"),
            evaluators=[{"name": "tests", "config": {"command": f"{check} && grep 42 answer.txt"}}],
            sandbox=backend,
            attempts=trials + 1,
            **keys,
        )
    project.run_pytest(folder)
    seconds = json.loads((folder / "seconds.json").read_text())
    kept_in = (folder / ".youbencha-workspace", folder / "cache/scratch")
    left = sum(n.endswith(".js") for top in kept_in for _, _, names in os.walk(top) for n in names)
    return statistics.median(seconds["bare"][1:]), statistics.median(seconds["built"][1:]), left


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=["none", "bubblewrap"])
    parser.add_argument("--files", type=int, default=30_000)
    parser.add_argument("--trials", type=int, default=5)
    options = parser.parse_args()
    print(f"| Sandbox | Without | With {options.files:,} files | Added | Files left |")
    print("|---|--:|--:|--:|--:|")
    missed = False
    for backend in options.backends:
        with tempfile.TemporaryDirectory() as folder:
            bare, built, left = measure(Path(folder), backend, options.files, options.trials)
        print(f"| {backend} | {bare:.2f} s | {built:.2f} s | {built - bare:.2f} s | {left} |")
        missed |= built - bare >= MOST_SECONDS or left > 0
    print(f"\nTarget: under {MOST_SECONDS:g} s added, and no file left")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
