"""What a sandbox adds to a trial: `python -m benchmarks.sandbox [--container]`.

The trials of one pytest run take turns at the back ends, so that all meet the same machine. Each
command fetches a page from a loopback server, in a sandbox through the proxy. The first round
warms the caches and is left out. `--container` needs `.ci/sandboxes`. Exits 1 if bubblewrap misses
its target.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path

import pytest

from tests.sandbox.servers import Origin
from tests.support.repos import Repo
from tests.support.sandboxes import DOCKERFILE, ENGINE

TARGET_S = 0.3
SHAPES = ("agent", "hook, agent and tests")


class Timer:
    def __init__(self) -> None:
        self.seconds: dict[str, list[float]] = defaultdict(list)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Iterator[None]:
        started = time.perf_counter()
        result = yield
        self.seconds[item.path.name.split(".")[1]].append(time.perf_counter() - started)
        return result


def suite(repo: Repo, origin: Origin, backend: str, shape: str) -> dict:
    fetch = f"curl -fsS {origin.url} -o"
    document = {
        "repo": str(repo.path),
        "sandbox": backend,
        "allow_hosts": [origin.host],
        "agent": {"type": "command", "config": {"command": f"{fetch} answer"}},
        "evaluators": [{"name": "git-diff"}],
    }
    if shape != "agent":
        document["pre_execution"] = [{"name": "script", "config": {"command": f"{fetch} setup"}}]
        document["evaluators"].append({"name": "tests", "config": {"command": "cmp setup answer"}})
    return document


def measure(folder: Path, backends: list[str], shape: str, rounds: int) -> dict[str, float]:
    repo, timer = Repo(folder / "source", {"a.txt": "a\n"}), Timer()
    (folder / "pytest.ini").write_text("[pytest]\n")
    (folder / "Dockerfile").write_text(DOCKERFILE)
    with Origin() as origin, chdir(folder), redirect_stdout(StringIO()) as output:
        names = []
        for number in range(rounds + 1):
            for backend in backends:
                names.append(f"{number}.{backend}.suite.json")
                Path(names[-1]).write_text(json.dumps(suite(repo, origin, backend, shape)))
        status = pytest.main(names, plugins=[timer])
    assert status == 0, output.getvalue()
    return {backend: statistics.median(times[1:]) for backend, times in timer.seconds.items()}


def main(argv: Sequence[str] = ()) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--container", action="store_true")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args(argv)
    backends = ["bubblewrap", *["container"] * options.container]
    met = True
    print(
        "| Commands in the trial | Without a sandbox |", *(f"`{name}` adds |" for name in backends)
    )
    print("|---" * (2 + len(backends)) + "|")
    for shape in SHAPES:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ.update(YB_CACHE_DIR=f"{scratch}/cache", YB_DATA_DIR=f"{scratch}/data")
            os.environ.update(YB_CONTAINER_ENGINE=str(ENGINE), no_proxy="127.0.0.1")
            seconds = measure(Path(scratch, "project"), ["none", *backends], shape, options.rounds)
        added = [seconds[backend] - seconds["none"] for backend in backends]
        met &= added[0] < TARGET_S
        print(f"| {shape} |", *(f"{one:.2f} s |" for one in (seconds["none"], *added)), flush=True)
    print(f"\nMedians of {options.rounds} trials: target {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
