"""Peak memory of a whole pytest run whose agent prints 500 MB.

    python -m benchmarks.agent_output [--megabytes N] [AGENT ...]

A script stands in for each CLI and prints that CLI's events: half of the output as messages of
50 KB, and half as one line. Exits 1 if a run fails or takes 200 MB or more.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.agents.parsing import ending, saying
from tests.support.clis import EXECUTABLES
from tests.support.repos import write_files

LIMIT_MB = 200
_SCRIPT = """#!/bin/sh
[ "$1" = --version ] && echo 1.0.0 && exit
cat > /dev/null
printf '{{"text": "'; head -c {half} /dev/zero | tr '\\0' x; echo '"}}'
yes '{message}' | head -n {count}
echo '{end}'
"""


def measure(kind: str, megabytes: int, folder: Path) -> tuple[int, float, float]:
    """The exit code, the peak of the largest process in MB, and seconds."""
    shape = kind if kind in EXECUTABLES else "codex"
    program, half = EXECUTABLES[shape], megabytes * 500_000
    message, end = json.dumps(saying(shape, "word " * 10_000)), json.dumps(ending(shape))
    script = _SCRIPT.format(half=half, message=message, count=half // 50_000, end=end)
    config = {"prompt": "Talk."} | ({"command": program} if kind == "command" else {})
    suite = {
        "repo": "project",
        "agent": {"type": kind, "config": config},
        "evaluators": [{"name": "git-diff"}],
    }
    files = {f"bin/{program}": script, "suite.json": json.dumps(suite), "project/a.txt": "a\n"}
    write_files(folder, files | {"pytest.ini": ""})
    path = f"{folder}/bin{os.pathsep}{os.environ['PATH']}"
    env = {"PATH": path, "HOME": str(folder / "home"), "ANTHROPIC_API_KEY": "a-dummy-key-to-redact"}
    started = time.monotonic()
    command = [sys.executable, "-m", "pytest", "suite.json"]
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL) as process:
        _, status, used = os.wait4(process.pid, 0)
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return os.waitstatus_to_exitcode(status), peak, time.monotonic() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", default=[*EXECUTABLES, "command"])
    parser.add_argument("--megabytes", type=int, default=500)
    options = parser.parse_args()
    missed = False
    for kind in options.agents:
        with tempfile.TemporaryDirectory() as folder:
            code, peak, seconds = measure(kind, options.megabytes, Path(folder))
        print(f"{kind:12} exit {code}  {peak:4.0f} MB  {seconds:5.1f} s")
        missed |= code != 0 or peak >= LIMIT_MB
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
