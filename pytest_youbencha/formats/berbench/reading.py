"""Reads one versioned document, and refuses a version or kind that does not belong there."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Literal, TypeVar

from pydantic import Field

from pytest_youbencha.formats import loader
from pytest_youbencha.formats.entries import Spot
from pytest_youbencha.formats.validation import validate
from pytest_youbencha.settings import Reading, StrictSettings

API_VERSION = "bench.ber.run/v1alpha1"


class Document(StrictSettings):
    api_version: Literal["bench.ber.run/v1alpha1"] = Field(alias="apiVersion")


D = TypeVar("D", bound=Document)


@dataclass(frozen=True)
class Read(Generic[D]):
    values: D
    spot: Spot


def user_folder() -> Path:
    configured = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    return (configured if configured.is_absolute() else Path.home() / ".config") / "ber" / "bench"


def read(path: Path, model: type[D]) -> Read[D]:
    document = loader.load(path)
    return Read(validate(model, document, Reading(path.parent)), Spot(document, document.place))
