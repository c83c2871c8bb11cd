"""A throwaway project in which a benchmark runs real pytest."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

PLAIN_TESTS = "import pytest\n@pytest.mark.parametrize('n', range({count}))\ndef test_n(n): pass\n"

_ROOT = Path(__file__).parent.parent


def write_suite(folder: Path, name: str, **keys: Any) -> None:
    """Write a suite. It has no sandbox unless it names one, since `sandbox` measures that apart."""
    keys.setdefault("sandbox", "none")
    (folder / "suites").mkdir(parents=True, exist_ok=True)
    (folder / "pytest.ini").write_text("[pytest]\n")
    (folder / "suites" / f"{name}.suite.json").write_text(json.dumps(keys))


def run_suite(folder: Path, suite: dict[str, Any], *args: str) -> None:
    write_suite(folder, "only", **suite)
    run_pytest(folder, *args)


def run_pytest(folder: Path, *args: str) -> None:
    """In a pytest of its own, with a cache and a store inside `folder`. Every test must pass."""
    env = {"YB_CACHE_DIR": folder / "cache", "YB_DATA_DIR": folder / "data", "PYTHONPATH": _ROOT}
    command = [sys.executable, "-m", "pytest", "-q", "suites", *args]
    done = subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
