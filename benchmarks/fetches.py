"""How often a remote is asked for anything, with a git server on loopback that counts.

    python -m benchmarks.fetches [--trials N] [--workers N] [--repo PATH]

Three runs share one cache, which is empty at first. Exits 1 if a target is missed.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks import project, repositories
from tests.support.git_server import GitServer


def main(argv: Sequence[str] = ()) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--repo", type=Path, help="a real repository, in place of a generated one")
    options = parser.parse_args(argv)
    met = True
    print("| Run | Fetches | Target | Downloads | Target | Seconds |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        if options.repo:
            repository = repositories.real(options.repo)
        else:
            repository = repositories.generated(Path(scratch, "r"), 200)
        runs = [
            ("a branch, cold cache", {}, (1, 1)),
            ("the branch again", {}, (1, 0)),
            ("its commit, pinned", {"commit": repository.fix}, (0, 0)),
        ]
        with GitServer(repository.path) as server:
            suite = {"repo": server.repo_url, "attempts": options.trials}
            suite |= {"agent": {"type": "noop"}, "evaluators": [{"name": "git-diff"}]}
            flags = [f"-n{options.workers}", "-o", f"youbencha_allow_repo_hosts={server.host}"]
            for name, keys, target in runs:
                server.requests, server.fetches, started = [], 0, time.perf_counter()
                project.run_suite(Path(scratch, "project"), suite | keys, *flags)
                seconds = time.perf_counter() - started
                # Whatever git asks a server, it begins with this request.
                asked = sum("/info/refs" in path for path in server.requests)
                met &= (asked, server.fetches) == target
                counts = f"{asked} | {target[0]} | {server.fetches} | {target[1]}"
                print(f"| {name} | {counts} | {seconds:.1f} |", flush=True)
    size = f"{options.trials} trials a run on {options.workers} workers"
    print(f"\n{size}: targets {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
