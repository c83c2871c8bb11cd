"""Writes what becomes of each test, a JSON line at a time."""

import json
import os
import time
from typing import Any

# Bound early, since the tests may patch these modules.
_write, _dumps, _relative, _real = os.write, json.dumps, os.path.relpath, os.path.realpath
# Far more than is shown, so that a secret in what is shown is whole and can be redacted.
_LONGEST_CAUSE = 10_000


class Events:
    def __init__(self, folder: str, runner: str) -> None:
        path = os.path.join(folder, f"{runner}-{time.time():.6f}-{os.getpid()}.jsonl")
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        self.tree = _real(os.environ["YB_TESTS_TREE"])
        self.write("start")

    def relative(self, path: str) -> str:
        return _relative(path, self.tree)

    def write(self, event: str, why: str = "", **more: Any) -> None:
        if why:
            more["why"] = why[:_LONGEST_CAUSE]
        _write(self._file, (_dumps(dict(more, event=event)) + "\n").encode())
