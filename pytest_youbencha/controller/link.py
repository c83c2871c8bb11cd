"""A worker's line to the controller, which may share no disk with it."""

import base64
import json
import shutil
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pytest_youbencha.controller.controller import CHUNK_BYTES
from pytest_youbencha.core.errors import Failure, TrialError
from pytest_youbencha.results.store import artifact_files
from pytest_youbencha.workspace.run_folder import RunFolder

Sent = dict[str, tuple[int, int]]
"""The size and time of each artifact when it was last delivered."""


class Link:
    def __init__(self, exchange: Callable[[str], str], project: Path, *, same_disk: bool) -> None:
        self._exchange = exchange
        self._project = project
        self._same_disk = same_disk
        self._pins: dict[str, str] = {}
        self._lock = threading.Lock()

    def ask(self, name: str, /, **arguments: Any) -> Any:
        """Call the controller's `_on_NAME`."""
        with self._lock:
            answer = json.loads(self._exchange(json.dumps([name, arguments])))
        if "error" in answer:
            raise TrialError(Failure(answer["kind"]), answer["error"])
        return answer["value"]

    def pin(self, key: str, compute: Callable[[], str]) -> str:
        """One value for the whole run: that of the first worker to have computed it."""
        if key not in self._pins:
            value = self.ask("recall", key=key)
            self._pins[key] = (
                self.ask("propose", key=key, value=compute()) if value is None else value
            )
        return self._pins[key]

    def append_history(self, path: str, line: str, append: bool) -> None:
        self.ask("append", path=path, line=line, append=append)

    def portable(self, path: Path | None) -> str | None:
        """A path as the controller should take it, whose project and home may lie elsewhere."""
        if path is None:
            return None
        if path.is_relative_to(self._project):
            return f"./{path.relative_to(self._project)}"
        if not self._same_disk and path.is_relative_to(Path.home()):
            return f"~/{path.relative_to(Path.home())}"
        return str(path)

    def deliver(self, folder: RunFolder, sent: Sent) -> None:
        """Bring the controller's copy of a run's artifacts up to date."""
        if self._same_disk:
            return
        # `results.json` goes last, so that it never tells of files that have not arrived.
        files = sorted(artifact_files(folder.artifacts), key=lambda f: f[1] == folder.results)
        for name, path in files:
            status = path.stat()
            if sent.get(name) != (status.st_size, status.st_mtime_ns):
                self._send(folder, name, path)
                sent[name] = (status.st_size, status.st_mtime_ns)

    def _send(self, folder: RunFolder, name: str, path: Path) -> None:
        with path.open("rb") as file:
            first, last = True, False
            while not last:
                chunk = file.read(CHUNK_BYTES)
                last = len(chunk) < CHUNK_BYTES
                data = base64.b64encode(chunk).decode()
                where = self.portable(folder.path)
                self.ask("write", folder=where, name=name, data=data, first=first, last=last)
                first = False

    def fetch(self, source: str, names: Iterable[str], into: Path) -> None:
        """Copy files from a folder of the controller's."""
        for name in names:
            (into / name).parent.mkdir(parents=True, exist_ok=True)
            if self._same_disk:
                shutil.copyfile(f"{source}/{name}", into / name)
                continue
            with (into / name).open("wb") as file:
                while data := self.ask("read", path=f"{source}/{name}", offset=file.tell()):
                    file.write(base64.b64decode(data))
