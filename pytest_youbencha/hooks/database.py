"""The `database` hook: one JSON line for each trial."""

import json
from pathlib import Path
from typing import Literal

from pydantic import Field

from pytest_youbencha.core.errors import TrialError
from pytest_youbencha.hooks.base import Hook, HookConfig, HookContext, HookError
from pytest_youbencha.results.transcript import now

_BRIEF_KEYS = ("version", "test_case", "execution", "summary", "trial", "metrics", "cost")


class DatabaseConfig(HookConfig):
    type: Literal["json-file"] = "json-file"
    output_path: str = Field(min_length=1, description="Relative to where pytest was started.")
    append: bool = True
    include_full_bundle: bool = True


class Database(Hook):
    Config = DatabaseConfig
    config: DatabaseConfig

    def outputs(self) -> list[Path]:
        path = Path(self.config.output_path).expanduser()
        return [path, Path(f"{path}.torn")]

    def run(self, context: HookContext) -> None:
        assert context.results
        assert context.append_history
        results = context.results
        if not self.config.include_full_bundle:
            results = {key: results[key] for key in _BRIEF_KEYS}
        line = json.dumps({**results, "exported_at": now()})
        try:
            context.append_history(self.config.output_path, line, self.config.append)
        except TrialError as error:
            raise HookError(f"cannot write {self.config.output_path}: {error.message}") from None
