"""The user's own prices."""

from typing import Literal

from pydantic import Field, NonNegativeFloat

from pytest_youbencha.formats.berbench.reading import Document, read, user_folder
from pytest_youbencha.settings import StrictSettings
from pytest_youbencha.trial import Rates


class ModelRates(StrictSettings):
    input: NonNegativeFloat | None = None
    cache_read: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None
    output: NonNegativeFloat | None = None
    credit: NonNegativeFloat | None = None
    premium_request: NonNegativeFloat | None = None


class PricingFile(Document):
    kind: Literal["Pricing"]
    models: dict[str, ModelRates] = Field(default_factory=dict)


def user_rates() -> Rates:
    """Only the rates that the user gave, by the model's API id."""
    path = user_folder() / "pricing.yaml"
    if not path.is_file():
        return {}
    models = read(path, PricingFile).values.models
    return {model: rates.model_dump(exclude_none=True) for model, rates in models.items()}
