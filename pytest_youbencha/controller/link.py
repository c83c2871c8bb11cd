"""The untyped requests that the runner still makes. `ControllerClient` replaces them."""

from pathlib import Path
from typing import Any

from pytest_youbencha.controller.client import ControllerClient
from pytest_youbencha.controller.controller import Controller, StoredTrial
from pytest_youbencha.workspace.run_folder import RunFolder

Sent = dict[str, tuple[int, int]]


class Link(ControllerClient):
    def ask(self, name: str, /, **arguments: Any) -> Any:
        answer = self._transport(getattr(Controller, name), list(arguments.values()))
        return vars(answer) if isinstance(answer, StoredTrial) else answer

    def portable(self, path: Path | None) -> str | None:
        return self._portable(path) if path else None

    def deliver(self, folder: RunFolder, sent: Sent | None = None) -> None:
        super().deliver(folder)

    def fetch(self, stored: Any, *rest: Any) -> None:
        if isinstance(stored, str):
            stored = StoredTrial("", "", {}, stored, rest[0])
        super().fetch(stored, rest[-1])
