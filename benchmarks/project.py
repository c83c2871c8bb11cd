"""A throwaway project in which a benchmark runs real pytest."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).parent.parent


def write_suite(folder: Path, name: str, **keys: Any) -> None:
    (folder / "suites").mkdir(parents=True, exist_ok=True)
    (folder / "pytest.ini").write_text("[pytest]\n")
    (folder / "suites" / f"{name}.suite.json").write_text(json.dumps(keys))


def shell_agent(script: str) -> dict[str, Any]:
    return {"type": "command", "config": {"command": "sh", "args": ["-c", script]}}


def run_pytest(folder: Path, *args: str) -> None:
    env = {"YB_CACHE_DIR": folder / "cache", "YB_DATA_DIR": folder / "data", "PYTHONPATH": _ROOT}
    command = [sys.executable, "-m", "pytest", "-q", "suites", *args]
    done = subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
