"""The user's own prices."""

from typing import Literal

from pydantic import Field, NonNegativeFloat

from pytest_youbencha.core.settings import StrictSettings
from pytest_youbencha.core.trial import Rates
from pytest_youbencha.formats.berbench.reading import Document, find, read, user_folder


class ModelRates(StrictSettings):
    """USD per million tokens, and for Copilot per credit and per premium request."""

    input: NonNegativeFloat | None = None
    cache_read: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None
    output: NonNegativeFloat | None = None
    credit: NonNegativeFloat | None = None
    premium_request: NonNegativeFloat | None = None


class PricingFile(Document):
    """Rates that replace the built-in ones, rate by rate."""

    kind: Literal["Pricing"]
    models: dict[str, ModelRates] = Field({}, description="By the model's API id.")


def user_rates() -> Rates:
    """Only the rates that the user gave, by the model's API id."""
    path = find(user_folder(), "pricing")
    models = read(path, PricingFile).values.models if path else {}
    return {model: rates.model_dump(exclude_none=True) for model, rates in models.items()}
