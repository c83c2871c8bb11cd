"""What a harvest has tried, so that the next one goes on where it ended."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from pytest_youbencha.authoring.validation.verdict import ValidationStatus
from pytest_youbencha.core.cache import Cache
from pytest_youbencha.core.folders import write_atomically
from pytest_youbencha.formats.berbench.bench import Bench


class Loss(BaseModel):
    status: ValidationStatus
    summary: str


class Journal(BaseModel):
    """It lies in the cache, since a loss may be due to this machine. Losing it costs only time."""

    settings: str = ""
    """What the losses were found with. Under other settings the same fixes may be valid."""
    lost: dict[str, Loss] = {}
    """By the fix's commit."""
    made: list[str] = []
    """The ids of the tasks that a harvest made."""

    @classmethod
    def of(cls, bench: Bench, settings: str) -> Self:
        journal = cls()
        with suppress(FileNotFoundError, ValidationError):
            journal = cls.model_validate_json(journal_file(bench).read_bytes())
        if journal.settings != settings:
            journal.settings, journal.lost = settings, {}
        return journal

    def save(self, bench: Bench) -> None:
        write_atomically(journal_file(bench), self.model_dump_json(indent=1))


def journal_file(bench: Bench) -> Path:
    name = hashlib.sha256(os.fsencode(bench.folder.resolve())).hexdigest()[:16]
    return Cache.HARVESTS.path / f"{name}.json"
