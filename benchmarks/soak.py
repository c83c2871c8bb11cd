"""Stops a run at random moments and resumes it until it is done. Nothing paid for may be lost.

    python -m benchmarks.soak [--seed N] [--trials 60] [--workers 3]

Each round sends SIGINT, SIGTERM or SIGKILL, to pytest alone or to its whole process group. The seed
fixes the signals and their delays, but not what the workers are doing at that moment. An agent has
finished when it has written its line to a ledger, which is the last thing that it does.

Exits 1 unless finished agents, stored trials and history lines are equal in number, and no process
outlives a round.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.project import write_suite
from tests.support.repos import Repo

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
_MARK = "YB_SOAK"
_SECONDS_TO_END = 120
_AGENT = """
echo $YB_ATTEMPT >> {folder}/started
sleep 0.$((YB_ATTEMPT % 4 + 1))
echo $YB_ATTEMPT > answer.txt
echo '{{"cost_usd": 0.01}}' > "$YB_USAGE_FILE"
echo $YB_ATTEMPT >> {folder}/finished
"""


def set_up(folder: Path, trials: int) -> None:
    Repo(folder / "source", {f"src/module_{n}.py": f"n = {n}\n" for n in range(200)})
    write_suite(
        folder,
        "soak",
        repo="../source",
        attempts=trials,
        agent={"type": "command", "config": {"command": _AGENT.format(folder=folder)}},
        evaluators=[{"name": "git-diff", "config": {"assertions": {"max_files_changed": 1}}}],
        post_evaluation=[{"name": "database", "config": {"output_path": "history.jsonl"}}],
    )


def lines(path: Path) -> list[str]:
    return path.read_text().splitlines() if path.exists() else []


def start(folder: Path, workers: int) -> subprocess.Popen[bytes]:
    env = {"YB_CACHE_DIR": f"{folder}/cache", _MARK: str(folder)}
    command = ["-m", "pytest", "-q", "suites", f"-n{workers}", "--yb-resume", "--yb-store=store"]
    with (folder / "output.log").open("ab") as log:
        return subprocess.Popen(
            [sys.executable, *command],
            cwd=folder,
            env=os.environ | env,
            stdout=log,
            stderr=log,
            start_new_session=True,
            # A shell starts its background jobs with SIGINT ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )


def stop_at_random(run: subprocess.Popen[bytes], folder: Path, chance: random.Random) -> str | None:
    """Let a few agents start, wait a little more, and send a signal. Return which, if any."""
    number, to_group = chance.choice(SIGNALS), chance.random() < 0.5
    started, delay = len(lines(folder / "started")) + chance.randint(1, 6), chance.uniform(0, 1)
    while run.poll() is None and len(lines(folder / "started")) < started:
        time.sleep(0.02)
    time.sleep(delay)
    if run.poll() is not None:
        return None
    (os.killpg if to_group else os.kill)(run.pid, number)
    return number.name


def end_survivors(folder: Path) -> list[str]:
    """Wait for the processes that a round started, end any that stay, and return their commands."""
    ours = [p for p in psutil.process_iter(["environ"]) if _is_ours(p, folder)]
    patience = time.monotonic() + _SECONDS_TO_END
    while ours and time.monotonic() < patience:
        time.sleep(0.1)
        ours = [p for p in psutil.process_iter(["environ"]) if _is_ours(p, folder)]
    commands = []
    for process in ours:
        with suppress(psutil.Error):
            commands.append(" ".join(process.cmdline()))
            process.kill()
    return commands


def _is_ours(process: psutil.Process, folder: Path) -> bool:
    return (process.info["environ"] or {}).get(_MARK) == str(folder)


def soak(folder: Path, seed: int, trials: int, workers: int) -> bool:
    set_up(folder, trials)
    chance, sent, survivors = random.Random(seed), Counter[str](), []
    while True:
        run = start(folder, workers)
        name = stop_at_random(run, folder, chance)
        run.wait(_SECONDS_TO_END)
        survivors += end_survivors(folder)
        if name is None:
            break
        sent[name] += 1
    history = [json.loads(line)["trial"] for line in lines(folder / "history.jsonl")]
    counts = {
        "agents that finished": len(lines(folder / "finished")),
        "trials stored": len(list(folder.glob("store/trials/*/*-finished"))),
        "history lines": len(history),
        "attempts that passed": len({t["attempt"] for t in history if t["outcome"] == "passed"}),
    }
    print(f"seed {seed}: {', '.join(f'{n} {name}' for name, n in sorted(sent.items()))}")
    print(f"  {len(lines(folder / 'started')):4} agents started")
    for name, number in counts.items():
        print(f"  {number:4} {name}")
    print(f"  {len(survivors):4} processes left", *survivors, sep="\n       ")
    return run.returncode == 0 and set(counts.values()) == {trials} and not survivors


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--trials", type=int, default=60)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="an empty folder to work in, which is kept")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.folder or Path(temporary)).resolve()
        return 0 if soak(folder, options.seed, options.trials, options.workers) else 1


if __name__ == "__main__":
    sys.exit(main())
