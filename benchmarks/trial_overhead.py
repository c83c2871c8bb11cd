"""What one more trial costs, beside the bare checkout of the two trees that it leaves.

    python -m benchmarks.trial_overhead [--files N ...] [--repo PATH ...] [--trials N]

The agent is a command that applies a patch, and the checks are git-diff and expected-diff. Each
trial of a real pytest run is followed by the bare checkouts, so that both meet the same machine.
The first trial warms the cache and is left out. Exits 1 if a target is missed.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from benchmarks import project, repositories
from benchmarks.repositories import Repository
from tests.support.project import shell

TIMES_BARE = 2
EXTRA_S = 0.25


class Stopwatch:
    """A pytest plugin, for the run that `measure` starts."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._repository = repositories.real(Path((folder / "repository").read_text()))
        self._rounds: list[tuple[float, float, int]] = []
        self._gits = 0
        sys.addaudithook(self._count)

    def _count(self, event: str, arguments: tuple) -> None:
        if event == "subprocess.Popen":
            self._gits += "git" in arguments[1]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Iterator[None]:
        self._gits, started = 0, time.perf_counter()
        result = yield
        gits, between = self._gits, time.perf_counter()
        for commit in (self._repository.base, self._repository.fix):
            into = self._folder / f"bare/{len(self._rounds)}-{commit}"
            repositories.read_tree(self._repository, commit, into)
        self._rounds.append((between - started, time.perf_counter() - between, gits))
        (self._folder / "rounds.json").write_text(json.dumps(self._rounds))
        return result


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Stopwatch(config.rootpath))


def measure(folder: Path, repository: Repository, trials: int) -> list[float]:
    """The medians of a trial's seconds, the bare seconds, and a trial's git processes."""
    folder.mkdir()
    (folder / "fix.patch").write_bytes(repository.patch())
    (folder / "repository").write_text(str(repository.path))
    suite = repository.suite_keys | {
        "attempts": trials + 1,
        "agent": shell("git apply ../../../fix.patch"),
        "evaluators": [{"name": "git-diff"}, {"name": "expected-diff"}],
    }
    project.run_suite(folder, suite, "-p", "benchmarks.trial_overhead")
    rounds = json.loads((folder / "rounds.json").read_text())[1:]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def main(argv: Sequence[str] = ()) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="*", default=[200, 2_000, 20_000])
    parser.add_argument("--repo", type=Path, nargs="*", default=[], help="real repositories")
    parser.add_argument("--trials", type=int, default=7)
    options = parser.parse_args(argv)
    met = True
    print("| Repository | Files | One more trial | Bare checkouts | Target | git processes |")
    print("|---" * 6 + "|")
    for source in (*options.files, *options.repo):
        with tempfile.TemporaryDirectory() as scratch:
            if isinstance(source, Path):
                name, repository = source.name, repositories.real(source)
            else:
                name, repository = "generated", repositories.generated(Path(scratch, "r"), source)
            trial, bare, gits = measure(Path(scratch, "project"), repository, options.trials)
            target = TIMES_BARE * bare + EXTRA_S
            met &= trial <= target
            times = " | ".join(f"{seconds * 1000:,.0f} ms" for seconds in (trial, bare, target))
            print(f"| {name} | {repository.files:,} | {times} | {gits:g} |", flush=True)
    print(f"\nMedians of {options.trials} trials: targets {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
